"""Call the kernels for higher derivatives: the limit on the order, the SIMD layout, and the tensors."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphn.execution.angles import Angles, AngleTensors, convert_to_array, convert_to_tensor
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.memory import get_memory_limit
from qphn.simulation.cpu.expectation import HADAMARD_SIZE
from qphn.simulation.cpu.network_engine import count_network_operations
from qphn.simulation.cpu.runner import SimdLayout
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS, VECTOR_BYTES
from qphn.simulation.cpu.statevector_engine import count_statevector_operations
from qphn.simulation.cpu.tangent_network import run_network_tangents
from qphn.simulation.cpu.tangent_rotations import Directions, count_workspace_vectors
from qphn.simulation.cpu.tangent_statevector import count_component_stride, run_tangents
from qphn.simulation.cpu.threads import count_chunks, launch_kernel
from qphn.simulation.planning.hyperdual import combine_columns
from qphn.simulation.planning.outcomes import OutcomeMap, ProbabilityProgram, build_statevector_program
from qphn.simulation.planning.partition import CircuitPartition
from qphn.simulation.planning.program import KernelProgram
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import NetworkProgram, TensorNetworkPlan, build_network_program

_MAX_ORDER = 10
# With rows as lanes, a tile holds several rows' states. Above this size, amplitudes are the lanes.
_MAX_ROW_LAYOUT_BYTES = 1 << 20 << FLOAT64_LANE_BITS
# The most hyper-dual columns, in float64 values, that are held at once for products of components.
_MAX_BATCH_SIZE = 1 << 22
_ADJOINT_COST_FACTOR = 4
_NO_COMPONENTS = np.empty((0, 0, 0))


class _Method(NamedTuple):
    """A kernel and its program.

    Attributes:
        layouts: With rows as lanes, and with the least memory. ``scratch_size`` is that of order 0, and
            each further order doubles it.
    """

    kernel: Callable[..., None]
    program: KernelProgram | ProbabilityProgram | NetworkProgram
    layouts: tuple[SimdLayout, SimdLayout]

    def select_layout(self, row_count: int, order: int) -> SimdLayout:
        rows, amplitudes = self.layouts
        has_few_rows = row_count * amplitudes.operation_count < rows.operation_count
        is_large = VECTOR_BYTES * rows.scratch_size << order > _MAX_ROW_LAYOUT_BYTES
        return amplitudes if has_few_rows or is_large else rows

    def count_buffer_vectors(self, layout: SimdLayout, value_count: int, order: int) -> int:
        workspace_size = count_workspace_vectors(value_count, len(self.program.blocks), order)
        return workspace_size + HADAMARD_SIZE + len(self.program.terms) + (layout.scratch_size << order)


class TangentEngine:
    """Mixed directional derivatives and their gradients, in float64, by the plans' own methods.

    Args:
        plans: The plans.
        output_count: The number of outputs.
        partition: If given, the plans' columns combine into outputs by it.
        outcome_map: If given, the outputs are the outcome probabilities of the only plan.

    Attributes:
        max_order: The most directions for which one thread's buffer fits in memory.
    """

    def __init__(
        self,
        plans: Sequence[StatevectorPlan | TensorNetworkPlan],
        output_count: int,
        *,
        partition: CircuitPartition | None = None,
        outcome_map: OutcomeMap | None = None,
    ) -> None:
        self._output_count, self._partition, self._methods = output_count, partition, []
        if statevector_plans := [plan for plan in plans if isinstance(plan, StatevectorPlan)]:
            self._methods.append(_create_statevector_method(statevector_plans, outcome_map))
        if network_plans := [plan for plan in plans if isinstance(plan, TensorNetworkPlan)]:
            self._methods.append(_create_network_method(network_plans))
        max_vectors = get_memory_limit() // VECTOR_BYTES
        self.max_order = sum(
            all(m.count_buffer_vectors(m.layouts[1], 0, order) <= max_vectors for m in self._methods)
            for order in range(1, _MAX_ORDER + 1)
        )

    def propagate(
        self,
        angles: AngleTensors,
        directions: Sequence[Sequence[Tensor | None]],
        grad_outputs: Tensor | None,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Implement ``Executable.propagate_tangents``."""
        arrays, order = angles.to_numpy(), len(directions)
        row_count, row_value_count = arrays.per_row.shape
        bounds = itertools.pairwise(itertools.accumulate((g.shape[-1] for g in angles.groups), initial=0))
        spans = [slice(start, stop) for start, stop in bounds]
        tangents = _convert_directions(arrays, spans, directions, requires_grad)
        row_gradients = np.zeros((order + 1, row_count, row_value_count))
        weights = None if grad_outputs is None else convert_to_array(grad_outputs)
        if (partition := self._partition) and partition.factor_slices:
            derivative, shared_gradients = self._run_products(
                partition, arrays, tangents, weights, row_gradients
            )
        else:
            outputs = np.zeros((1, row_count, self._output_count))
            grad_columns = _NO_COMPONENTS if weights is None else weights[None]
            shared_gradients = self._run_kernels(arrays, tangents, outputs, grad_columns, row_gradients)
            derivative = outputs[0]
        gradients: list[Tensor | None] = [None] * len(requires_grad)
        for index in itertools.compress(itertools.count(), requires_grad):
            slot, group_index = divmod(index, len(spans))  # the kernels put the angles after the directions
            span = spans[group_index]
            if angles.groups[group_index].ndim == 2:
                gradient = row_gradients[slot - 1, :, span]
            else:
                gradient = shared_gradients[
                    slot - 1, span.start - row_value_count : span.stop - row_value_count
                ]
            gradients[index] = convert_to_tensor(gradient, torch.float64, config.device)
        return convert_to_tensor(derivative, config.dtype, config.device), gradients

    def _run_products(
        self,
        partition: CircuitPartition,
        angles: Angles,
        directions: Directions,
        weights: np.ndarray | None,
        row_gradients: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivative and the shared gradients of outputs that hold products of columns."""
        component_count = 1 << len(directions.shared)
        derivative = np.empty((angles.row_count, partition.num_outputs))
        shared_gradients = np.zeros((len(row_gradients), len(angles.shared)))
        step = max(1, _MAX_BATCH_SIZE // (component_count * partition.num_columns))
        for start in range(0, angles.row_count, step):
            rows = slice(start, start + step)
            batch = angles.select_rows(rows), directions._replace(per_row=directions.per_row[:, rows].copy())
            columns = np.zeros((component_count, batch[0].row_count, partition.num_columns))
            self._run_kernels(*batch, columns, _NO_COMPONENTS, _NO_COMPONENTS)
            batch_weights = None if weights is None else weights[rows]
            derivative[rows], grad_columns = combine_columns(partition, columns, batch_weights)
            if grad_columns is not None:
                batch_gradients = np.zeros(row_gradients[:, rows].shape)
                shared_gradients += self._run_kernels(*batch, _NO_COMPONENTS, grad_columns, batch_gradients)
                row_gradients[:, rows] = batch_gradients
        return derivative, shared_gradients

    def _run_kernels(
        self,
        angles: Angles,
        directions: Directions,
        outputs: np.ndarray,
        grad_columns: np.ndarray,
        row_gradients: np.ndarray,
    ) -> np.ndarray:
        """Add to ``outputs`` and ``row_gradients``, as ``run_tangents`` does; return the shared gradients."""
        order = len(directions.shared)
        total = np.zeros((order + 1, len(angles.shared)))
        for method in self._methods:
            layout = method.select_layout(angles.row_count, order)
            tile_count = layout.count_tiles(angles.row_count)
            pass_count = 3**order * (_ADJOINT_COST_FACTOR if len(grad_columns) else 1)
            operation_count = pass_count * tile_count * layout.operation_count
            chunk_count = count_chunks(tile_count, operation_count)
            shared_gradients = np.zeros((order + 1, chunk_count, len(angles.shared)))
            results = outputs, grad_columns, row_gradients, shared_gradients
            launch_kernel(
                method.kernel,
                (method.program, angles, directions, layout.row_bits, *results),
                buffer_size=method.count_buffer_vectors(layout, len(directions.masks), order),
                chunk_count=chunk_count,
                operation_count=operation_count,
            )
            total += shared_gradients.sum(axis=1)
        return total


def _create_statevector_method(plans: Sequence[StatevectorPlan], outcome_map: OutcomeMap | None) -> _Method:
    program = build_statevector_program(plans, outcome_map)

    def create_layout(row_bits: int) -> SimdLayout:
        stride = max(count_component_stride(plan.num_qubits, row_bits) for plan in plans)
        operation_count = sum(count_statevector_operations(plan, row_bits) for plan in plans)
        # The state, the adjoint state and, at order 1 or more, room for the scratch component.
        return SimdLayout(row_bits, 5 * stride, 0, operation_count + 20 * len(program.rotations))

    return _Method(run_tangents, program, (create_layout(FLOAT64_LANE_BITS), create_layout(0)))


def _create_network_method(plans: Sequence[TensorNetworkPlan]) -> _Method:
    scratch_size = 2 * max(plan.value_count for plan in plans)
    layout = SimdLayout(FLOAT64_LANE_BITS, scratch_size, 0, sum(map(count_network_operations, plans)))
    return _Method(run_network_tangents, build_network_program(plans), (layout, layout))


def _convert_directions(
    angles: Angles,
    spans: Sequence[slice],
    directions: Sequence[Sequence[Tensor | None]],
    requires_grad: Sequence[bool],
) -> Directions:
    """Return the directions as arrays, given each group's span among the values of ``angles``."""
    row_value_count, order = angles.per_row.shape[1], len(directions)
    value_count = row_value_count + len(angles.shared)
    per_row, shared = np.zeros((order, *angles.per_row.shape)), np.zeros((order, value_count))
    masks, flags = np.zeros(value_count, np.int64), np.empty(value_count, bool)
    for group_index, span in enumerate(spans):
        mask = 0
        for k, direction in enumerate(directions):
            if (tensor := direction[group_index]) is not None:
                (per_row if tensor.ndim == 2 else shared)[k, ..., span] = convert_to_array(tensor)
                mask |= 1 << k
        masks[span], flags[span] = mask, any(requires_grad[group_index :: len(spans)])
    return Directions(per_row, shared[:, row_value_count:].copy(), masks, flags)
