"""The engine that contracts a noisy subcircuit in the Pauli basis."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from qphn.execution.angles import Angles
from qphn.execution.memory import check_outcome_memory, get_memory_limit, make_width_error
from qphn.simulation.cpu.pauli_transfer import Sweeps, count_buffer_vectors, run_pauli_transfer
from qphn.simulation.cpu.simd import FLOAT64_LANE_COUNT, VECTOR_BYTES
from qphn.simulation.cpu.threads import count_chunks, launch_kernel
from qphn.simulation.outcomes import compile_bit_matrices
from qphn.simulation.parity_engine import ParityEngine
from qphn.simulation.planning.contraction import Contraction, ContractionLimits, find_contraction
from qphn.simulation.planning.measurements import ParityMeasurement
from qphn.simulation.planning.partition import MeasuredSubcircuit
from qphn.simulation.planning.pauli_network import PauliNetwork, Rotation
from qphn.simulation.planning.pauli_transfer import (
    FORWARD_BUFFER_COUNT,
    SWEEP_BUFFER_COUNT,
    PauliTransferPlan,
    PauliTransferProgram,
)
from qphn.simulation.planning.registers import ParityRegister, Register, SumRegister

_MAX_SUM_COUNT = 1 << 12
_MAX_TAPE_BYTES = 1 << 30
_REVERSE_COST_FACTOR = 2  # a reverse step, in forward steps
_NO_ROWS = np.empty((0, 0))
_PARITY_TO_PROBABILITY = np.array([[0.5, 0.5], [0.5, -0.5]])


class PauliTransferEngine(ParityEngine):
    """Contracts the network of one measurement. Create it with ``from_measurement``.

    With ``transform_means``, the outputs are the means of every sum of the independent parities, and the
    result is their Walsh-Hadamard transform: the joint distribution.
    """

    def __init__(self, network: PauliNetwork, contraction: Contraction, *, transform_means: bool) -> None:
        self._plan, register = PauliTransferPlan(network, contraction), contraction.register
        self._forward_program = self._plan.build_forward_program()
        self._operation_count, self._output_count = contraction.operation_count, len(register.output_slices)
        self.row_size, self._transform = 3 * self._output_count, None
        if transform_means:
            bits = range(self._output_count.bit_length())
            self._transform = compile_bit_matrices(dict.fromkeys(bits, _PARITY_TO_PROBABILITY))
        if isinstance(register, SumRegister):
            self.outcome_values = {0: register.values}
        self._spare_size = (
            get_memory_limit() // VECTOR_BYTES - (SWEEP_BUFFER_COUNT - 1) * contraction.max_size
        )
        self.supports_vjp = self._spare_size >= contraction.max_size
        rotations = (f for factors in network.blocks.values() for f in factors if isinstance(f, Rotation))
        self._rotation_counts = Counter(rotation.angle_index for rotation in rotations)

    @classmethod
    def from_measurement(
        cls,
        measurement: ParityMeasurement,
        *,
        sampled: bool,
        max_operation_count: float = math.inf,
        max_bit_count: float = math.inf,
    ) -> Self | None:
        """Return the engine, or ``None`` if it exceeds the memory limit or ``max_operation_count``.

        For sampling, it enumerates the outcomes of at most ``max_bit_count`` independent parities.
        """
        max_size = get_memory_limit() // (FORWARD_BUFFER_COUNT * VECTOR_BYTES)
        for register, max_slice_count in _iterate_registers(measurement, max_bit_count, sampled=sampled):
            network = PauliNetwork(measurement.subcircuit, register, measurement.confusion_matrices)
            limits = ContractionLimits(max_size, max_slice_count, max_operation_count)
            if (contraction := find_contraction(network, limits)) is not None:
                return cls(
                    network, contraction, transform_means=sampled and isinstance(register, ParityRegister)
                )
        return None

    def run(self, angles: Angles) -> list[np.ndarray]:
        means = np.zeros((angles.row_count, self._output_count))
        self._run_kernel(self._forward_program, angles, means, None)
        return [self._convert_means(means)]

    def run_shifts(self, angles: Angles, angle_indices: np.ndarray) -> list[np.ndarray]:
        counts = np.array([self._rotation_counts[index] for index in angle_indices.tolist()], dtype=int)
        row_count, shift_count = angles.row_count, 2 * len(angle_indices)
        if (
            not self.supports_vjp
            or counts.max(initial=0) > 1
            or not self._is_sweep_cheaper(row_count, shift_count)
        ):
            return super().run_shifts(angles, angle_indices)
        columns = np.full(len(angles.parameter_indices), -1)
        columns[angle_indices] = np.arange(len(angle_indices))
        shape = row_count, len(angle_indices), self._output_count
        means = np.zeros((row_count, self._output_count))
        derivatives, midpoints = np.zeros((2, row_count, shape[1] * shape[2]))
        sweeps = Sweeps(self._output_count, _NO_ROWS, columns, derivatives, midpoints)
        self._run_kernel(self._sweep_program, angles, means, sweeps)
        midpoints.reshape(shape)[:, counts == 0] = means[:, None]
        shifted = np.concatenate([midpoints + derivatives, midpoints - derivatives], axis=1)
        return [self._convert_means(shifted.reshape(-1, self._output_count))]

    def add_gradients(
        self,
        angles: Angles,
        grad_results: Sequence[np.ndarray],
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        shared_gradients: np.ndarray,
    ) -> None:
        (grad_means,) = grad_results
        if self._transform is not None:  # the transform is symmetric
            grad_means = self._transform(grad_means)[:, 1:]
        indices = np.fromiter(self._rotation_counts, dtype=int)
        indices = indices[requires_grad[angles.parameter_indices[indices]]]
        value_indices, inverse = np.unique(angles.parameter_indices[indices], return_inverse=True)
        columns = np.full(len(angles.parameter_indices), -1)
        columns[indices] = inverse
        derivatives = np.zeros((angles.row_count, len(value_indices)))
        sweeps = Sweeps(1, np.ascontiguousarray(grad_means), columns, derivatives, _NO_ROWS)
        self._run_kernel(self._sweep_program, angles, _NO_ROWS, sweeps)
        row_value_count = angles.per_row.shape[1]
        split = np.searchsorted(value_indices, row_value_count)
        row_gradients[:, value_indices[:split]] += derivatives[:, :split]
        shared_gradients[value_indices[split:] - row_value_count] += derivatives[:, split:].sum(axis=0)

    @functools.cached_property
    def _sweep_program(self) -> PauliTransferProgram:
        return self._plan.build_sweep_program(min(self._spare_size, _MAX_TAPE_BYTES // VECTOR_BYTES))

    def _count_passes(self, program: PauliTransferProgram, sweep_count: int) -> float:
        """Return the cost of ``program`` for one tile, in forward passes."""
        forward_count = len(program.steps) / len(self._forward_program.steps) - 1
        repeat_count = 1 if program.sweep_start else sweep_count
        return max(1, forward_count) * repeat_count + _REVERSE_COST_FACTOR * sweep_count

    def _is_sweep_cheaper(self, row_count: int, shift_count: int) -> bool:
        pass_count = self._count_passes(self._sweep_program, self._output_count)
        return _count_tiles(row_count) * pass_count < _count_tiles(row_count * shift_count)

    def _convert_means(self, means: np.ndarray) -> np.ndarray:
        if self._transform is None:
            return means
        padded = np.empty((len(means), 1 + self._output_count))
        padded[:, 0], padded[:, 1:] = 1, means
        return self._transform(padded)

    def _run_kernel(
        self, program: PauliTransferProgram, angles: Angles, means: np.ndarray, sweeps: Sweeps | None
    ) -> None:
        tile_count = _count_tiles(angles.row_count)
        operation_count = int(
            tile_count
            * self._operation_count
            * (self._count_passes(program, sweeps.sweep_count) if sweeps else 1)
        )
        launch_kernel(
            run_pauli_transfer,
            (program, angles, means, sweeps),
            buffer_size=count_buffer_vectors(program, angles.per_row.shape[1] + len(angles.shared)),
            chunk_count=count_chunks(tile_count, operation_count),
            operation_count=operation_count,
        )


class NoisyProbabilities:
    """The outcome probabilities of a noisy subcircuit.

    Attributes:
        engine: The engine, whose only result is the probabilities. It differentiates them too.
    """

    def __init__(self, subcircuit: MeasuredSubcircuit) -> None:
        measurement = ParityMeasurement(subcircuit, np.eye(len(subcircuit.measured), dtype=bool), {})
        if (engine := PauliTransferEngine.from_measurement(measurement, sampled=True)) is None:
            raise make_width_error(subcircuit.num_qubits, noisy=True, copies=8)
        self.engine = engine

    def __call__(self, angles: Angles) -> np.ndarray:
        """Return the probabilities, with shape ``(row_count, outcome_count)``."""
        return self.engine.run(angles)[0]


def _iterate_registers(
    measurement: ParityMeasurement, max_bit_count: float, *, sampled: bool
) -> Iterator[tuple[Register, float]]:
    """Yield the registers that give the measurement's result, best first, each with its most slices."""
    if not sampled:
        yield ParityRegister.from_parities(measurement.parities), math.inf
        return
    bit_count = len(measurement.basis)
    if measurement.weights is not None and bit_count > 2:
        yield (
            SumRegister.from_terms(measurement.parities, measurement.weights),
            min(1 << bit_count - 1, _MAX_SUM_COUNT),
        )
    if bit_count <= max_bit_count:
        check_outcome_memory(bit_count, copies=128 + measurement.parities.shape[1] // 8)
        parities = np.zeros_like(measurement.parities[:1])
        for parity in measurement.basis:
            parities = np.concatenate([parities, parities ^ parity])
        yield ParityRegister.from_parities(parities[1:]), math.inf


def _count_tiles(row_count: int) -> int:
    return -(-row_count // FLOAT64_LANE_COUNT)
