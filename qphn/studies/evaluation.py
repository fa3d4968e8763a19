"""A copy of a model, with its rows and its metric, that a study runs under shots and noise."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import Tensor, nn

from qphn.analysis.errors import compute_shot_moments
from qphn.backends.local import LocalBackend
from qphn.backends.simulator import Simulator
from qphn.estimators.adapter import ModelAdapter
from qphn.nn.layer import find_quantum_layers, with_backend
from qphn.nn.phn import PHN
from qphn.noise.source import NoiseSource
from qphn.studies.metrics import (
    Metric,
    compute_branch_metrics,
    compute_cross_entropy,
    compute_log_loss,
    get_metric_column,
    has_probability_outputs,
    predict_classes,
    select_threshold,
)
from qphn.training.data import Data, align_targets, convert_data
from qphn.training.trainer import Loss
lazy from qphn.estimators.base import PHNEstimator

type Model = nn.Module | PHNEstimator
type BackendFactory = Callable[..., LocalBackend]

# The sampled passes over which a trained model's metric is averaged, since only the MSE has a closed form.
_METRIC_REPEATS = 20


@dataclass(frozen=True, eq=False)
class ModelEvaluation:
    """A model on a simulator, whatever backend it came with, so that no study reaches a device.

    Attributes:
        module: The copy, in evaluation mode.
        x: Its inputs.
        y: Targets in the units of its outputs, or class indices if ``has_labels``.
        adapter: Converts its outputs to the user's units.
        metric: The argument of the study.
        backend_factory: Makes a local backend from shots, noise, a generator and ``resilience=``.
        has_labels: Whether ``y`` holds class indices.
        threshold: The value above which a single output means class 1; ``None`` selects it from the outputs.
        loss: The default loss for training: a cross-entropy for class labels, or else that of ``fit``.
    """

    module: nn.Module
    x: Tensor
    y: Tensor
    adapter: ModelAdapter
    metric: Metric = "mse"
    backend_factory: BackendFactory = Simulator
    has_labels: bool = False
    threshold: float | None = 0.0
    loss: Loss | None = None

    @classmethod
    def from_model(
        cls,
        model: Model,
        x: Data,
        y: Data | None = None,
        metric: Metric = "mse",
        backend: BackendFactory = Simulator,
    ) -> Self:
        """Copy a module or a fitted estimator. Without ``y``, the targets are its exact predictions."""
        if not callable(backend) or not isinstance(backend(None, None, 0), LocalBackend):
            raise ValueError("backend must be the class qphn.Simulator or qphn.Aer; pass a device as noise=")
        metric_column, adapter = get_metric_column(metric), _copy_adapter(ModelAdapter.from_model(model))
        module, inputs = adapter.module, adapter.convert_inputs(x)
        with torch.no_grad():
            outputs = module(inputs)
        evaluation = cls(module, inputs, outputs, adapter, metric, backend)
        if y is None:
            if metric_column != "accuracy":
                return evaluation
            threshold = 0.5 * has_probability_outputs(module, outputs)
            labels = torch.from_numpy(predict_classes(_convert_to_matrix(outputs), threshold))
            return replace(evaluation, y=labels.to(inputs.device), has_labels=True, threshold=threshold)
        if adapter.classes is not None and metric_column == "mse":
            raise ValueError(
                'class labels have no MSE: pass metric="accuracy", or leave out y to study the logits'
            )
        output_count = outputs[0].numel()
        if adapter.classes is None and metric_column != "accuracy":
            targets = align_targets(convert_data(module, inputs, y)[1], outputs, classes=callable(metric))
            if targets.is_floating_point():
                offset, scale = map(torch.as_tensor, (adapter.output_offset, adapter.output_scale))
                return replace(evaluation, y=((targets.cpu() - offset) / scale).to(outputs))
        labels = convert_data(module, inputs, _find_class_indices(y, adapter.classes, output_count))[1]
        may_be_probability = adapter.classes is None and output_count == 1 and not (np.asarray(y) == -1).any()
        loss = compute_log_loss if has_probability_outputs(module, outputs) else compute_cross_entropy
        evaluation = replace(evaluation, y=labels, has_labels=True, loss=loss)
        if loss is compute_log_loss:
            return replace(evaluation, threshold=0.5)
        return replace(evaluation, threshold=None if may_be_probability else 0.0)

    def with_noise(
        self, noise: NoiseSource | None, shots: int | None = None, seed: int = 0, resilience: int = 0
    ) -> Self:
        """Return the evaluation on a backend with these options. It shares this one's weights."""
        if not find_quantum_layers(self.module):
            return self
        options = {"resilience": resilience} if resilience else {}
        backend = self.backend_factory(shots, noise, np.random.default_rng([seed, shots or 0]), **options)
        return replace(self, module=with_backend(self.module, backend))

    def with_threshold(self) -> Self:
        """Return the evaluation with ``threshold`` selected from the module's present outputs."""
        if self.threshold is not None:
            return self
        return replace(self, threshold=select_threshold(self.predict(), self.targets))

    def select_rows(self, indices: Tensor) -> Self:
        """Return the evaluation on some of its rows."""
        return replace(self, x=self.x[indices], y=self.y[indices])

    @property
    def targets(self) -> np.ndarray:
        """Class indices with shape ``(row_count,)``, or targets like the result of ``predict``."""
        if self.has_labels:
            return self.y.numpy(force=True)
        return _convert_to_matrix(self.y) * self.adapter.output_scale + self.adapter.output_offset

    @property
    def shot_count(self) -> int:
        """The shots that the module's backend has drawn so far."""
        return max((layer.backend.usage.shot_count for layer in find_quantum_layers(self.module)), default=0)

    @torch.no_grad()
    def predict(self) -> np.ndarray:
        """Return predictions with shape ``(row_count, output_count)``, in the user's units."""
        return self.adapter.convert_outputs(_convert_to_matrix(self.module(self.x)))

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each prediction's mean under the noise, and its variance for one shot."""
        if not find_quantum_layers(self.module):
            return (predictions := self.predict()), np.zeros_like(predictions)
        mean, variance = map(_convert_to_matrix, compute_shot_moments(self.module, self.x))
        return self.adapter.convert_outputs(mean), variance * np.square(self.adapter.output_scale)

    def compute_expected_errors(self, reference: np.ndarray, shots: float) -> dict[str, float]:
        r"""Return the mean squared difference from ``reference`` that ``shots`` give, and its two terms.

        .. math:: \mathrm{MSE} = \overline{(\mu - y)^2} + \overline{\sigma^2} / n
        """
        means, variances = self.compute_moments()
        bias2, variance = float(np.mean((means - reference) ** 2)), float(variances.mean() / shots)
        return {"mse": bias2 + variance, "bias2": bias2, "variance": variance}

    def compute_metric(self, predictions: np.ndarray) -> float:
        """Return the metric of one pass's predictions."""
        if callable(self.metric):
            return float(self.metric(predictions, self.targets))
        if self.metric == "accuracy":
            return float(np.mean(predict_classes(predictions, self.threshold or 0.0) == self.targets))
        return float(np.mean((predictions - self.targets) ** 2))

    def summarize_model(
        self, noise: NoiseSource | None, shots: int | None, seed: int, resilience: int
    ) -> dict[str, float]:
        """Return a trained model's columns: its expected errors, its metric, and a PHN's branch metrics."""
        noisy = self.with_noise(noise, resilience=resilience).with_threshold()
        columns = {} if self.has_labels else noisy.compute_expected_errors(self.targets, shots or math.inf)
        if self.metric != "mse":
            sampled = noisy.with_noise(noise, shots, seed + 2**32, resilience)  # not the training's draws
            values = [
                sampled.compute_metric(sampled.predict()) for _ in range(_METRIC_REPEATS if shots else 1)
            ]
            columns[get_metric_column(self.metric)] = float(np.mean(values))
        return columns | (
            compute_branch_metrics(noisy.module, self.x) if isinstance(noisy.module, PHN) else {}
        )


def _copy_adapter(adapter: ModelAdapter) -> ModelAdapter:
    """Return an adapter whose module has its own weights, the exact simulator and evaluation mode."""
    has_circuit = any(isinstance(module, TorchConnector) for module in adapter.module.modules())
    module = copy.deepcopy(
        with_backend(adapter.module, Simulator()) if has_circuit else adapter.module
    ).eval()
    return ModelAdapter(module, copy.deepcopy(adapter.estimator, {id(adapter.module): module}))


def _find_class_indices(y: Data, classes: np.ndarray | None, output_count: int) -> np.ndarray:
    """Return each label's index among a classifier's ``classes``. A module's are 0, 1, ..., or -1 and 1."""
    labels = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(f"y must hold one class label for each row, got shape {labels.shape}")
    if classes is None:
        is_signed = output_count == 1 and (labels == -1).any()
        classes = np.array([-1, 1]) if is_signed else np.arange(max(2, output_count))
    labels = labels.ravel().astype(int) if labels.dtype == bool != classes.dtype else labels.ravel()
    indices = pd.Index(classes).get_indexer(labels)
    if (indices < 0).any():
        raise ValueError(
            f"y has the label {labels.tolist()[indices.argmin()]!r}, but the classes are {classes.tolist()}"
        )
    return indices


def _convert_to_matrix(outputs: Tensor) -> np.ndarray:
    return outputs.double().numpy(force=True).reshape(len(outputs), -1)
