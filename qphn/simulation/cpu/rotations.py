"""From angles to the blocks' matrices, and from the blocks' generator sums to the angles' gradients.

A block's *shared suffix* is its rotations after the last one whose angle differs between rows. It is fused
once for all tiles. Its gradient is linear in the generator sums, so those are first summed over the tiles.
"""

from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.blocks import invert_matrix, rotate_bloch_vector, rotate_pair
from qphn.simulation.cpu.jit import jit_inline, jit_internal
from qphn.simulation.cpu.simd import (
    FLOAT64_LANE_BITS,
    broadcast_like,
    compute_norm_error,
    conj,
    fma,
    get_lane_bits,
    make_complex,
    view_complexes,
    view_integers,
    view_reals,
)
from qphn.simulation.cpu.tiles import Tile, load_row_phases, load_shared_phases, make_row_tile, scatter_column
from qphn.simulation.planning.program import X_AXIS, Y_AXIS


class KernelWorkspace(NamedTuple):
    """A program's tables, and pointers to one thread's values for them.

    A *value* is a column of ``Angles.per_row`` or an entry of ``Angles.shared``.

    Attributes:
        phases: Each value's exp(iθ/2).
        gradients: Each value's gradient.
        matrices: Each block's a and b.
        suffix_matrices: The a and b of each block's shared suffix.
        generator_sums: Each block's three generator sums, over the tiles of the current chunk.
        suffix_starts: The index of the first rotation of each block's shared suffix.
        vector_count: The real vectors that all of these take at the start of the thread's buffer.
    """

    blocks: np.ndarray
    rotations: np.ndarray
    parameter_indices: np.ndarray
    phases: Any
    gradients: Any
    matrices: Any
    suffix_matrices: Any
    generator_sums: Any
    suffix_starts: Any
    vector_count: int


def count_workspace_vectors(value_count: int, block_count: int) -> int:
    """Return ``KernelWorkspace.vector_count``."""
    return 3 * value_count + 12 * block_count


_count_workspace_vectors = jit_inline(count_workspace_vectors)


@jit_internal
def create_workspace(buffer: np.ndarray, blocks: np.ndarray, rotations: np.ndarray, angles: Any) -> Any:
    """Return a ``KernelWorkspace`` at the start of ``buffer``, with all that the rows share computed."""
    row_value_count, block_count = angles.per_row.shape[1], len(blocks)
    value_count = row_value_count + len(angles.shared)
    workspace = KernelWorkspace(
        blocks,
        rotations,
        angles.parameter_indices,
        view_complexes(buffer, 0),
        view_reals(buffer, 2 * value_count),
        view_complexes(buffer, 3 * value_count),
        view_complexes(buffer, 3 * value_count + 4 * block_count),
        view_reals(buffer, 3 * value_count + 8 * block_count),
        view_integers(buffer, 3 * value_count + 11 * block_count),
        _count_workspace_vectors(value_count, block_count),
    )
    load_shared_phases(workspace.phases, row_value_count, angles.shared)
    zero = broadcast_like(buffer, 0.0)
    for k in range(block_count):
        suffix_start, stop = blocks[k].rotation_start, blocks[k].rotation_stop
        for rotation_index in range(suffix_start, stop):
            angle_index = rotations[rotation_index].angle_index
            if angle_index >= 0 and angles.parameter_indices[angle_index] < row_value_count:
                suffix_start = rotation_index + 1
        a, b = prepend_rotations(
            workspace, make_complex(zero + 1.0, zero), make_complex(zero, zero), suffix_start, stop
        )
        workspace.suffix_starts[k] = suffix_start
        workspace.matrices[2 * k] = workspace.suffix_matrices[2 * k] = a
        workspace.matrices[2 * k + 1] = workspace.suffix_matrices[2 * k + 1] = b
    return workspace


@jit_inline
def load_tile_matrices(workspace: KernelWorkspace, per_row: np.ndarray, tile: Tile) -> None:
    """Compute the phases of the tile's rows, and the matrices of the blocks that depend on them."""
    load_row_phases(workspace.phases, per_row, tile)
    suffixes, norm_error = workspace.suffix_matrices, broadcast_like(workspace.phases, 0.0)
    is_float32 = get_lane_bits(norm_error) > FLOAT64_LANE_BITS
    for k in range(len(workspace.blocks)):
        block, suffix_start = workspace.blocks[k], workspace.suffix_starts[k]
        if block.rotation_start == suffix_start and not is_float32:
            continue
        a, b = suffixes[2 * k], suffixes[2 * k + 1]
        a, b = prepend_rotations(workspace, a, b, block.rotation_start, suffix_start)
        if is_float32 and block.term_start == block.term_stop:
            # Equal angles round alike, so the state's norm would drift by up to 6e-8 for each rotation.
            # Scale each matrix to cancel the error of all matrices so far.
            scale = (norm_error + compute_norm_error(a, b)) * -0.5
            a = make_complex(fma(a.re, scale, a.re), fma(a.im, scale, a.im))
            b = make_complex(fma(b.re, scale, b.re), fma(b.im, scale, b.im))
            norm_error += compute_norm_error(a, b)
        workspace.matrices[2 * k], workspace.matrices[2 * k + 1] = a, b


@jit_inline
def get_rotation_phase(workspace: KernelWorkspace, rotation: Any) -> Any:
    """Return exp(iθ/2) for a record of ``ROTATION_DTYPE``."""
    phases = workspace.phases
    if rotation.angle_index >= 0:
        return phases[workspace.parameter_indices[rotation.angle_index]]
    return make_complex(broadcast_like(phases, rotation.cos), broadcast_like(phases, rotation.sin))


@jit_inline
def prepend_rotations(workspace: KernelWorkspace, a: Any, b: Any, start: int, stop: int) -> tuple[Any, Any]:
    """Return the matrix that applies the rotations from ``start`` to ``stop``, and then (a, b)."""
    zero = broadcast_like(workspace.phases, 0.0)
    for k in range(stop - 1, start - 1, -1):
        rotation = workspace.rotations[k]
        phase = get_rotation_phase(workspace, rotation)
        cosine = make_complex(phase.re, zero)
        if rotation.axis == X_AXIS:
            a, b = rotate_pair(a, b, cosine, make_complex(zero, zero - phase.im))
        elif rotation.axis == Y_AXIS:
            a, b = rotate_pair(a, b, cosine, make_complex(phase.im, zero))
        else:
            a, b = a * conj(phase), b * conj(phase)
    return a, b


@jit_inline
def find_first_differentiated(
    workspace: KernelWorkspace, requires_grad: np.ndarray, start: int, stop: int
) -> int:
    """Return the first rotation from ``start`` whose angle requires a gradient, or ``stop``."""
    for k in range(start, stop):
        angle_index = workspace.rotations[k].angle_index
        if angle_index >= 0 and requires_grad[workspace.parameter_indices[angle_index]]:
            return k
    return stop


@jit_inline
def reset_gradients(workspace: KernelWorkspace, value_count: int) -> None:
    """Zero the gradients and the generator sums, before a chunk."""
    zero = broadcast_like(workspace.gradients, 0.0)
    for k in range(value_count):
        workspace.gradients[k] = zero
    for k in range(3 * len(workspace.blocks)):
        workspace.generator_sums[k] = zero


@jit_inline
def accumulate_block_gradient(
    workspace: KernelWorkspace, requires_grad: np.ndarray, block_index: int, x: Any, y: Any, z: Any
) -> None:
    """Record a tile's generator sums, and add to the gradients of the rotations before the shared suffix."""
    workspace.generator_sums[3 * block_index] += x
    workspace.generator_sums[3 * block_index + 1] += y
    workspace.generator_sums[3 * block_index + 2] += z
    block, suffix_start = workspace.blocks[block_index], workspace.suffix_starts[block_index]
    start = find_first_differentiated(workspace, requires_grad, block.rotation_start, suffix_start)
    if start < suffix_start:
        w, suffixes = make_complex(x, y), workspace.suffix_matrices
        if suffix_start < block.rotation_stop:
            a, b = invert_matrix(suffixes[2 * block_index], suffixes[2 * block_index + 1])
            w, z = rotate_bloch_vector(a, b, w, z)
        _accumulate_rotation_gradients(workspace, start, suffix_start, w.re, w.im, z)


@jit_inline
def store_row_gradients(workspace: KernelWorkspace, row_gradients: np.ndarray, tile: Tile) -> None:
    """Move the gradients of the per-row values to the tile's rows of ``row_gradients``, after a tile."""
    for k in range(row_gradients.shape[1]):
        scatter_column(row_gradients, tile, k, workspace.gradients[k])
        workspace.gradients[k] = broadcast_like(workspace.gradients, 0.0)


@jit_internal
def store_shared_gradients(
    workspace: KernelWorkspace, row_value_count: int, shared_gradients: np.ndarray, chunk: int
) -> None:
    """Add the gradients of the shared values to ``shared_gradients[chunk]``, after that chunk."""
    sums = workspace.generator_sums
    for k in range(len(workspace.blocks)):
        start, stop = workspace.suffix_starts[k], workspace.blocks[k].rotation_stop
        _accumulate_rotation_gradients(workspace, start, stop, sums[3 * k], sums[3 * k + 1], sums[3 * k + 2])
    for k in range(shared_gradients.shape[1]):
        scatter_column(shared_gradients, make_row_tile(chunk), k, workspace.gradients[row_value_count + k])


@jit_inline
def _accumulate_rotation_gradients(
    workspace: KernelWorkspace, start: int, stop: int, x: Any, y: Any, z: Any
) -> None:
    """Add to each rotation's gradient, by rotating the generator sums backwards through the rotations."""
    for k in range(stop - 1, start - 1, -1):
        rotation = workspace.rotations[k]
        phase = get_rotation_phase(workspace, rotation)
        inverse_rotation = conj(phase * phase)
        if rotation.axis == X_AXIS:
            gradient, rotated = x, inverse_rotation * make_complex(y, z)
            y, z = rotated.re, rotated.im
        elif rotation.axis == Y_AXIS:
            gradient, rotated = y, inverse_rotation * make_complex(z, x)
            z, x = rotated.re, rotated.im
        else:
            gradient, rotated = z, inverse_rotation * make_complex(x, y)
            x, y = rotated.re, rotated.im
        if rotation.angle_index >= 0:
            workspace.gradients[workspace.parameter_indices[rotation.angle_index]] += gradient
