"""Select the method for each measurement, and measure noiseless subcircuits on a statevector."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from qphn.execution.angles import Angles
from qphn.execution.memory import check_memory, make_width_error
from qphn.simulation.cpu.cost_model import CpuCostModel
from qphn.simulation.cpu.engine import ExactProbabilities
from qphn.simulation.cpu.pauli_engine import PauliTransferEngine
from qphn.simulation.cpu.rotations import count_workspace_vectors
from qphn.simulation.cpu.shifted_states import count_scratch_vectors, run_shifted_states
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS, FLOAT64_LANE_COUNT
from qphn.simulation.cpu.statevector_engine import AMPLITUDE_SIMD_MIN_QUBITS
from qphn.simulation.cpu.threads import count_chunks, launch_kernel
from qphn.simulation.parity_engine import CompositeEngine, OutcomeReduction, ParityEngine
from qphn.simulation.planning.measurements import ParityMeasurement
from qphn.simulation.planning.outcomes import build_outcome_map
from qphn.simulation.planning.partition import MeasuredSubcircuit, Subcircuit
from qphn.simulation.planning.program import KernelProgram, build_program
from qphn.simulation.planning.statevector import StatevectorPlan

# Below this width a statevector is too fast for planning a network to pay.
_NETWORK_MIN_QUBITS = 10
_NETWORK_MAX_PARITY_COUNT = 12
# Beyond this width three states exceed the caches, and plain shifts in stages are faster.
_SHIFTED_STATES_MAX_QUBITS = 19


def compile_measurements(measurements: Sequence[ParityMeasurement], *, sampled: bool) -> CompositeEngine:
    """Return the cheapest engine for each measurement.

    Raises:
        ValueError: If no method fits in memory.
    """
    return CompositeEngine([select_engine(measurement, sampled=sampled) for measurement in measurements])


def select_engine(measurement: ParityMeasurement, *, sampled: bool) -> ParityEngine:
    """Return a network for channels and for wide, shallow circuits, and otherwise a statevector."""
    subcircuit = measurement.subcircuit
    if subcircuit.noisy:
        if (engine := PauliTransferEngine.from_measurement(measurement, sampled=sampled)) is None:
            raise make_width_error(subcircuit.num_qubits, noisy=True, copies=8)
        return engine
    if subcircuit.num_qubits >= _NETWORK_MIN_QUBITS:
        limit = CpuCostModel().estimate_statevector_cost(_plan_statevector(subcircuit))
        engine = PauliTransferEngine.from_measurement(
            measurement, sampled=sampled, max_operation_count=limit, max_bit_count=_NETWORK_MAX_PARITY_COUNT
        )
        if engine is not None:
            return engine
    return StatevectorEngine(measurement, sampled=sampled)


class StatevectorEngine(ParityEngine):
    """Evaluates one measurement that has no channel. Readout error acts on the probabilities."""

    def __init__(self, measurement: ParityMeasurement, *, sampled: bool) -> None:
        check_memory(measurement.subcircuit.num_qubits, noisy=False, copies=8)
        self._reduction = OutcomeReduction(measurement, sampled=sampled)
        self._probabilities = ExactProbabilities(self._reduction.subcircuit)
        self.row_size, self.supports_vjp = self._probabilities.num_outputs, not sampled

    def run(self, angles: Angles) -> list[np.ndarray]:
        return [self._reduction(self._probabilities.run(angles))]

    def run_shifts(self, angles: Angles, angle_indices: np.ndarray) -> list[np.ndarray]:
        if self._reduction.subcircuit.num_qubits > _SHIFTED_STATES_MAX_QUBITS:
            return super().run_shifts(angles, angle_indices)
        counts = np.array([self._rotation_counts[index] for index in angle_indices.tolist()], dtype=int)
        if counts.max(initial=0) > 1:
            return super().run_shifts(angles, angle_indices)
        columns = np.full(len(angles.parameter_indices), -1)
        columns[angle_indices] = np.arange(len(angle_indices))
        probabilities = np.zeros((angles.row_count, 2, len(angle_indices), self.row_size))
        if counts.any():
            self._run_kernel(angles, columns, probabilities)
        if not counts.all():
            probabilities[:, :, counts == 0] = self._probabilities.run(angles)[:, None, None]
        return [self._reduction(probabilities.reshape(-1, self.row_size))]

    def add_gradients(
        self,
        angles: Angles,
        grad_results: Sequence[np.ndarray],
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        shared_gradients: np.ndarray,
    ) -> None:
        assert self._reduction.matrix is not None
        grad_probabilities = grad_results[0] @ self._reduction.matrix.T
        by_row, by_shared = self._probabilities.pullback(angles, grad_probabilities, requires_grad)
        row_gradients[:, : by_row.shape[1]] += by_row
        shared_gradients += by_shared

    @functools.cached_property
    def _plan(self) -> StatevectorPlan:
        return _plan_statevector(self._reduction.subcircuit)

    @functools.cached_property
    def _program(self) -> KernelProgram:
        return build_program([self._plan])

    @functools.cached_property
    def _rotation_counts(self) -> Counter[int]:
        return Counter(self._program.rotations["angle_index"].tolist())

    @functools.cached_property
    def _outcomes(self) -> np.ndarray:
        low, high = build_outcome_map(self._plan, self._reduction.subcircuit.measured)
        return (high[:, None] ^ low).ravel()

    def _run_kernel(self, angles: Angles, columns: np.ndarray, probabilities: np.ndarray) -> None:
        num_qubits, block_count = self._plan.num_qubits, len(self._plan.blocks)
        has_few_rows = angles.row_count < FLOAT64_LANE_COUNT // 2
        row_bits = 0 if has_few_rows or num_qubits >= AMPLITUDE_SIMD_MIN_QUBITS else FLOAT64_LANE_BITS
        vector_count = max(1, 1 << num_qubits << row_bits >> FLOAT64_LANE_BITS)
        tile_count = -(-angles.row_count >> row_bits)
        operation_count = tile_count * probabilities.shape[2] * 4 * (block_count + 4) * (vector_count + 4)
        launch_kernel(
            run_shifted_states,
            (self._program, angles, row_bits, self._outcomes, columns, probabilities),
            buffer_size=count_workspace_vectors(angles.per_row.shape[1] + len(angles.shared), block_count)
            + count_scratch_vectors(vector_count, self.row_size),
            chunk_count=count_chunks(tile_count, operation_count),
            operation_count=operation_count,
        )


def _plan_statevector(subcircuit: MeasuredSubcircuit) -> StatevectorPlan:
    return StatevectorPlan(Subcircuit(subcircuit.gates, subcircuit.num_qubits, []))
