"""One interface over torch modules and fitted estimators, for the code that accepts both."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn
lazy import pandas as pd
lazy from sklearn.utils.validation import check_is_fitted

from qphn.training.data import convert_inputs
lazy from qphn.estimators.base import PHNEstimator
lazy from qphn.estimators.classifier import PHNClassifier

# A dataclass evaluates its annotations. The alias defers that, and with it the import of scikit-learn.
type _OptionalEstimator = PHNEstimator | None


@dataclass(frozen=True, eq=False)
class ModelAdapter:
    """A torch module, or a fitted estimator and the module inside it.

    Attributes:
        module: The module, or the estimator's ``model_``.
        estimator: The estimator, or ``None`` for a module.
    """

    module: nn.Module
    estimator: _OptionalEstimator = None

    @classmethod
    def from_model(cls, model: nn.Module | PHNEstimator) -> Self:
        """Wrap a torch module or a fitted estimator."""
        if isinstance(model, nn.Module):
            return cls(model)
        if not isinstance(model, PHNEstimator):
            raise TypeError(f"expected a torch module or a fitted estimator, got {type(model).__name__}")
        check_is_fitted(model)
        return cls(model.model_, model)

    @property
    def feature_names(self) -> list[str]:
        """The names of an estimator's features; empty for a module."""
        return [] if self.estimator is None else list(self.estimator.feature_names)

    @property
    def column_types(self) -> dict[str, str]:
        """For each of an estimator's features, ``"number"``, ``"date"``, ``"boolean"`` or ``"category"``."""
        if self.estimator is None:
            return {}
        types = [feature.type for feature in self.estimator.scaler_.features]
        return dict(zip(self.feature_names, types, strict=True))

    @property
    def target_names(self) -> list[str]:
        """The names of an estimator's outputs; empty for a module."""
        return [] if self.estimator is None else self.estimator.target_names_.tolist()

    @property
    def classes(self) -> np.ndarray | None:
        """A classifier's class labels; otherwise ``None``."""
        if self.estimator is None:  # checked first, so that a module does not trigger the lazy import
            return None
        return self.estimator.classes_ if isinstance(self.estimator, PHNClassifier) else None

    @property
    def output_scale(self) -> np.ndarray | float:
        """The factor from the module's outputs to the target's units."""
        return 1.0 if self.estimator is None else self.estimator.output_scale_

    @property
    def output_offset(self) -> np.ndarray | float:
        """The offset that is added after ``output_scale``."""
        return 0.0 if self.estimator is None else self.estimator.output_mean_

    def rename_columns(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return ``features``, which are in order, with the estimator's own column labels."""
        if self.estimator is None:
            return features
        labels = getattr(self.estimator, "feature_names_in_", range(self.estimator.n_features_in_))
        if len(labels) != features.shape[1]:
            raise ValueError(
                f"features must name {len(labels)} columns, for {', '.join(self.feature_names)}; "
                f"got {features.shape[1]}"
            )
        return features.set_axis(labels, axis=1)

    def convert_inputs(self, x: ArrayLike | Tensor) -> Tensor:
        """Return the module's input tensor for the rows ``x`` that the user's model takes."""
        return convert_inputs(self.module, x if self.estimator is None else self.estimator.model_inputs(x))

    def convert_outputs(self, outputs: ArrayLike) -> np.ndarray:
        """Return the module's ``outputs``, with shape ``(row_count, output_count)``, in the target's units.

        A regressor also applies its lower bound. Standard errors scale by ``output_scale`` alone, and
        ``(y - output_offset) / output_scale`` converts targets in the other direction.
        """
        return np.asarray(outputs) if self.estimator is None else self.estimator.from_model_outputs(outputs)

    def convert_branches(self, quantum: ArrayLike, classical: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return a PHN's branch outputs in the target's units, so that they sum to ``convert_outputs``."""
        quantum, classical = np.asarray(quantum), np.asarray(classical)
        if self.estimator is None:
            return quantum, classical
        scaled = quantum * self.output_scale
        return scaled, self.convert_outputs(quantum + classical) - scaled
