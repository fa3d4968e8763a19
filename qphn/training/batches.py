"""The batches of one epoch, from arrays or from a ``DataLoader``."""

import math
from collections.abc import Iterator, Sized

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from qphn._utils.validation import check_integer
from qphn.training.data import Data, convert_data

type Batches = TensorBatches | LoaderBatches


class TensorBatches:
    """Batches of two tensors. With ``shuffle``, each iteration permutes the rows by torch's generator."""

    def __init__(self, x: Tensor, y: Tensor, batch_size: int, *, shuffle: bool) -> None:
        self.x, self.y, self.batch_size, self._shuffle = x, y, batch_size, shuffle
        self.generators: list[torch.Generator] = []

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self.batch_size >= len(self.x):
            yield self.x, self.y
        elif self._shuffle:
            for indices in torch.randperm(len(self.x)).split(self.batch_size):
                yield self.x[indices], self.y[indices]
        else:
            yield from zip(self.x.split(self.batch_size), self.y.split(self.batch_size), strict=True)

    @property
    def row_count(self) -> float:
        """The rows in one epoch."""
        return len(self.x)


class LoaderBatches:
    """A ``DataLoader``'s batches, each validated and converted to the model's dtype and device.

    Attributes:
        generators: The generators of the loader and of its samplers, whose states a checkpoint stores.
    """

    def __init__(self, model: nn.Module, loader: DataLoader, prefix: str = "") -> None:
        self.loader, self._model, self._prefix = loader, model, prefix
        self.sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        candidates = (getattr(owner, "generator", None) for owner in (loader, self.sampler))
        self.generators = [generator for generator in candidates if isinstance(generator, torch.Generator)]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        index = -1
        for index, batch in enumerate(self.loader):
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                length = f" of length {len(batch)}" if isinstance(batch, Sized) else ""
                raise ValueError(
                    f"a {self._prefix}DataLoader must yield pairs (x, y), got {type(batch).__name__}{length}"
                )
            yield convert_data(self._model, batch[0], batch[1], f"{self._prefix}batch {index}: ")
        if index < 0:
            raise ValueError(f"the {self._prefix}DataLoader yielded no batch")

    @property
    def row_count(self) -> float:
        """An upper bound on the rows in one epoch; infinite if the dataset has no length."""
        source = (
            self.sampler
            if self.loader.batch_size and isinstance(self.sampler, Sized)
            else self.loader.dataset
        )
        return len(source) if isinstance(source, Sized) else math.inf


def make_batches(
    model: nn.Module,
    x: Data | DataLoader,
    y: Data | None,
    batch_size: int | None,
    validation: tuple[Data, Data] | DataLoader | None,
) -> tuple[Batches, Batches | None]:
    """Validate the data arguments of ``fit``, and return the training and the validation batches."""
    training: Batches
    if isinstance(x, DataLoader):
        if y is not None or batch_size is not None:
            raise ValueError(
                "a DataLoader supplies the targets and the batch size: leave out y and batch_size, "
                "and pass epochs= by name"
            )
        training, batch_size = LoaderBatches(model, x), x.batch_size
    elif y is None:
        raise ValueError("y is required unless x is a DataLoader")
    else:
        inputs, targets = convert_data(model, x, y)
        batch_size = len(inputs) if batch_size is None else check_integer("batch_size", batch_size)
        training = TensorBatches(inputs, targets, batch_size, shuffle=True)
    if validation is None:
        return training, None
    if isinstance(validation, DataLoader):
        return training, LoaderBatches(model, validation, "validation ")
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError(
            f"validation must be a pair (x, y) or a DataLoader, got a {type(validation).__name__}"
        )
    inputs, targets = convert_data(model, validation[0], validation[1], "validation ")
    if isinstance(training, TensorBatches) and (
        inputs.shape[1:] != training.x.shape[1:] or targets[0].numel() != training.y[0].numel()
    ):
        raise ValueError(
            f"validation x and y have shapes {tuple(inputs.shape)} and {tuple(targets.shape)}, which do not "
            f"match the training data's {tuple(training.x.shape)} and {tuple(training.y.shape)}"
        )
    return training, TensorBatches(inputs, targets, batch_size or len(inputs), shuffle=False)
