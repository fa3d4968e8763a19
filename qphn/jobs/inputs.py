"""The model and the rows of a run, in the model's units and in the user's."""

import sys
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from qphn._utils.random_state import fork_torch_rng
from qphn.estimators.adapter import ModelAdapter
from qphn.jobs.identity import compute_data_digest, compute_model_digest, compute_version1_model_digest
from qphn.jobs.spec import PAPER_PREFIX, Spec
from qphn.nn.layer import find_quantum_layers
from qphn.storage.models import load
from qphn.surrogate.measurement import run_with_substitute
from qphn.tables.reader import read_table
lazy from qphn.estimators.base import PHNEstimator
lazy from qphn.paper import pretrained, trials_of


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a run works on.

    Attributes:
        adapter: The user's module or fitted estimator, which is never changed.
        x: The module's inputs.
        features: The user's columns, indexed by their rows in the file.
        targets: The target columns, if any, in the user's units.
    """

    adapter: ModelAdapter
    x: Tensor
    features: pd.DataFrame = field(default_factory=pd.DataFrame)
    targets: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_model(cls, model: nn.Module | PHNEstimator, x: ArrayLike | Tensor) -> Self:
        """Wrap a module or a fitted estimator, and inputs as it takes them."""
        adapter = ModelAdapter.from_model(model)
        if not find_quantum_layers(adapter.module):
            raise ValueError(
                f"a run needs a model with a QuantumLayer, and this {type(model).__name__} has none"
            )
        return cls(adapter, adapter.convert_inputs(x))

    @property
    def model(self) -> nn.Module:
        """The torch module."""
        return self.adapter.module

    def compute_digests(self, key_version: int) -> dict[str, str]:
        """Return the digests of the model and of the data, as a journal with ``key_version`` holds them."""
        units = np.hstack([self.adapter.output_scale, self.adapter.output_offset]).tolist()
        compute_digest = compute_version1_model_digest if key_version == 1 else compute_model_digest
        table = pd.concat([self.features, self.targets], axis=1)
        return {"model": compute_digest(self.model, units), "data": compute_data_digest(table)}

    def convert_targets(self) -> Tensor:
        """Return the targets in the module's units, or for a classifier the indices of their classes."""
        if self.targets.empty:
            raise ValueError("training needs a column of numbers to learn: name it with the key 'target'")
        if (classes := self.adapter.classes) is None:
            return torch.from_numpy(
                (self.targets.to_numpy(float) - self.adapter.output_offset) / self.adapter.output_scale
            )
        labels = self.targets.iloc[:, 0]
        if ((indices := pd.Index(classes).get_indexer(labels)) < 0).any():
            raise ValueError(
                f"the target {labels.iloc[indices.argmin()]} is not among the classes {classes.tolist()}"
            )
        return torch.from_numpy(indices)


def load_inputs(spec: Spec, base_directory: Path, paper_model_path: Path | None = None) -> Inputs:
    """Read a spec's model and data. A paper's model is built, unless it is stored at ``paper_model_path``."""
    paper_name = spec.model.removeprefix(PAPER_PREFIX)
    if paper_name == spec.model:
        model = load(base_directory / Path(spec.model).expanduser())
    elif paper_name not in pretrained.MODEL_NAMES:
        names = ", ".join(PAPER_PREFIX + name for name in pretrained.MODEL_NAMES)
        raise ValueError(f"the paper has no model {spec.model!r}; choose from {names}")
    elif paper_model_path is not None:
        model = load(paper_model_path)
    elif spec.kind == "train":
        with fork_torch_rng(spec.seed):
            model = trials_of(paper_name)["phn"].build()
    else:
        model = pretrained.train_model(paper_name, spec.seed)
    adapter = ModelAdapter.from_model(model)
    if spec.data is None:
        data = pretrained.get_training_data(paper_name)
        features, targets = pd.DataFrame(data.x).add_prefix("x"), pd.DataFrame({"y": data.y[:, 0]})
    else:
        features, targets = _read_columns(spec, base_directory / Path(spec.data).expanduser(), adapter)
    inputs = Inputs.from_model(model, adapter.rename_columns(features))
    if adapter.classes is None and targets.shape[1] not in (0, output_count := _count_outputs(inputs)):
        raise ValueError(
            f"target must name a column for each of the model's {output_count} outputs, got {spec.target}"
        )
    return replace(inputs, features=features, targets=targets)


def _read_columns(spec: Spec, path: Path, adapter: ModelAdapter) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the features and the targets. If nothing names the features, they are all the other columns."""
    names = spec.features or adapter.feature_names
    feature_types = dict(zip(names, adapter.column_types.values(), strict=False))
    table = read_table(
        path,
        [*names, *spec.target],
        others=not names,
        column_types=feature_types | dict.fromkeys(spec.target, "number"),
        dayfirst=spec.dayfirst,
        decimal=spec.decimal,
        date_format=spec.date_format,
        encoding=spec.encoding,
        notify=partial(print, file=sys.stderr),
    )
    features = table.drop(columns=spec.target)
    if features.empty:
        raise ValueError(f"{path} has no rows of features")
    if adapter.estimator is None:
        for name in features.select_dtypes(exclude="number"):
            raise ValueError(f"the column {name!r} holds dates, which only an estimator takes: set features")
    for name, cells in (table if spec.has_rounds else features).items():
        if cells.hasnans:
            raise ValueError(
                f"{path}: row {cells.isna().idxmax()} of column {name!r} is empty; fill or delete it"
            )
    return features, table[spec.target]


@torch.no_grad()
def _count_outputs(inputs: Inputs) -> int:
    return run_with_substitute(
        inputs.model,
        inputs.x[:1],
        lambda layer, rows: rows.new_zeros(len(rows), len(layer.neural_network.observables)),
    ).numel()
