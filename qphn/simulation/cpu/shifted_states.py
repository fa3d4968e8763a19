r"""A statevector's outcome probabilities with each angle shifted by ±π/2, from half a run for each angle.

.. math:: \psi(\theta \pm \pi/2) = (\psi \pm \psi') / \sqrt 2

Here ψ′ is the run in which -iσ follows the rotation about σ. It starts from the state at that rotation.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.blocks import apply_block, count_vectors, rotate_bloch_vector
from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.initial_state import prepare_zero_state
from qphn.simulation.cpu.jit import FALSE, jit_inline, jit_internal, jit_kernel
from qphn.simulation.cpu.rotations import create_workspace, load_tile_matrices, prepend_rotations
from qphn.simulation.cpu.simd import (
    broadcast_float64,
    conj,
    extract_lane,
    get_lane_bits,
    make_complex,
    view_complexes,
    view_reals,
)
from qphn.simulation.cpu.tiles import Tile, locate_element
from qphn.simulation.planning.program import X_AXIS, Y_AXIS, Z_AXIS, KernelProgram


def count_scratch_vectors(vector_count: int, outcome_count: int) -> int:
    """Return the real vectors that the kernel needs after its workspace: three states, and two sums."""
    return 6 * vector_count + 2 * outcome_count


@jit_kernel
def run_shifted_states(
    control: np.ndarray,
    buffer: np.ndarray,
    program: KernelProgram,
    angles: Any,
    row_bits: int,
    outcomes: np.ndarray,
    angle_columns: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Add to ``probabilities``, of shape ``(row_count, 2, column_count, outcome_count)``.

    ``outcomes`` has the outcome of each amplitude, and at least one for each lane. ``angle_columns`` has each
    angle's column, or -1 to skip it.
    """
    workspace, blocks = create_workspace(buffer, program.blocks, program.rotations, angles), program.blocks
    vector_count = count_vectors(program.subcircuits[0].num_qubits, row_bits, get_lane_bits(buffer))
    final_state = view_complexes(buffer, workspace.vector_count)
    state = view_complexes(buffer, workspace.vector_count + 2 * vector_count)
    branch = view_complexes(buffer, workspace.vector_count + 4 * vector_count)
    sums, zero = view_reals(buffer, workspace.vector_count + 6 * vector_count), broadcast_float64(0.0)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile = Tile(tile_index << row_bits, row_bits)
            load_tile_matrices(workspace, angles.per_row, tile)
            prepare_zero_state(final_state, vector_count, row_bits)
            prepare_zero_state(state, vector_count, row_bits)
            for k in range(len(blocks)):
                _apply_fused_block(final_state, workspace, k, row_bits)
            for k in range(len(blocks)):
                _apply_fused_block(state, workspace, k, row_bits)
                a, b = make_complex(zero + 1.0, zero), make_complex(zero, zero)  # the block's later rotations
                for index in range(blocks[k].rotation_stop - 1, blocks[k].rotation_start - 1, -1):
                    rotation = program.rotations[index]
                    if rotation.angle_index >= 0 and angle_columns[rotation.angle_index] >= 0:
                        if control[CANCEL_FLAG]:
                            return
                        for i in range(vector_count):
                            branch[i] = state[i]
                        _apply_generator(branch, a, b, rotation.axis, blocks[k], row_bits)
                        for later in range(k + 1, len(blocks)):
                            _apply_fused_block(branch, workspace, later, row_bits)
                        columns = probabilities[:, :, angle_columns[rotation.angle_index]]
                        _store_probabilities(final_state, branch, vector_count, outcomes, sums, columns, tile)
                    a, b = prepend_rotations(workspace, a, b, index, index + 1)


@jit_internal
def _apply_matrix(state: Any, a: Any, b: Any, block: Any, row_bits: int) -> None:
    apply_block(state, state, a, b, block, row_bits, FALSE)


@jit_inline
def _apply_fused_block(state: Any, workspace: Any, index: int, row_bits: int) -> None:
    matrices = workspace.matrices
    _apply_matrix(state, matrices[2 * index], matrices[2 * index + 1], workspace.blocks[index], row_bits)


@jit_inline
def _apply_generator(state: Any, a: Any, b: Any, axis: int, block: Any, row_bits: int) -> None:
    """Apply -iσ, with σ along ``axis`` as the matrix (a, b) rotates it."""
    zero = broadcast_float64(0.0)
    w = make_complex(zero + 1.0 * (axis == X_AXIS), zero + 1.0 * (axis == Y_AXIS))
    w, z = rotate_bloch_vector(a, b, w, zero + 1.0 * (axis == Z_AXIS))
    _apply_matrix(state, make_complex(zero, zero - z), make_complex(w.im, zero - w.re), block, row_bits)


@jit_inline
def _store_probabilities(
    state: Any,
    branch: Any,
    vector_count: int,
    outcomes: np.ndarray,
    sums: Any,
    columns: np.ndarray,
    tile: Tile,
) -> None:
    """Add |state ± branch|² / 2 to ``columns``, of shape ``(row_count, 2, outcome_count)``."""
    lane_bits, outcome_count = get_lane_bits(state), columns.shape[2]
    for k in range(2 * outcome_count):
        sums[k] = broadcast_float64(0.0)
    for i in range(vector_count):
        k = 2 * outcomes[i << (lane_bits - tile.row_bits)]
        plus, minus = state[i] + branch[i], state[i] - branch[i]
        sums[k] += (conj(plus) * plus).re
        sums[k + 1] += (conj(minus) * minus).re
    for lane in range(1 << lane_bits):
        row, index = locate_element(tile, 0, lane, lane_bits)
        for k in range(outcome_count if row < len(columns) else 0):
            outcome = k ^ outcomes[index]  # outcomes are linear over GF(2) in the index
            columns[row, 0, outcome] += 0.5 * extract_lane(sums[2 * k], lane)
            columns[row, 1, outcome] += 0.5 * extract_lane(sums[2 * k + 1], lane)
