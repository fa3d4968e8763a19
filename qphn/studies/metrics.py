"""The metrics that studies report."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from qphn._utils.validation import check_choice
from qphn.nn.phn import PHN
from qphn.training.data import Data, align_targets, convert_data, convert_inputs

type Metric = Literal["mse", "accuracy"] | Callable[[np.ndarray, np.ndarray], float]

# Added to a probability before its logarithm, so that an outcome that no shot gave has a finite gradient.
_PROBABILITY_OFFSET = 1e-3


def get_metric_column(metric: Metric) -> str:
    """Return the name of a metric's column: its own name, or ``"metric"`` for a function."""
    if callable(metric):
        return "metric"
    check_choice("metric, unless it is a function,", metric, ("mse", "accuracy"))
    return metric


@torch.no_grad()
def compute_mse(model: nn.Module, x: Data, y: Data) -> float:
    """Put the model in evaluation mode, and return its mean squared error."""
    inputs, targets = convert_data(model, x, y)
    outputs = model.eval()(inputs)
    return nn.functional.mse_loss(outputs, align_targets(targets, outputs)).item()


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of class indices. A single output is the logit of class 1."""
    if logits.ndim == 1 or logits.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits).reshape(logits.shape))
    return nn.functional.cross_entropy(logits, labels)


def compute_log_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of probabilities, which sampling can make zero and mitigation negative."""
    smoothed = (probabilities + _PROBABILITY_OFFSET).clamp(_PROBABILITY_OFFSET**2, 1 + _PROBABILITY_OFFSET)
    if smoothed.ndim == 1 or smoothed.shape[1] == 1:
        return compute_cross_entropy((smoothed / (1 + 2 * _PROBABILITY_OFFSET)).logit(), labels)
    return compute_cross_entropy(smoothed.log(), labels)


def has_probability_outputs(model: nn.Module, outputs: Tensor) -> bool:
    """Return whether each row of ``outputs`` is a distribution, or is the single output of a ``Sigmoid``."""
    if outputs[0].numel() == 1:
        return isinstance(model, nn.Sequential) and isinstance(list(model.modules())[-1], nn.Sigmoid)
    return bool((outputs >= 0).all() and ((outputs.flatten(1).sum(dim=1) - 1).abs() < 1e-4).all())


def predict_classes(outputs: np.ndarray, threshold: float = 0.0) -> np.ndarray:
    """Return each row's class: that of the largest output, or 1 if the only one exceeds ``threshold``."""
    return outputs.argmax(axis=1) if outputs.shape[1] > 1 else (outputs[:, 0] > threshold).astype(int)


def select_threshold(outputs: np.ndarray, labels: np.ndarray) -> float:
    """Return 0.5 if a single output fits ``labels`` better as a probability than as a logit, and else 0."""
    probability_error, logit_error = (
        np.mean((p - labels) ** 2) for p in (outputs[:, 0], expit(outputs[:, 0]))
    )
    return 0.5 if probability_error < logit_error else 0.0


def compute_branch_metrics(model: PHN, x: Data) -> dict[str, float]:
    """Return r and each branch's share of the variance. With several outputs, names end in its index."""
    shares = model.eval().shares(convert_inputs(model, x))
    metrics = {"primacy": model.primacy, "quantum_share": shares.quantum, "classical_share": shares.classical}
    suffixes = [f"_{index}" for index in range(model.outputs)] if model.outputs > 1 else [""]
    return {
        name + suffix: value
        for name, values in metrics.items()
        for suffix, value in zip(suffixes, values.tolist(), strict=True)
    }
