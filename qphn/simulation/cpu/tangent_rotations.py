"""Rotations by hyper-dual angles θ + Σ εᵢvᵢ, where εᵢ² = 0 and vᵢ is direction i.

A hyper-dual number has a *component* for each subset of the directions, indexed by its bit mask. Components
of a block's matrix w - i(xX + yY + zZ) and of a Bloch vector (x, y, z) are both stored as *quaternions*: four
real vectors, in the order x, y, z, w. A *value* is a column of ``Angles.per_row`` or an entry of ``shared``.
"""

from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.jit import jit_inline, jit_internal
from qphn.simulation.cpu.simd import (
    broadcast_float64,
    conj,
    make_complex,
    view_complexes,
    view_integers,
    view_reals,
)
from qphn.simulation.cpu.tiles import (
    Tile,
    gather_column,
    load_row_phases,
    load_shared_phases,
    scatter_column,
)

_SCALAR_PART = np.int64(3)


class Directions(NamedTuple):
    """The K directions of a derivative, and the values that they change.

    Attributes:
        per_row: Shape ``(K, row_count, R)``, for the values of ``Angles.per_row``.
        shared: Shape ``(K, S)``, for the values of ``Angles.shared``.
        masks: For each of the R + S values, the bit mask of the directions that may be nonzero there.
        requires_grad: For each value, whether a gradient by it or by its entry in a direction is required.
    """

    per_row: np.ndarray
    shared: np.ndarray
    masks: np.ndarray
    requires_grad: np.ndarray


class TangentWorkspace(NamedTuple):
    """A program's tables, and pointers to one thread's values for them.

    Attributes:
        order: K, the number of directions.
        masks: ``Directions.masks``.
        phases: Each value's exp(iθ/2).
        directions: Each value's K entries in the directions.
        gradients: Each value's K + 1 gradients: by its entry in each direction, and then by itself.
        quaternions: The 2 ** K quaternions of each block, followed by those of two scratch slots.
        block_masks: For each block, the union of its values' masks.
        vector_count: The real vectors that all of these take at the start of the thread's buffer.
    """

    blocks: np.ndarray
    rotations: np.ndarray
    parameter_indices: np.ndarray
    order: int
    masks: np.ndarray
    phases: Any
    directions: Any
    gradients: Any
    quaternions: Any
    block_masks: Any
    vector_count: int


def count_workspace_vectors(value_count: int, block_count: int, order: int) -> int:
    """Return ``TangentWorkspace.vector_count``."""
    return (2 * order + 3) * value_count + (4 * (block_count + 2) << order) + block_count


_count_workspace_vectors = jit_inline(count_workspace_vectors)


@jit_inline
def get_previous_subset(subset: int, mask: int) -> int:
    """Return the next smaller subset of ``mask``, or -1 after the empty one."""
    return (subset - 1) & mask if subset else -1


@jit_inline
def locate_quaternions(workspace: TangentWorkspace, slot: int) -> int:
    """Return the offset in ``workspace.quaternions`` of a block's slot, or of a scratch slot after them."""
    return 4 * slot << workspace.order


@jit_inline
def get_value_index(workspace: TangentWorkspace, rotation: Any) -> int:
    """Return the index of the value that is the rotation's angle, or -1 if the angle is fixed."""
    return workspace.parameter_indices[rotation.angle_index] if rotation.angle_index >= 0 else -1


@jit_internal
def create_workspace(
    buffer: np.ndarray, blocks: np.ndarray, rotations: np.ndarray, angles: Any, directions: Directions
) -> Any:
    """Return a ``TangentWorkspace`` at the start of ``buffer``, with the shared values loaded."""
    order = len(directions.shared)
    value_count = len(directions.masks)
    row_value_count = angles.per_row.shape[1]
    vector_count = _count_workspace_vectors(value_count, len(blocks), order)
    workspace = TangentWorkspace(
        blocks,
        rotations,
        angles.parameter_indices,
        order,
        directions.masks,
        view_complexes(buffer, 0),
        view_reals(buffer, 2 * value_count),
        view_reals(buffer, (order + 2) * value_count),
        view_reals(buffer, (2 * order + 3) * value_count),
        view_integers(buffer, vector_count - len(blocks)),
        vector_count,
    )
    load_shared_phases(workspace.phases, row_value_count, angles.shared)
    for k in range(row_value_count, value_count):
        for i in range(order):
            workspace.directions[k * order + i] = broadcast_float64(directions.shared[i, k - row_value_count])
    for k in range((order + 1) * value_count):
        workspace.gradients[k] = broadcast_float64(0.0)
    for k in range(len(blocks)):
        workspace.block_masks[k] = 0
        for rotation_index in range(blocks[k].rotation_start, blocks[k].rotation_stop):
            value_index = get_value_index(workspace, rotations[rotation_index])
            if value_index >= 0:
                workspace.block_masks[k] |= directions.masks[value_index]
    return workspace


@jit_internal
def load_row_values(workspace: TangentWorkspace, angles: Any, directions: Directions, tile: Tile) -> None:
    """Load the phases and the directions of the tile's rows."""
    load_row_phases(workspace.phases, angles.per_row, tile)
    for k in range(angles.per_row.shape[1]):
        for i in range(workspace.order):
            if directions.masks[k] >> i & 1:
                column = gather_column(workspace.directions, directions.per_row[i], tile, k)
                workspace.directions[k * workspace.order + i] = column


@jit_inline
def find_first_rotation(workspace: TangentWorkspace, flags: np.ndarray, start: int, stop: int) -> int:
    """Return the first rotation from ``start`` whose value's entry of ``flags`` is set, or ``stop``."""
    for k in range(start, stop):
        value_index = get_value_index(workspace, workspace.rotations[k])
        if value_index >= 0 and flags[value_index]:
            return k
    return stop


@jit_inline
def _get_phase(workspace: TangentWorkspace, rotation: Any, value_index: int) -> Any:
    if value_index >= 0:
        return workspace.phases[value_index]
    return make_complex(broadcast_float64(rotation.cos), broadcast_float64(rotation.sin))


@jit_inline
def _rotate_plane(
    workspace: TangentWorkspace, p: int, q: int, phase: Any, value_index: int, scale: float
) -> None:
    """Multiply the hyper-dual number p + iq by ``phase`` · exp(i · scale · Σ εᵢvᵢ).

    ``p`` and ``q`` are offsets within the first quaternion of a slot.
    """
    quaternions, order = workspace.quaternions, workspace.order
    for k in range(0, 4 << order, 4):
        rotated = phase * make_complex(quaternions[p + k], quaternions[q + k])
        quaternions[p + k], quaternions[q + k] = rotated.re, rotated.im
    mask = workspace.masks[value_index] if value_index >= 0 else 0
    for i in range(order):
        if mask >> i & 1:
            step, bit = workspace.directions[value_index * order + i] * scale, 4 << i
            k = bit
            while k < 4 << order:
                quaternions[p + k] -= step * quaternions[q + k - bit]
                quaternions[q + k] += step * quaternions[p + k - bit]
                k = (k + 4) | bit


@jit_inline
def clear_quaternions(workspace: TangentWorkspace, offset: int) -> None:
    """Set the slot at ``offset`` to zero."""
    for k in range(offset, offset + (4 << workspace.order)):
        workspace.quaternions[k] = broadcast_float64(0.0)


@jit_internal
def fuse_block(workspace: TangentWorkspace, block_index: int) -> None:
    """Set the block's slot to the product of its rotations."""
    block, offset = workspace.blocks[block_index], locate_quaternions(workspace, block_index)
    clear_quaternions(workspace, offset)
    workspace.quaternions[offset + _SCALAR_PART] = broadcast_float64(1.0)
    for k in range(block.rotation_start, block.rotation_stop):
        rotation = workspace.rotations[k]
        axis, value_index = rotation.axis, get_value_index(workspace, rotation)
        phase = _get_phase(workspace, rotation, value_index)
        _rotate_plane(workspace, offset + _SCALAR_PART, offset + axis, phase, value_index, 0.5)
        _rotate_plane(workspace, offset + (axis + 1) % 3, offset + (axis + 2) % 3, phase, value_index, 0.5)


@jit_internal
def rotate_bloch_vector(workspace: TangentWorkspace, block_index: int, offset: int, sign: float) -> None:
    """Apply the block to the Bloch vector at ``offset`` if ``sign`` is 1, or its inverse if it is -1."""
    start, stop = workspace.blocks[block_index].rotation_start, workspace.blocks[block_index].rotation_stop
    for k in range(stop - start):
        _apply_bloch_rotation(workspace, start + k if sign > 0 else stop - 1 - k, offset, sign)


@jit_inline
def _apply_bloch_rotation(workspace: TangentWorkspace, rotation_index: int, offset: int, sign: float) -> None:
    rotation = workspace.rotations[rotation_index]
    axis, value_index = rotation.axis, get_value_index(workspace, rotation)
    phase = _get_phase(workspace, rotation, value_index)
    phase = phase * phase if sign > 0 else conj(phase * phase)
    _rotate_plane(workspace, offset + (axis + 1) % 3, offset + (axis + 2) % 3, phase, value_index, sign)


@jit_internal
def add_cross_product(workspace: TangentWorkspace, result: int, left: int, right: int) -> None:
    """Add the cross product of the hyper-dual vectors at two offsets to the one at ``result``."""
    q = workspace.quaternions
    for component in range(1 << workspace.order):
        subset, k = component, result + 4 * component
        while subset >= 0:
            i, j = left + 4 * subset, right + 4 * (component - subset)
            q[k] += q[i + 1] * q[j + 2] - q[i + 2] * q[j + 1]
            q[k + 1] += q[i + 2] * q[j] - q[i] * q[j + 2]
            q[k + 2] += q[i] * q[j + 1] - q[i + 1] * q[j]
            subset = get_previous_subset(subset, component)


@jit_internal
def accumulate_gradients(workspace: TangentWorkspace, start: int, stop: int, offset: int) -> None:
    """Add to the gradients of a block's last rotations, given its generator sums at ``offset``.

    Of a rotation's generator sum, the component of all directions is the gradient by its angle, and the
    component of all directions but one is the gradient by the angle's entry in that direction.
    """
    order = workspace.order
    full_set = (1 << order) - 1
    for k in range(stop - 1, start - 1, -1):
        rotation = workspace.rotations[k]
        value_index = get_value_index(workspace, rotation)
        if value_index >= 0:
            for i in range(order + 1):
                generator_sum = workspace.quaternions[offset + 4 * (full_set & ~(1 << i)) + rotation.axis]
                workspace.gradients[value_index * (order + 1) + i] += generator_sum
        if k > start:
            _apply_bloch_rotation(workspace, k, offset, -1.0)


@jit_internal
def store_gradients(workspace: TangentWorkspace, first_value: int, gradients: np.ndarray, tile: Tile) -> None:
    """Move the gradients from ``first_value`` to the tile's rows of ``gradients``, shaped (K + 1, …, …)."""
    for i in range(len(gradients)):
        for k in range(gradients.shape[2]):
            index = (first_value + k) * len(gradients) + i
            scatter_column(gradients[i], tile, k, workspace.gradients[index])
            workspace.gradients[index] = broadcast_float64(0.0)
