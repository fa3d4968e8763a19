"""A model's outputs and their standard errors, given the measured outputs of its circuits."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qphn.analysis.errors import UncertainValues, propagate_variance
from qphn.backends.simulator import Simulator
from qphn.execution.angles import convert_to_array
from qphn.nn.layer import QuantumLayer, with_backend
from qphn.nn.phn import PHN, Branches
from qphn.nn.substitution import substitute_outputs
from qphn.surrogate.measurement import MeasuredCall


class Predictions(NamedTuple):
    """A model's outputs, their standard errors, and a PHN's branches, each ``(row_count, output_count)``."""

    values: np.ndarray
    errors: np.ndarray
    branches: tuple[np.ndarray, ...]


@torch.enable_grad()
def compute_predictions(model: nn.Module, x: Tensor, calls: Sequence[MeasuredCall]) -> Predictions:
    """Return the outputs of ``model(x)`` with the values of ``calls``, and propagate their covariance."""
    sources: list[UncertainValues] = []

    def get_values(layer: QuantumLayer, inputs: Tensor) -> Tensor:
        call = calls[len(sources)]
        values, earlier_values = call.values.clone().requires_grad_(), [source.values for source in sources]
        sources.append(UncertainValues(values, call.covariance.nan_to_num()))
        return values + _compute_input_term(layer, inputs) if _depends_on(inputs, earlier_values) else values

    substituted, recorded = substitute_outputs(model, get_values).eval(), list[Branches]()
    with substituted.recording(recorded) if isinstance(substituted, PHN) else nullcontext():
        outputs = substituted(x).reshape(len(x), -1)
    deviations = propagate_variance(outputs, sources).sqrt().where(outputs.isfinite(), math.nan)
    values, errors, *branches = (
        convert_to_array(t.detach()) for t in (outputs, deviations, *(recorded[-1] if recorded else ()))
    )
    return Predictions(values, errors, tuple(branches))


@torch.no_grad()
def compute_exact_outputs(model: nn.Module, x: Tensor) -> np.ndarray | None:
    """Return the noiseless outputs ``(row_count, output_count)``, or ``None`` if too large to simulate."""
    try:
        exact_model = with_backend(model, Simulator()).eval()
    except ValueError:
        return None
    return convert_to_array(exact_model(x)).reshape(len(x), -1)


def _depends_on(tensor: Tensor, sources: Sequence[Tensor]) -> bool:
    if not (sources and tensor.requires_grad):
        return False
    return any(
        g is not None
        for g in torch.autograd.grad(tensor.sum(), sources, retain_graph=True, allow_unused=True)
    )


def _compute_input_term(layer: QuantumLayer, inputs: Tensor) -> Tensor:
    """Return zeros whose derivative by ``inputs`` is the noiseless circuit's, or NaN if it is too wide."""
    try:
        exact_layer = with_backend(layer, Simulator())
    except ValueError:
        return (inputs - inputs.detach()).abs().sqrt().sum(dim=1, keepdim=True)  # its derivative at 0 is NaN
    exact = exact_layer(inputs).cpu()
    return exact - exact.detach()
