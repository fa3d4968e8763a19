"""The statevector kernels: expectation values, and their gradient by the adjoint method.

A thread's buffer holds its ``KernelWorkspace``, the ``sums`` of the expectation module, the state and the
adjoint state. The tape holds the final states of each tile's subcircuits in order, or is empty.

With a ``ProbabilityProgram``, the outputs are outcome probabilities. With ``EncodedAngles``, each row has its
own initial state. Each combination of these types and of the buffer's dtype compiles separately.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.blocks import apply_block, invert_matrix
from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.expectation import (
    HADAMARD_SIZE,
    MAX_SPAN_LENGTH,
    apply_observable,
    compute_expectations,
)
from qphn.simulation.cpu.initial_state import (
    load_initial_amplitudes,
    prepare_zero_state,
    store_amplitude_gradients,
)
from qphn.simulation.cpu.jit import FALSE, TRUE, jit_inline, jit_kernel
from qphn.simulation.cpu.probabilities import accumulate_probabilities, apply_outcome_weights
from qphn.simulation.cpu.rotations import (
    KernelWorkspace,
    accumulate_block_gradient,
    create_workspace,
    find_first_differentiated,
    load_tile_matrices,
    reset_gradients,
    store_row_gradients,
    store_shared_gradients,
)
from qphn.simulation.cpu.simd import (
    define_optional_getter,
    get_lane_bits,
    view_complexes,
    view_reals,
)
from qphn.simulation.cpu.terminal_blocks import backpropagate_terminal_block, evaluate_terminal_block
from qphn.simulation.cpu.tiles import Tile
from qphn.simulation.planning.program import KernelProgram

get_outcome_map = define_optional_getter("outcome_map")
_get_amplitudes = define_optional_getter("amplitudes")
_get_amplitude_gradients = define_optional_getter("amplitude_gradients")


def count_state_vectors(num_qubits: int, row_bits: int, lane_bits: int) -> int:
    """Return the complex vectors that are allocated for a tile's state, padded with zeros if it is small."""
    return max(HADAMARD_SIZE, 1 << num_qubits << row_bits >> lane_bits)


_count_state_vectors = jit_inline(count_state_vectors)


@jit_kernel
def run_forward(
    control: np.ndarray,
    buffer: np.ndarray,
    program: KernelProgram,
    angles: Any,
    row_bits: int,
    tape: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add the terms' values to ``outputs``, and write the final states to ``tape`` unless it is empty."""
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles)
    sums = view_reals(buffer, workspace.vector_count)
    state_offset = workspace.vector_count + HADAMARD_SIZE + len(program.terms)
    tape_stride = _count_tape_vectors(program.subcircuits, row_bits, get_lane_bits(buffer))
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile, tape_offset = Tile(tile_index << row_bits, row_bits), tile_index * tape_stride
            load_tile_matrices(workspace, angles.per_row, tile)
            for k in range(len(program.subcircuits)):
                subcircuit = program.subcircuits[k]
                vector_count = _count_state_vectors(subcircuit.num_qubits, row_bits, get_lane_bits(buffer))
                state = (
                    view_complexes(tape, tape_offset) if len(tape) else view_complexes(buffer, state_offset)
                )
                tape_offset += 2 * vector_count
                _prepare_state(state, vector_count, _get_amplitudes(angles), tile)
                for block_index in range(subcircuit.block_start, subcircuit.block_stop):
                    if control[CANCEL_FLAG]:
                        return
                    block = program.blocks[block_index]
                    if block.term_start == block.term_stop:
                        apply_forward_block(state, workspace.matrices, block_index, block, row_bits)
                    else:
                        a, b = workspace.matrices[2 * block_index], workspace.matrices[2 * block_index + 1]
                        evaluate_terminal_block(state, a, b, block, program.terms, outputs, tile)
                for first in range(0, vector_count, MAX_SPAN_LENGTH):
                    span, terms = (first, min(vector_count, first + MAX_SPAN_LENGTH)), program.terms
                    if subcircuit.term_start < subcircuit.term_stop:
                        compute_expectations(state, state, span, terms, subcircuit, sums, outputs, tile)
                    accumulate_probabilities(state, state, span, get_outcome_map(program), outputs, tile)


@jit_kernel
def run_adjoint(
    control: np.ndarray,
    buffer: np.ndarray,
    program: KernelProgram,
    angles: Any,
    row_bits: int,
    tape: np.ndarray,
    grad_outputs: np.ndarray,
    requires_grad: np.ndarray,
    row_gradients: np.ndarray,
    shared_gradients: np.ndarray,
) -> None:
    """Add the gradient of ``(grad_outputs * outputs).sum()`` to the arrays of gradients.

    ``shared_gradients`` has one row for each chunk. The final states are consumed from ``tape``, or
    recomputed if it is empty.
    """
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles)
    sums, terms = view_reals(buffer, workspace.vector_count), program.terms
    amplitude_gradients = _get_amplitude_gradients(angles)
    state_offset = workspace.vector_count + HADAMARD_SIZE + len(terms)
    tape_stride = _count_tape_vectors(program.subcircuits, row_bits, get_lane_bits(buffer))
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        reset_gradients(workspace, len(requires_grad))
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile, tape_offset = Tile(tile_index << row_bits, row_bits), tile_index * tape_stride
            load_tile_matrices(workspace, angles.per_row, tile)
            for k in range(len(program.subcircuits)):
                subcircuit = program.subcircuits[k]
                vector_count = _count_state_vectors(subcircuit.num_qubits, row_bits, get_lane_bits(buffer))
                state = (
                    view_complexes(tape, tape_offset) if len(tape) else view_complexes(buffer, state_offset)
                )
                adjoint = view_complexes(buffer, state_offset + 2 * vector_count)
                tape_offset += 2 * vector_count
                if not len(tape):
                    _prepare_state(state, vector_count, _get_amplitudes(angles), tile)
                    evolve_state(control, state, workspace, subcircuit, row_bits)
                span = 0, vector_count
                apply_observable(state, adjoint, span, terms, subcircuit, sums, grad_outputs, tile)
                apply_outcome_weights(state, adjoint, span, get_outcome_map(program), grad_outputs, tile)
                first_rotation = 0
                if not _has_columns(amplitude_gradients):
                    first_rotation = _find_first_rotation(workspace, subcircuit, requires_grad)
                for block_index in range(subcircuit.block_stop - 1, subcircuit.block_start - 1, -1):
                    block = program.blocks[block_index]
                    if block.rotation_stop <= first_rotation or control[CANCEL_FLAG]:
                        break
                    a, b = workspace.matrices[2 * block_index], workspace.matrices[2 * block_index + 1]
                    if block.term_start == block.term_stop:
                        a, b = invert_matrix(a, b)
                        x, y, z = apply_block(state, adjoint, a, b, block, row_bits, TRUE)
                    else:
                        x, y, z = backpropagate_terminal_block(
                            state, adjoint, a, b, block, terms, grad_outputs, tile
                        )
                    accumulate_block_gradient(workspace, requires_grad, block_index, x, y, z)
                _store_initial_gradients(adjoint, amplitude_gradients, tile)
                if control[CANCEL_FLAG]:
                    return
            store_row_gradients(workspace, row_gradients, tile)
        store_shared_gradients(workspace, angles.per_row.shape[1], shared_gradients, chunk)


@jit_inline
def _count_tape_vectors(subcircuits: np.ndarray, row_bits: int, lane_bits: int) -> int:
    vector_count = 0
    for k in range(len(subcircuits)):
        vector_count += 2 * _count_state_vectors(subcircuits[k].num_qubits, row_bits, lane_bits)
    return vector_count


@jit_inline
def _prepare_state(state: Any, vector_count: int, amplitudes: np.ndarray | None, tile: Tile) -> None:
    prepare_zero_state(state, vector_count, tile.row_bits)
    if amplitudes is not None:
        load_initial_amplitudes(state, amplitudes, tile)


@jit_inline
def _has_columns(array: np.ndarray | None) -> bool:
    return False if array is None else array.shape[1] > 0


@jit_inline
def _store_initial_gradients(adjoint: Any, amplitude_gradients: np.ndarray | None, tile: Tile) -> None:
    if amplitude_gradients is not None:
        store_amplitude_gradients(adjoint, amplitude_gradients, tile)


@jit_inline
def apply_forward_block(state: Any, matrices: Any, block_index: int, block: Any, row_bits: int) -> None:
    """Apply the matrix of block ``block_index`` to ``state``."""
    apply_block(
        state, state, matrices[2 * block_index], matrices[2 * block_index + 1], block, row_bits, FALSE
    )


@jit_inline
def evolve_state(
    control: np.ndarray, state: Any, workspace: KernelWorkspace, subcircuit: Any, row_bits: int
) -> None:
    """Apply the subcircuit's blocks to ``state``, except for the terminal ones."""
    for block_index in range(subcircuit.block_start, subcircuit.block_stop):
        block = workspace.blocks[block_index]
        if block.term_start == block.term_stop and not control[CANCEL_FLAG]:
            apply_forward_block(state, workspace.matrices, block_index, block, row_bits)


@jit_inline
def _find_first_rotation(workspace: KernelWorkspace, subcircuit: Any, requires_grad: np.ndarray) -> int:
    """Return the subcircuit's first rotation that requires a gradient, where the reverse pass can stop."""
    if subcircuit.block_start == subcircuit.block_stop:
        return 0
    start = workspace.blocks[subcircuit.block_start].rotation_start
    stop = workspace.blocks[subcircuit.block_stop - 1].rotation_stop
    return find_first_differentiated(workspace, requires_grad, start, stop)
