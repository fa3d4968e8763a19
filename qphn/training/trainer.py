"""One epoch of training, and the state that the next one starts from."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from qphn._compat.torch_optim import copy_tensors
from qphn._utils.random_state import find_cuda_devices, get_rng_states, set_rng_states
from qphn.nn.layer import find_quantum_layers
from qphn.nn.phn import PHN, Branches
from qphn.training.batches import Batches
from qphn.training.data import align_targets
from qphn.training.history import History
from qphn.training.shot_schedule import ShotSchedule
from qphn.training.step import run_training_step

type Loss = Callable[[Tensor, Tensor], Tensor]

# These losses would broadcast integer targets against several outputs, so they never receive class labels.
_ELEMENTWISE_LOSSES = (
    nn.functional.mse_loss,
    nn.functional.l1_loss,
    nn.functional.huber_loss,
    nn.functional.smooth_l1_loss,
)
_ELEMENTWISE_LOSS_TYPES = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)


class Snapshot:
    """A copy of a model's parameters and buffers, cheap enough to update at every step."""

    def __init__(self, model: nn.Module) -> None:
        self._model_tensors = [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]
        self.saved_tensors = [tensor.clone() for tensor in self._model_tensors]

    def save_weights(self) -> None:
        """Copy the model's tensors into the snapshot."""
        copy_tensors(self.saved_tensors, self._model_tensors)

    def restore_weights(self) -> None:
        """Copy the snapshot into the model's tensors."""
        copy_tensors(self._model_tensors, self.saved_tensors)


class Trainer:
    """A model, its data, its optimizer and its history, advanced one epoch at a time.

    Attributes:
        last_finite: The latest weights that gave a finite training loss.
        best: The weights with the lowest validation loss, from the epoch ``best_epoch``, counted from 1.
    """

    def __init__(
        self,
        model: nn.Module,
        training: Batches,
        validation: Batches | None,
        loss: Loss | None,
        optimizer: Optimizer,
        scheduler: LRScheduler | None,
        shot_schedule: ShotSchedule,
    ) -> None:
        self.model, self.training, self.validation = model, training, validation
        self.loss, self.optimizer, self.scheduler = loss or nn.functional.mse_loss, optimizer, scheduler
        self.shot_schedule, self.history = shot_schedule, History()
        self.last_finite, self.best = Snapshot(model), Snapshot(model)
        self.best_loss, self.best_epoch = math.inf, 0
        self._accepts_classes = not (
            self.loss in _ELEMENTWISE_LOSSES or isinstance(self.loss, _ELEMENTWISE_LOSS_TYPES)
        )
        self._shot_generators = [
            layer.backend.rng for layer in find_quantum_layers(model) if layer.backend.rng
        ]
        self._loader_generators = [*training.generators, *(validation.generators if validation else ())]
        networks = [module for module in model.modules() if isinstance(module, PHN)]
        self._phn = networks[0] if len(networks) == 1 or isinstance(model, PHN) else None
        self._branch_outputs: list[Branches] = []

    @contextlib.contextmanager
    def enable_training_mode(self) -> Iterator[None]:
        """Put the model in training mode, and restore each submodule's mode on exit."""
        modes = {module: module.training for module in self.model.modules()}
        self.model.train()
        try:
            with torch.enable_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def run_epoch(self) -> None:
        """Take one step on each batch, and append an entry to the history."""
        self._branch_outputs.clear()
        loss, row_count = 0.0, 0
        with self._phn.recording(self._branch_outputs) if self._phn else contextlib.nullcontext():
            for x, y in self.training:
                loss += len(x) * self._run_step(x, y, is_first=not row_count)
                row_count += len(x)
        loss /= row_count
        entry: dict[str, float | list[float]] = {"loss": loss}
        if self._phn is not None and self._branch_outputs:
            entry |= {"primacy": self._phn.primacy.tolist(), "quantum_share": self._compute_quantum_share()}
        if self.validation is not None:
            loss = entry["validation_loss"] = self._compute_validation_loss(self.validation)
            if loss < self.best_loss:
                self.best.save_weights()
                self.best_loss, self.best_epoch = loss, len(self.history) + 1
        if self.shot_schedule.is_sampling:
            self.shot_schedule.finish_epoch(self.history)
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(loss)
        elif self.scheduler is not None:
            self.scheduler.step()
        for name, value in reversed(entry.items()):  # the loss is last, since it defines len(history)
            self.history.series[name].append(value)

    def state_dict(self) -> dict[str, Any]:
        """Return everything that later epochs depend on. The keys are part of the checkpoint format."""
        cpu_state, *cuda_states = get_rng_states(find_cuda_devices(self.model))
        return {
            "model": dict(self.model.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler and self.scheduler.state_dict(),
            "history": {name: np.array(values) for name, values in self.history.series.items()},
            "best": (self.best.saved_tensors, self.best_loss, self.best_epoch),
            "torch_rng": cpu_state,
            "cuda_rngs": cuda_states,
            "loader_rngs": [generator.get_state() for generator in self._loader_generators],
            "shot_rngs": [generator.bit_generator.state for generator in self._shot_generators],
            "shot_schedule": self.shot_schedule.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of ``state_dict``."""
        self.model.load_state_dict(state["model"])
        self.last_finite.save_weights()
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        self.history.series.update({name: values.tolist() for name, values in state["history"].items()})
        copy_tensors(self.best.saved_tensors, state["best"][0])
        self.best_loss, self.best_epoch = state["best"][1:]
        set_rng_states([state["torch_rng"], *state["cuda_rngs"]], find_cuda_devices(self.model))
        for loader_generator, rng_state in zip(self._loader_generators, state["loader_rngs"], strict=True):
            loader_generator.set_state(rng_state)
        for generator, rng_state in zip(self._shot_generators, state["shot_rngs"], strict=True):
            generator.bit_generator.state = rng_state
        self.shot_schedule.load_state_dict(state["shot_schedule"])

    def _compute_loss(self, x: Tensor, y: Tensor) -> Tensor:
        outputs = self.model(x)
        return self.loss(outputs, align_targets(y, outputs, classes=self._accepts_classes))

    def _run_step(self, x: Tensor, y: Tensor, *, is_first: bool) -> float:
        compute_loss: Callable[[], Tensor] = partial(self._compute_loss, x, y)
        if is_first and self.shot_schedule.is_sampling:
            validation_row_count = self.validation.row_count if self.validation else 0
            compute_loss = self.shot_schedule.wrap_first_step(
                compute_loss, len(x), self.training.row_count, validation_row_count
            )
        recorded_count = 0

        def save_state() -> None:
            nonlocal recorded_count
            recorded_count = len(self._branch_outputs)
            self.last_finite.save_weights()

        loss = run_training_step(self.optimizer, compute_loss, save_state)
        del self._branch_outputs[recorded_count:]  # those of a line search, as in L-BFGS
        return loss

    @torch.no_grad()
    def _compute_validation_loss(self, batches: Batches) -> float:
        self.model.eval()
        losses = [(len(x), self._compute_loss(x, y).item()) for x, y in batches]
        self.model.train()
        return sum(count * loss for count, loss in losses) / sum(count for count, _ in losses)

    def _compute_quantum_share(self) -> list[float]:
        outputs = self._branch_outputs[0]
        if len(self._branch_outputs) > 1:
            outputs = Branches(*(torch.cat(tensors) for tensors in zip(*self._branch_outputs, strict=True)))
        return outputs.shares().quantum.tolist()
