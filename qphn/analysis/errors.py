"""Standard errors from shot noise, predicted without sampling. Nothing here runs on a device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from qphn._utils.validation import check_shots
from qphn.backends.simulator import Simulator
from qphn.execution.angles import Angles, AngleTensors
from qphn.execution.estimate import Estimate, ExecutionConfig
from qphn.execution.interface import Executable
from qphn.gradients.autograd import CircuitCall, compute_expectations
from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.nn.substitution import substitute_outputs
from qphn.training.data import convert_inputs


class UncertainValues(NamedTuple):
    """The outputs of one call of a circuit, and their covariance.

    Attributes:
        values: A tensor that requires a gradient, with shape ``(row_count, output_count)``.
        covariance: The covariance within each row, with shape ``(row_count, output_count, output_count)``.
    """

    values: Tensor
    covariance: Tensor


@torch.enable_grad()
def propagate_variance(outputs: Tensor, sources: Sequence[UncertainValues]) -> Tensor:
    r"""Return the variance of each element of ``outputs``, which were computed from independent ``sources``.

    .. math:: \sigma^2 = \sum_r g_r^\top C_r \, g_r

    g is the element's gradient by row r of a source. For a PHN it is :math:`s_q`, and the result is exact;
    after a nonlinear module it is exact to first order. An output may depend on any number of source rows.
    """
    columns = outputs.reshape(len(outputs), -1).unbind(1)
    variances = torch.stack([_compute_column_variance(column, sources) for column in columns], dim=1)
    return variances.clamp(min=0).reshape(outputs.shape)


def _compute_column_variance(column: Tensor, sources: Sequence[UncertainValues]) -> Tensor:
    """Return the diagonal of the covariance S of a vector of outputs, from products of S with vectors."""

    def multiply_covariance(vector: Tensor) -> Tensor:
        vector = vector.to(column).requires_grad_()
        gradients = torch.autograd.grad(
            column, [source.values for source in sources], vector, create_graph=True, allow_unused=True
        )
        variance = 0 * vector.sum().double()
        for gradient, (_, covariance) in zip(gradients, sources, strict=True):
            if gradient is not None:
                gradient = gradient.double()[:, None]
                variance = variance + (gradient @ covariance.to(gradient.device) * gradient).sum()
        return torch.autograd.grad(variance / 2, vector, retain_graph=True)[0].double()

    # S is diagonal unless rows share a source, as they do if a layer's outputs are broadcast or pooled.
    row_count = len(column)
    diagonal = multiply_covariance(torch.ones(row_count))
    probe = torch.from_numpy(np.random.default_rng(0).choice([0.5, 1, 2, 4], row_count)).to(diagonal)
    if torch.allclose(multiply_covariance(probe), diagonal * probe, rtol=1e-4, atol=0, equal_nan=True):
        return diagonal
    return torch.stack([multiply_covariance(torch.arange(row_count) == row)[row] for row in range(row_count)])


class _MeanExecutable(Executable):
    """The mean of a layer's own executable, so that errors can be propagated through the layer."""

    def __init__(self, layer: QuantumLayer) -> None:
        self._qnn, self.num_outputs = layer.neural_network, layer.neural_network.executable.num_outputs

    def compute_moments(self, angles: AngleTensors) -> Estimate:
        qnn = self._qnn
        moments = qnn.executable.compute_moments(angles)
        moments = moments or qnn.with_backend(Simulator(shots=1)).executable.compute_moments(angles)
        assert moments is not None
        return moments

    def run(self, angles: Angles) -> np.ndarray:
        return self.compute_moments(angles.to_tensors()).values.numpy()


def compute_shot_moments(
    model: nn.Module, x: ArrayLike | Tensor, *, use_backend_shots: bool = False
) -> tuple[Tensor, Tensor]:
    """Return each prediction's mean and variance, under the noise and mitigation of each layer's backend.

    The variance is that of one shot or, with ``use_backend_shots``, that of each backend's ``shots``.
    """
    if not find_quantum_layers(model):
        raise ValueError(
            f"error bars need a model with a QuantumLayer, and this {type(model).__name__} has none"
        )
    sources = []

    def compute_mean(layer: QuantumLayer, inputs: Tensor) -> Tensor:
        executable, angle_map = _MeanExecutable(layer), layer.neural_network.angle_map
        groups = angle_map(inputs.cpu(), layer.weight.detach().cpu())
        mean, covariance, _ = executable.compute_moments(
            AngleTensors([group.detach() for group in groups], angle_map.parameter_indices)
        )
        assert covariance is not None
        shots = (layer.backend.shots or math.inf) if use_backend_shots else 1
        sources.append(UncertainValues(torch.zeros_like(mean, requires_grad=True), covariance / shots))
        if len(sources) > 1 and inputs.requires_grad:  # the inputs may carry the errors of earlier calls
            call = CircuitCall(Simulator(), executable, ExecutionConfig(), angle_map.parameter_indices)
            mean = compute_expectations(call, groups)
        return mean + sources[-1].values

    with torch.enable_grad():
        means = substitute_outputs(model, compute_mean).eval()(convert_inputs(model, x))
    variances = propagate_variance(means, sources) if sources else torch.zeros_like(means)
    return means.detach(), variances.to(means)


def standard_error(model: nn.Module, x: ArrayLike | Tensor, shots: int | None = None) -> Tensor:
    r"""Return each prediction's standard error from shot noise, :math:`\sigma / \sqrt{n}`.

    Args:
        model: A model with at least one ``QuantumLayer``. Its backend's noise and mitigation are included.
        x: The inputs.
        shots: n; by default each backend's own.

    Returns:
        A tensor with the shape of ``model(x)``.
    """
    if shots is not None:
        return (compute_shot_moments(model, x)[1] / check_shots(shots)).sqrt()
    if (layers := find_quantum_layers(model)) and all(layer.backend.shots is None for layer in layers):
        raise ValueError("the model's backend has no shot count: pass shots=")
    return compute_shot_moments(model, x, use_backend_shots=True)[1].sqrt()


def shots_for(model: nn.Module, x: ArrayLike | Tensor, error: float) -> int:
    r"""Return the smallest shot count that keeps every prediction's standard error within ``error``.

    .. math:: n = \lceil \max_i \sigma_i^2 / \epsilon^2 \rceil

    Args:
        model: A model with at least one ``QuantumLayer``.
        x: The inputs.
        error: The largest acceptable standard error.
    """
    return compute_required_shots(compute_shot_moments(model, x)[1].max().item(), error)


def compute_required_shots(variance: float, error: float) -> int:
    """Return the fewest shots at which a single-shot ``variance`` gives at most the standard ``error``."""
    if not error > 0:
        raise ValueError(f"error must be positive, got {error}")
    if not (shots := float(variance) / float(error) / float(error)) < 2**63:
        raise ValueError(f"error={error} needs over 2⁶³ shots: ask for a larger one")
    return max(1, math.ceil(shots * (1 - 1e-12)))  # a rounding error must not add a shot
