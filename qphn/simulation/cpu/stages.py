"""The kernels for wide statevectors, which run one stage of ``planning.stages`` in each call.

Amplitudes are the lanes. A thread copies a tile from ``states`` to its buffer, which stays in its cache,
applies the stage's blocks there, and copies it back. Each row's tiles are divided among several chunks. A
chunk adds to its own row of the outputs, so the order of summation does not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.blocks import (
    apply_block,
    invert_matrix,
    load_amplitudes,
    store_amplitudes,
)
from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.expectation import MAX_SPAN_LENGTH, apply_observable, compute_expectations
from qphn.simulation.cpu.jit import FALSE, TRUE, jit_inline, jit_internal, jit_kernel
from qphn.simulation.cpu.probabilities import accumulate_probabilities, apply_outcome_weights
from qphn.simulation.cpu.rotations import (
    accumulate_block_gradient,
    create_workspace,
    load_tile_matrices,
    reset_gradients,
    store_row_gradients,
    store_shared_gradients,
)
from qphn.simulation.cpu.simd import (
    broadcast_like,
    compute_parity,
    get_lane_bits,
    make_complex,
    view_complexes,
    view_reals,
)
from qphn.simulation.cpu.statevector import get_outcome_map
from qphn.simulation.cpu.terminal_blocks import backpropagate_terminal_block, evaluate_terminal_block
from qphn.simulation.cpu.tiles import Tile, gather_column, make_row_tile, scatter_column
from qphn.simulation.planning.program import KernelProgram, make_record_dtype

# A block with its masks in a tile's coordinates, its index in the program, and its original `z_mask`.
STAGE_BLOCK_DTYPE = make_record_dtype(
    "axis x_mask z_mask num_qubits term_start term_stop block_index global_z_mask"
)


class StageProgram(NamedTuple):
    """The tables of one stage.

    Attributes:
        blocks: Records of ``STAGE_BLOCK_DTYPE``.
        terms: The program's terms.
        offsets: The element index of each vector of the first tile.
        coset_basis: As in ``Stage``.
        updates_state: Whether any block is not terminal.
    """

    blocks: np.ndarray
    terms: np.ndarray
    offsets: np.ndarray
    coset_basis: np.ndarray
    updates_state: bool


@jit_kernel
def compute_block_matrices(
    control: np.ndarray, buffer: np.ndarray, program: KernelProgram, angles: Any, matrices: np.ndarray
) -> None:
    """Add Re a, Im a, Re b and Im b of block k to the columns of ``matrices`` from 4k."""
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles)
    row_bits = get_lane_bits(buffer)
    for tile_index in get_tile_range(control, claim_chunk(control), len(matrices), row_bits):
        tile = Tile(tile_index << row_bits, row_bits)
        load_tile_matrices(workspace, angles.per_row, tile)
        for k in range(2 * len(program.blocks)):
            scatter_column(matrices, tile, 2 * k, workspace.matrices[k].re)
            scatter_column(matrices, tile, 2 * k + 1, workspace.matrices[k].im)


@jit_kernel
def compute_angle_gradients(
    control: np.ndarray,
    buffer: np.ndarray,
    program: KernelProgram,
    angles: Any,
    generator_sums: np.ndarray,
    requires_grad: np.ndarray,
    row_gradients: np.ndarray,
    shared_gradients: np.ndarray,
) -> None:
    """Add to the gradients, given block k's sums in the columns of ``generator_sums`` from 3k."""
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles)
    row_bits, zero, chunk = get_lane_bits(buffer), broadcast_like(buffer, 0.0), claim_chunk(control)
    reset_gradients(workspace, len(requires_grad))
    for tile_index in get_tile_range(control, chunk, len(generator_sums), row_bits):
        tile = Tile(tile_index << row_bits, row_bits)
        load_tile_matrices(workspace, angles.per_row, tile)
        for k in range(len(program.blocks)):
            x = gather_column(zero, generator_sums, tile, 3 * k)
            y = gather_column(zero, generator_sums, tile, 3 * k + 1)
            z = gather_column(zero, generator_sums, tile, 3 * k + 2)
            accumulate_block_gradient(workspace, requires_grad, k, x, y, z)
        store_row_gradients(workspace, row_gradients, tile)
    store_shared_gradients(workspace, angles.per_row.shape[1], shared_gradients, chunk)


@jit_kernel
def run_forward_stage(
    control: np.ndarray,
    buffer: np.ndarray,
    stage: StageProgram,
    matrices: np.ndarray,
    states: np.ndarray,
    initialized_count: int,
    outputs: np.ndarray,
) -> None:
    """Apply a stage to ``states``, and add the terms of its terminal blocks to ``outputs[chunk]``.

    The amplitudes of a row from ``initialized_count`` are uninitialised, and stand for zeros.
    """
    local_state = view_complexes(buffer, 0)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        row, start, stop = _split_row(chunk, len(outputs) // len(states), 1 << len(stage.coset_basis))
        state, output_tile = view_complexes(states[row], 0), make_row_tile(chunk)
        for tile_index in range(start, stop):
            origin = _get_tile_origin(stage.coset_basis, tile_index)
            _load_tile(local_state, state, stage.offsets, origin, initialized_count)
            for k in range(len(stage.blocks)):
                if control[CANCEL_FLAG]:
                    return
                block = stage.blocks[k]
                a, b = _load_matrix(local_state, matrices, row, block, origin)
                if block.term_start == block.term_stop:
                    apply_block(local_state, local_state, a, b, block, output_tile.row_bits, FALSE)
                else:
                    evaluate_terminal_block(local_state, a, b, block, stage.terms, outputs, output_tile)
            if stage.updates_state:
                _store_tile(local_state, state, stage.offsets, origin)


@jit_kernel
def run_adjoint_stage(
    control: np.ndarray,
    buffer: np.ndarray,
    stage: StageProgram,
    matrices: np.ndarray,
    states: np.ndarray,
    adjoints: np.ndarray,
    initialized_count: int,
    grad_outputs: np.ndarray,
    generator_sums: np.ndarray,
) -> None:
    """Undo a stage on ``states`` and ``adjoints``, and add its blocks' sums to ``generator_sums[chunk]``.

    The amplitudes of a row of ``adjoints`` from ``initialized_count`` are uninitialised, and stand for zeros.
    """
    local_state = view_complexes(buffer, 0)
    local_adjoint = view_complexes(buffer, 2 * len(stage.offsets))
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        row, start, stop = _split_row(chunk, len(generator_sums) // len(states), 1 << len(stage.coset_basis))
        state, adjoint = view_complexes(states[row], 0), view_complexes(adjoints[row], 0)
        row_tile, output_tile = make_row_tile(row), make_row_tile(chunk)
        for tile_index in range(start, stop):
            origin = _get_tile_origin(stage.coset_basis, tile_index)
            _load_tile(local_state, state, stage.offsets, origin, states.shape[1])
            _load_tile(local_adjoint, adjoint, stage.offsets, origin, initialized_count)
            for k in range(len(stage.blocks) - 1, -1, -1):
                if control[CANCEL_FLAG]:
                    return
                block = stage.blocks[k]
                a, b = _load_matrix(local_state, matrices, row, block, origin)
                if block.term_start == block.term_stop:
                    a, b = invert_matrix(a, b)
                    x, y, z = apply_block(local_state, local_adjoint, a, b, block, row_tile.row_bits, TRUE)
                    sign = 1.0 - 2 * compute_parity(origin & block.global_z_mask)
                    y, z = y * sign, z * sign
                else:
                    x, y, z = backpropagate_terminal_block(
                        local_state, local_adjoint, a, b, block, stage.terms, grad_outputs, row_tile
                    )
                scatter_column(generator_sums, output_tile, 3 * block.block_index, x)
                scatter_column(generator_sums, output_tile, 3 * block.block_index + 1, y)
                scatter_column(generator_sums, output_tile, 3 * block.block_index + 2, z)
            if stage.updates_state:
                _store_tile(local_state, state, stage.offsets, origin)
            _store_tile(local_adjoint, adjoint, stage.offsets, origin)


@jit_kernel
def measure_states(
    control: np.ndarray, buffer: np.ndarray, program: KernelProgram, states: np.ndarray, outputs: np.ndarray
) -> None:
    """Add the values of the program's terms, or its outcome probabilities, to ``outputs[chunk]``."""
    subcircuit, sums = program.subcircuits[0], view_reals(buffer, 0)
    vector_count = 1 << subcircuit.num_qubits >> get_lane_bits(buffer)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        row, start, stop = _split_row(chunk, len(outputs) // len(states), vector_count)
        state, tile = view_complexes(states[row], 0), make_row_tile(chunk)
        for first in range(start, stop, MAX_SPAN_LENGTH):
            if control[CANCEL_FLAG]:
                return
            span = first, min(stop, first + MAX_SPAN_LENGTH)
            compute_expectations(state, state, span, program.terms, subcircuit, sums, outputs, tile)
            accumulate_probabilities(state, state, span, get_outcome_map(program), outputs, tile)


@jit_kernel
def seed_adjoints(
    control: np.ndarray,
    buffer: np.ndarray,
    program: KernelProgram,
    states: np.ndarray,
    adjoints: np.ndarray,
    chunks_per_row: int,
    grad_outputs: np.ndarray,
) -> None:
    """Set ``adjoints`` to the measured operators, weighted by ``grad_outputs``, applied to ``states``."""
    subcircuit, sums = program.subcircuits[0], view_reals(buffer, 0)
    vector_count = 1 << subcircuit.num_qubits >> get_lane_bits(buffer)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        row, start, stop = _split_row(chunk, chunks_per_row, vector_count)
        state, adjoint = view_complexes(states[row], 0), view_complexes(adjoints[row], 0)
        span, tile = (start, stop), make_row_tile(row)
        apply_observable(state, adjoint, span, program.terms, subcircuit, sums, grad_outputs, tile)
        apply_outcome_weights(state, adjoint, span, get_outcome_map(program), grad_outputs, tile)


@jit_inline
def _split_row(chunk: int, chunks_per_row: int, item_count: int) -> tuple[int, int, int]:
    """Return a chunk's row, and the start and stop of its share of that row's ``item_count`` items."""
    position = chunk % chunks_per_row
    start, stop = position * item_count // chunks_per_row, (position + 1) * item_count // chunks_per_row
    return chunk // chunks_per_row, start, stop


@jit_inline
def _get_tile_origin(coset_basis: np.ndarray, tile_index: int) -> int:
    origin = 0
    for bit in range(len(coset_basis)):
        origin ^= coset_basis[bit] * (tile_index >> bit & 1)
    return origin


@jit_internal
def _load_tile(local: Any, state: Any, offsets: np.ndarray, origin: int, initialized_count: int) -> None:
    zero = broadcast_like(local, 0.0)
    for i in range(len(offsets)):
        index = origin ^ offsets[i]
        local[i] = (
            load_amplitudes(state, index, _has_lane_bits(state, index))
            if index < initialized_count
            else make_complex(zero, zero)
        )


@jit_internal
def _store_tile(local: Any, state: Any, offsets: np.ndarray, origin: int) -> None:
    for i in range(len(offsets)):
        index = origin ^ offsets[i]
        store_amplitudes(state, index, local[i], _has_lane_bits(state, index))


@jit_inline
def _has_lane_bits(template: Any, index: int) -> bool:
    return index & ((1 << get_lane_bits(template)) - 1) != 0


@jit_inline
def _load_matrix(template: Any, matrices: np.ndarray, row: int, block: Any, origin: int) -> tuple[Any, Any]:
    """Return the a and b that apply a block's matrix U to the tile whose first index is ``origin``."""
    column = 4 * block.block_index
    a_re, a_im = matrices[row, column], matrices[row, column + 1]
    b_re, b_im = matrices[row, column + 2], matrices[row, column + 3]
    if compute_parity(origin & block.global_z_mask):  # the qubit's values 0 and 1 are exchanged in this tile
        if block.term_start == block.term_stop:  # X·U·X
            a_im, b_re = -a_im, -b_re
        else:  # U·iX, after which the Bloch vector is the true one
            a_re, a_im, b_re, b_im = -b_im, -b_re, a_im, a_re
    a = make_complex(broadcast_like(template, a_re), broadcast_like(template, a_im))
    return a, make_complex(broadcast_like(template, b_re), broadcast_like(template, b_im))
