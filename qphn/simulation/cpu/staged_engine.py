"""Run wide statevector plans stage by stage, with the threads sharing each row's tiles."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from qphn.execution.angles import Angles
from qphn.execution.memory import get_memory_limit
from qphn.simulation.cpu.expectation import HADAMARD_SIZE
from qphn.simulation.cpu.rotations import count_workspace_vectors
from qphn.simulation.cpu.runner import EncodedAngles, Runner
from qphn.simulation.cpu.stages import (
    STAGE_BLOCK_DTYPE,
    StageProgram,
    compute_angle_gradients,
    compute_block_matrices,
    measure_states,
    run_adjoint_stage,
    run_forward_stage,
    seed_adjoints,
)
from qphn.simulation.cpu.threads import FLOAT64, LANE_BITS, allocate_states, launch_kernel
from qphn.simulation.planning.outcomes import OutcomeMap, ProbabilityProgram
from qphn.simulation.planning.program import KernelProgram, build_program
from qphn.simulation.planning.stages import Stage, enumerate_span, schedule_stages
from qphn.simulation.planning.statevector import StatevectorPlan

# A tile has 2¹⁰ complex vectors, so that it and its adjoint fit in a core's level-2 cache. It is
# copied in runs of two vectors.
_TILE_VECTOR_BITS, _CONTIGUOUS_VECTOR_BITS = 10, 1
# The states of the rows that pass through the stages together, unless one row takes more.
_BATCH_BYTES = 1 << 23
_MIN_CHUNK_COUNT = 32
# Recomputing a wide state is slower than reading it from any memory, so only memory limits the tape.
_MAX_TAPE_BYTES = 1 << 28
_MAX_TAPE_MEMORY_FRACTION = 1 / 32


class StagedRunner(Runner):
    """Simulates wide plans one after another, in batches of rows.

    Args:
        plans: The plans.
        dtype: The dtype of the states.
        outcome_map: If given, the outputs are the outcome probabilities of the only plan.
    """

    def __init__(
        self, plans: Sequence[StatevectorPlan], dtype: np.dtype, outcome_map: OutcomeMap | None = None
    ) -> None:
        self._dtype = dtype
        self._circuits = [_StagedCircuit(plan, dtype, outcome_map) for plan in plans]

    def run_forward(
        self, angles: Angles | EncodedAngles, outputs: np.ndarray, record_tape: bool = False
    ) -> np.ndarray | None:
        amplitude_count = len(outputs) * sum(circuit.amplitude_count for circuit in self._circuits)
        tape_bytes, tape = 2 * amplitude_count * self._dtype.itemsize, None
        if record_tape and _is_tape_affordable(tape_bytes):
            tape = allocate_states(1, amplitude_count, self._dtype)[0]
        for circuit, rows, states in self._iterate_batches(len(outputs), tape):
            batch = _select_rows(angles, rows)
            matrices = circuit.compute_matrices(batch)
            circuit.evolve_states(batch, matrices, states, outputs[rows])
            circuit.measure_states(states, outputs[rows])
        return tape

    def run_adjoint(
        self,
        angles: Angles | EncodedAngles,
        grad_outputs: np.ndarray,
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        tape: np.ndarray | None,
    ) -> np.ndarray:
        shared_gradients = np.zeros((1, len(angles.shared)))
        for circuit, rows, states in self._iterate_batches(len(grad_outputs), tape):
            batch = _select_rows(angles, rows)
            matrices = circuit.compute_matrices(batch)
            if tape is None:
                circuit.evolve_states(batch, matrices, states, np.zeros(grad_outputs[rows].shape))
            generator_sums = circuit.run_reverse_pass(
                batch, matrices, states, grad_outputs[rows], requires_grad
            )
            arguments = generator_sums, requires_grad, row_gradients[rows], shared_gradients
            circuit.launch_angle_kernel(compute_angle_gradients, batch, *arguments)
        return shared_gradients[0]

    def _iterate_batches(
        self, row_count: int, tape: np.ndarray | None
    ) -> Iterator[tuple[_StagedCircuit, slice, np.ndarray]]:
        """Yield each circuit with each batch of rows, and the memory for their states."""
        for circuit in self._circuits:
            state_size = 2 * circuit.amplitude_count
            batch_size = max(1, min(row_count, _BATCH_BYTES // (state_size * self._dtype.itemsize)))
            if tape is None:
                states = allocate_states(
                    min(row_count, batch_size), circuit.amplitude_count, self._dtype, "states"
                )
            else:
                states = tape[: row_count * state_size].reshape(-1, state_size)
                tape = tape[row_count * state_size :]
            for start in range(0, row_count, batch_size):
                rows = slice(start, start + batch_size)
                yield circuit, rows, states[: row_count - start] if tape is None else states[rows]


class _StagedCircuit:
    """The stages of one plan, and the kernel calls that run them on a batch of rows."""

    def __init__(self, plan: StatevectorPlan, dtype: np.dtype, outcome_map: OutcomeMap | None) -> None:
        self.amplitude_count, self._dtype, self._lane_bits = 1 << plan.num_qubits, dtype, LANE_BITS[dtype]
        self._program = program = build_program([plan])
        self._final_program: KernelProgram | ProbabilityProgram | None = program if plan.terms else None
        if outcome_map is not None:
            self._final_program = ProbabilityProgram(*program, outcome_map)
        self._final_cost = (self.amplitude_count >> self._lane_bits) * (16 + 2 * len(plan.terms))
        stages = schedule_stages(
            [(block.x_mask, block.z_mask) for block in plan.blocks],
            plan.num_qubits,
            tile_bits=self._lane_bits + _TILE_VECTOR_BITS,
            contiguous_bits=self._lane_bits + _CONTIGUOUS_VECTOR_BITS,
            initial_bits=plan.encoded_qubit_count,
            splits_on_growth=True,
        )
        self._stages = [
            self._build_stage_program(stage, starts_at_zero=k == 0 and not plan.encoded_qubit_count)
            for k, stage in enumerate(stages)
        ]

    def compute_matrices(self, angles: Angles | EncodedAngles) -> np.ndarray:
        """Return the blocks' matrices, with shape ``(row_count, 4 * block_count)``."""
        matrices = np.zeros((len(angles.per_row), 4 * len(self._program.blocks)))
        self.launch_angle_kernel(compute_block_matrices, angles, matrices, dtype=self._dtype)
        return matrices

    def evolve_states(
        self, angles: Angles | EncodedAngles, matrices: np.ndarray, states: np.ndarray, outputs: np.ndarray
    ) -> None:
        """Write the final states, and add the terms of the terminal blocks to ``outputs``."""
        initialized_count = self._write_initial_states(angles, states)
        column_count = outputs.shape[1] if len(self._program.terms) else 0
        chunk_count = len(states) * self._count_chunks_per_row(len(states))
        partial_outputs = np.zeros((chunk_count, column_count))
        for stage in self._stages:
            arguments = stage, matrices, states, initialized_count, partial_outputs
            self._launch_stage(run_forward_stage, arguments, stage, len(states), cost_factor=1)
            if stage.updates_state:
                initialized_count = self._count_stage_vectors(stage) << self._lane_bits
        states[:, 2 * initialized_count :] = 0
        outputs[:, :column_count] += _sum_chunks(partial_outputs, len(states))

    def measure_states(self, states: np.ndarray, outputs: np.ndarray) -> None:
        """Add the terms that belong to no terminal block, or the probabilities, to ``outputs``."""
        if self._final_program is None:
            return
        # Each chunk needs its own row of outputs, so a row of a large distribution is not divided.
        chunks_per_row = self._count_chunks_per_row(len(states))
        is_divided = chunks_per_row * outputs.shape[1] <= self.amplitude_count // 4
        partial_outputs = (
            np.zeros((len(states) * chunks_per_row, outputs.shape[1])) if is_divided else outputs
        )
        arguments = self._final_program, states, partial_outputs
        self._launch_final_kernel(measure_states, arguments, len(states), len(partial_outputs))
        if is_divided:
            outputs += _sum_chunks(partial_outputs, len(states))

    def run_reverse_pass(
        self,
        angles: Angles | EncodedAngles,
        matrices: np.ndarray,
        states: np.ndarray,
        grad_outputs: np.ndarray,
        requires_grad: np.ndarray,
    ) -> np.ndarray:
        """Consume ``states``, and return the generator sums, with shape ``(row_count, 3 * block_count)``."""
        row_count, chunks_per_row = len(states), self._count_chunks_per_row(len(states))
        adjoints = allocate_states(row_count, self.amplitude_count, self._dtype, "adjoints")
        initialized_count = 0
        amplitude_gradients = (
            angles.amplitude_gradients if isinstance(angles, EncodedAngles) else states[:, :0]
        )
        if self._final_program is not None:
            arguments = self._final_program, states, adjoints, chunks_per_row, grad_outputs
            self._launch_final_kernel(seed_adjoints, arguments, row_count, row_count * chunks_per_row)
            initialized_count = self.amplitude_count
        first_stage = 0 if amplitude_gradients.size else self._find_first_stage(angles, requires_grad)
        sums = np.zeros((row_count * chunks_per_row, 3 * len(self._program.blocks)))
        for stage in reversed(self._stages[first_stage:]):
            stage_arguments = stage, matrices, states, adjoints, initialized_count, grad_outputs, sums
            self._launch_stage(run_adjoint_stage, stage_arguments, stage, row_count, cost_factor=3)
            initialized_count = self.amplitude_count  # earlier stages cover no more of the state
        if amplitude_gradients.size and initialized_count:
            real_parts = self._view_real_parts(adjoints, amplitude_gradients.shape[1])
            np.multiply(real_parts, 2, out=amplitude_gradients.reshape(real_parts.shape))
        return _sum_chunks(sums, row_count)

    def launch_angle_kernel(
        self,
        kernel: Callable[..., None],
        angles: Angles | EncodedAngles,
        *arguments: np.ndarray,
        dtype: np.dtype = FLOAT64,
    ) -> None:
        """Run a kernel that converts between angles and blocks, on the calling thread."""
        value_count = angles.per_row.shape[1] + len(angles.shared)
        launch_kernel(
            kernel,
            (self._program, Angles(*angles[:3]), *arguments),
            buffer_size=count_workspace_vectors(value_count, len(self._program.blocks)),
            chunk_count=1,
            operation_count=0,
            dtype=dtype,
        )

    def _build_stage_program(self, stage: Stage, starts_at_zero: bool) -> StageProgram:
        source = self._program.blocks[stage.block_indices]
        blocks = np.zeros(len(source), STAGE_BLOCK_DTYPE)
        for field in ("axis", "term_start", "term_stop"):
            blocks[field] = source[field]
        blocks["x_mask"], blocks["z_mask"] = stage.local_x_masks, stage.local_z_masks
        blocks["block_index"], blocks["global_z_mask"] = stage.block_indices, source["z_mask"]
        blocks["num_qubits"] = len(stage.tile_basis)
        if starts_at_zero:  # the state grows within the tile
            used_bits = (
                max(x, z).bit_length() for x, z in zip(stage.local_x_masks, stage.local_z_masks, strict=True)
            )
            blocks["num_qubits"] = list(itertools.accumulate(used_bits, max))
        return StageProgram(
            blocks,
            self._program.terms,
            enumerate_span(stage.tile_basis[self._lane_bits :]),
            np.array(stage.coset_basis, dtype=np.int64),
            bool((source["term_start"] == source["term_stop"]).any()),
        )

    def _write_initial_states(self, angles: Angles | EncodedAngles, states: np.ndarray) -> int:
        """Write the vectors of ``states`` that are not zero, and return the number of their amplitudes."""
        amplitudes = angles.amplitudes if isinstance(angles, EncodedAngles) else np.ones((len(states), 1))
        initialized_count = max(amplitudes.shape[1], 1 << self._lane_bits)
        states[:, : 2 * initialized_count] = 0
        real_parts = self._view_real_parts(states, amplitudes.shape[1])
        real_parts[:] = amplitudes.reshape(real_parts.shape)
        return initialized_count

    def _view_real_parts(self, states: np.ndarray, amplitude_count: int) -> np.ndarray:
        """Return the real parts of the first ``amplitude_count`` amplitudes, as (row, vector, lane)."""
        vectors = states.reshape(len(states), -1, 2, 1 << self._lane_bits)
        return vectors[:, : max(1, amplitude_count >> self._lane_bits), 0, :amplitude_count]

    def _find_first_stage(self, angles: Angles | EncodedAngles, requires_grad: np.ndarray) -> int:
        """Return the index of the first stage with an angle that requires a gradient, or the stage count."""
        if not self._stages:
            return 0
        angle_flags = np.append(requires_grad[angles.parameter_indices], False)  # index -1 is a fixed angle
        rotation_flags = angle_flags[self._program.rotations["angle_index"]]
        block_flags = np.logical_or.reduceat(rotation_flags, self._program.blocks["rotation_start"])
        stage_flags = (block_flags[stage.blocks["block_index"]].any() for stage in self._stages)
        return next((k for k, flag in enumerate(stage_flags) if flag), len(self._stages))

    def _count_chunks_per_row(self, row_count: int) -> int:
        """Return a power of two that leaves each chunk at least ``HADAMARD_SIZE`` vectors of the state."""
        chunk_count = max(1, _MIN_CHUNK_COUNT >> row_count.bit_length() - 1)
        return min(chunk_count, (self.amplitude_count >> self._lane_bits) // HADAMARD_SIZE)

    def _count_stage_vectors(self, stage: StageProgram) -> int:
        return len(stage.offsets) << len(stage.coset_basis)

    def _launch_stage(
        self,
        kernel: Callable[..., None],
        arguments: tuple[object, ...],
        stage: StageProgram,
        row_count: int,
        cost_factor: int,
    ) -> None:
        operations_per_vector = 8 * (len(stage.blocks) + 2) * cost_factor  # the copies cost about two blocks
        launch_kernel(
            kernel,
            arguments,
            buffer_size=4 * len(stage.offsets),
            chunk_count=row_count * self._count_chunks_per_row(row_count),
            operation_count=row_count * self._count_stage_vectors(stage) * operations_per_vector,
            dtype=self._dtype,
        )

    def _launch_final_kernel(
        self, kernel: Callable[..., None], arguments: tuple[object, ...], row_count: int, chunk_count: int
    ) -> None:
        launch_kernel(
            kernel,
            arguments,
            buffer_size=HADAMARD_SIZE + len(self._program.terms),
            chunk_count=chunk_count,
            operation_count=row_count * self._final_cost,
            dtype=self._dtype,
        )


def _is_tape_affordable(tape_bytes: int) -> bool:
    if tape_bytes > _MAX_TAPE_BYTES:
        return False
    return tape_bytes <= _BATCH_BYTES or tape_bytes <= _MAX_TAPE_MEMORY_FRACTION * get_memory_limit()


def _select_rows(angles: Angles | EncodedAngles, rows: slice) -> Angles | EncodedAngles:
    if isinstance(angles, Angles):
        return angles.select_rows(rows)
    return angles._replace(
        per_row=angles.per_row[rows],
        amplitudes=angles.amplitudes[rows],
        amplitude_gradients=angles.amplitude_gradients[rows],
    )


def _sum_chunks(partial_sums: np.ndarray, row_count: int) -> np.ndarray:
    """Sum the consecutive rows of ``partial_sums`` that belong to each row's chunks."""
    return partial_sums.reshape(row_count, len(partial_sums) // row_count, partial_sums.shape[1]).sum(axis=1)
