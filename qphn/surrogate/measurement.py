"""Measuring every circuit call of a model, in as few passes as the dependencies between the calls allow.

A pass runs the model with NaN for the outputs that are not yet measured. The calls whose inputs stay finite
are measured together, and the next pass has their values. Most models need one pass.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qphn.analysis.fourier_grid import FourierGrid
from qphn.circuits.structure import find_effective_angles
from qphn.execution.angles import Angles, AngleTensors, convert_to_array
from qphn.execution.comparison import compute_max_gap
from qphn.execution.deduplication import find_first_equal_rows
from qphn.execution.estimate import Estimate
from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.nn.substitution import Substitute, substitute_outputs
from qphn.surrogate.interpolation import CHECK_ROW_COUNT, interpolate_nodes, select_check_rows

MAX_ANGLE_COUNT = 1 << 26  # over all the shifted rows of one request
_MIN_ROWS_PER_NODE = 4


@dataclass(frozen=True)
class MeasurementOptions:
    """What to measure.

    Attributes:
        nodes: When Fourier nodes replace the rows, for a layer whose angles are affine in its inputs.
        shifts: Which of the angles that depend on a trainable weight are shifted by ±π/2.
    """

    nodes: Literal["never", "if_fewer", "always"] = "never"
    shifts: Literal["none", "effective", "all"] = "none"


class CircuitRequest(NamedTuple):
    """The rows of one layer in one pass, and the angles to shift in each."""

    layer: QuantumLayer
    layer_index: int
    pass_index: int
    is_last_pass: bool
    angles: Angles
    shift_indices: np.ndarray

    @property
    def shifted_row_count(self) -> int:
        """The number of rows of ``shift_angles``."""
        return 2 * len(self.shift_indices) * self.angles.row_count


# Returns, for each request, the float64 estimate of its rows followed by those of ``shift_angles``; NaN if
# unknown.
type Measure = Callable[[Sequence[CircuitRequest]], Sequence[Estimate]]


class MeasuredCall(NamedTuple):
    """One call of a layer.

    Attributes:
        values: Its outputs, with shape ``(row_count, output_count)``.
        covariance: With shape ``(row_count, output_count, output_count)``.
        shift_indices: The K angles that were shifted.
        shifted_angles: Their values before the shift, with shape ``(row_count, K)``.
        shifted_values: The outputs at +π/2 and at -π/2, with shape ``(row_count, 2, K, output_count)``.
    """

    values: Tensor
    covariance: Tensor
    shift_indices: np.ndarray
    shifted_angles: Tensor
    shifted_values: Tensor


@dataclass
class ModelMeasurement:
    """The measured calls of one forward pass.

    Attributes:
        calls: In the order in which the model makes them. Unmeasured rows hold NaN.
        node_count: The Fourier nodes of all layers.
        node_obstacle: Why a layer's rows were measured though nodes were requested.
        checks: For each interpolated layer, its checked rows' differences from the interpolation, their
            covariance, and the layer.
    """

    calls: list[MeasuredCall] = field(default_factory=list)
    node_count: int = 0
    node_obstacle: str = ""
    checks: list[tuple[Tensor, Tensor, QuantumLayer]] = field(default_factory=list)

    def compute_check_gap(self, shots: int) -> float:
        """Return the largest gap in standard errors between a checked row and its interpolation."""
        gaps = []
        for differences, covariance, layer in self.checks:
            observables = layer.neural_network.observables
            is_measured = [each.paulis.x.any(axis=1) | each.paulis.z.any(axis=1) for each in observables]
            magnitudes = np.array(
                [
                    abs(o.coeffs) @ (mask / shots + 1e-12)
                    for o, mask in zip(observables, is_measured, strict=True)
                ]
            )
            gaps.append(compute_max_gap(differences.numpy(), covariance.numpy(), magnitudes))
        return float(np.max(gaps))


class _TracedCall(NamedTuple):
    layer: QuantumLayer
    inputs: Tensor
    angles: AngleTensors
    shift_indices: np.ndarray


def measure_model(
    model: nn.Module,
    x: Tensor,
    measure: Measure,
    options: MeasurementOptions = MeasurementOptions(),
) -> ModelMeasurement:
    """Measure the calls that ``model(x)`` makes, through ``measure``. No layer's own backend is used.

    If ``measure`` returns NaN, later passes are left out and their calls hold NaN.
    """
    measurement, layers = ModelMeasurement(), find_quantum_layers(model)
    measured: dict[int, MeasuredCall] = {}
    for pass_index in itertools.count():
        traced = _trace_calls(model, x, measured, options)
        remaining = [index for index in range(len(traced)) if index not in measured]
        if any(call.values.isnan().any() or call.shifted_values.isnan().any() for call in measured.values()):
            measured |= {index: _make_unmeasured_call(traced[index]) for index in remaining}
            break
        ready = [
            index for index in remaining if index == remaining[0] or not traced[index].inputs.isnan().any()
        ]
        groups = [
            (k, indices)
            for k, layer in enumerate(layers)
            if (indices := [i for i in ready if traced[i].layer is layer])
        ]
        is_last_pass = ready == remaining
        batches = [
            _LayerBatch([traced[i] for i in indices], k, pass_index, is_last_pass, options)
            for k, indices in groups
        ]
        estimates = measure([batch.request for batch in batches])
        for (_, indices), batch, estimate in zip(groups, batches, estimates, strict=True):
            measured |= zip(indices, batch.split_estimate(estimate, measurement), strict=True)
        if is_last_pass:
            break
    measurement.calls = [measured[index] for index in sorted(measured)]
    return measurement


def run_with_substitute(model: nn.Module, x: Tensor, substitute: Substitute) -> Tensor:
    """Return ``model(x)`` in evaluation mode, with ``substitute`` in place of its circuits."""
    try:
        return substitute_outputs(model, substitute).eval()(x)
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"the model does not take {x.shape[-1]} features ({error}): name the right ones"
        ) from error


def _trace_calls(
    model: nn.Module, x: Tensor, measured: dict[int, MeasuredCall], options: MeasurementOptions
) -> list[_TracedCall]:
    calls: list[_TracedCall] = []

    def record_call(layer: QuantumLayer, inputs: Tensor) -> Tensor:
        qnn, call = layer.neural_network, measured.get(len(calls))
        groups = qnn.angle_map(inputs.cpu(), layer.weight.cpu())
        angles = AngleTensors([group.detach() for group in groups], qnn.angle_map.parameter_indices)
        indices = angles.find_angle_indices([options.shifts != "none" and g.requires_grad for g in groups])
        if options.shifts == "effective":
            indices = indices[find_effective_angles(qnn.lowered_circuit, qnn.observables)[indices]]
        calls.append(_TracedCall(layer, inputs.detach().cpu(), angles, indices))
        values = (call or _make_unmeasured_call(calls[-1])).values
        return values.clone().requires_grad_(bool(len(indices)))

    with torch.set_grad_enabled(options.shifts != "none"):
        run_with_substitute(model, x, record_call)
    if not calls:
        raise ValueError(f"the model must call a QuantumLayer, and this {type(model).__name__} calls none")
    return calls


def _make_unmeasured_call(call: _TracedCall) -> MeasuredCall:
    rows, outputs = len(call.inputs), len(call.layer.neural_network.observables)
    shapes = (rows, outputs), (rows, outputs, outputs), (rows, 0), (rows, 2, 0, outputs)
    values, covariance, *shifted = (torch.full(shape, math.nan, dtype=torch.float64) for shape in shapes)
    return MeasuredCall(values, covariance, np.empty(0, int), *shifted)


class _LayerBatch:
    """The calls of one layer in one pass, as one request: for their rows, or for the nodes and any checks."""

    def __init__(
        self,
        calls: Sequence[_TracedCall],
        layer_index: int,
        pass_index: int,
        is_last_pass: bool,
        options: MeasurementOptions,
    ) -> None:
        layer, self._row_counts = calls[0].layer, [len(call.inputs) for call in calls]
        self._inputs = convert_to_array(torch.cat([call.inputs for call in calls]))
        arrays = [call.angles.to_numpy() for call in calls]
        angles = self._row_angles = arrays[0]._replace(
            per_row=np.concatenate([each.per_row for each in arrays])
        )
        if not angles.find_finite_rows().all():
            raise ValueError(
                "an angle is not finite: check the weights, and that the inputs suit the circuit"
            )
        indices = np.unique(np.concatenate([call.shift_indices for call in calls]))
        indices = indices[np.argsort(angles.parameter_indices[indices], kind="stable")]
        self._check_rows = np.empty(0, int)
        self._grid, self._obstacle = self._build_grid(layer, options)
        if self._grid is not None:
            if options.shifts == "none":
                self._check_rows = select_check_rows(self._grid, self._inputs)
            nodes = self._grid.compute_angles().per_row
            angles = Angles.from_dense(np.concatenate([nodes, angles.select_rows(self._check_rows).dense()]))
            indices = np.sort(indices)
        self.request = CircuitRequest(layer, layer_index, pass_index, is_last_pass, angles, indices)
        if self.request.shifted_row_count * len(angles.parameter_indices) > MAX_ANGLE_COUNT:
            raise ValueError(
                f"one round takes {self.request.shifted_row_count:,} circuits: use a smaller batch_size"
            )

    def split_estimate(self, estimate: Estimate, measurement: ModelMeasurement) -> list[MeasuredCall]:
        """Return each call's part of ``estimate``, and add any nodes and checks to ``measurement``."""
        assert estimate.covariance is not None
        row_count, indices = self.request.angles.row_count, self.request.shift_indices
        values, covariance = estimate.values[:row_count], estimate.covariance[:row_count]
        shifted_values = estimate.values[row_count:].reshape(row_count, 2, len(indices), values.shape[1])
        measurement.node_obstacle = measurement.node_obstacle or self._obstacle
        if (grid := self._grid) is not None:
            count = grid.node_count
            checked_values, checked_covariance = values[count:], covariance[count:]
            values, shifted_values = (
                interpolate_nodes(grid, self._inputs, t[:count]) for t in (values, shifted_values)
            )
            covariance = interpolate_nodes(grid, self._inputs, covariance[:count], power=2)
            measurement.node_count += count
            if len(rows := self._check_rows):
                check = (
                    checked_values - values[rows],
                    checked_covariance + covariance[rows],
                    self.request.layer,
                )
                measurement.checks.append(check)
        shifted_angles = torch.from_numpy(
            self._row_angles._replace(parameter_indices=self._row_angles.parameter_indices[indices]).dense()
        )
        parts = (
            tensor.split(self._row_counts) for tensor in (values, covariance, shifted_angles, shifted_values)
        )
        return [MeasuredCall(v, c, indices, a, s) for v, c, a, s in zip(*parts, strict=True)]

    def _build_grid(self, layer: QuantumLayer, options: MeasurementOptions) -> tuple[FourierGrid | None, str]:
        if options.nodes == "never":
            return None, ""
        qnn, is_checked = layer.neural_network, options.shifts == "none"
        try:
            mask = None if is_checked else find_effective_angles(qnn.lowered_circuit, qnn.observables)
            grid = FourierGrid(qnn.angle_map, layer.weight, mask)
        except ValueError as error:
            return None, str(error)
        row_count = len(np.unique(find_first_equal_rows(self._row_angles)))
        # Rows share the errors of the nodes, so training gains from nodes only if they are far fewer.
        cost = grid.node_count + CHECK_ROW_COUNT if is_checked else grid.node_count * _MIN_ROWS_PER_NODE
        if options.nodes == "if_fewer" and cost >= row_count:
            return (
                None,
                f"{grid.node_count:,} nodes and {CHECK_ROW_COUNT} checks are no fewer than {row_count:,} "
                "distinct rows",
            )
        return grid, ""
