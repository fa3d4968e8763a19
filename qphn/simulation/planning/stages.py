"""Schedule blocks into stages, so that one pass over a wide statevector applies many blocks.

A block mixes the amplitudes at ``index`` and ``index ^ x_mask``. If the x masks of several blocks lie in a
subspace of GF(2)ⁿ of dimension k, each coset of that subspace is an independent *tile* of 2ᵏ amplitudes, on
which all of those blocks can run within one core's cache or one GPU thread block.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Stage(NamedTuple):
    """Blocks that act within the cosets of one subspace.

    Amplitude ``j`` of tile ``t`` has the index ``enumerate_span(coset_basis)[t] ^
    enumerate_span(tile_basis)[j]``. Its partner in a block is amplitude ``j ^ local_x_mask`` of the same
    tile. The qubit's value there is the parity of ``j & local_z_mask``, plus the parity of the tile's first
    index under the block's own ``z_mask``.

    Attributes:
        block_indices: The blocks, in execution order.
        tile_basis: The subspace's basis. It starts with the unit vectors of the contiguous low bits.
        coset_basis: The unit vectors that extend it to the low index bits that this or an earlier stage
            uses. The amplitudes beyond those bits are still zero, and belong to no tile.
        local_x_masks: Each block's ``x_mask`` in the coordinates of ``tile_basis``.
        local_z_masks: Each block's ``z_mask`` in those coordinates.
    """

    block_indices: list[int]
    tile_basis: list[int]
    coset_basis: list[int]
    local_x_masks: list[int]
    local_z_masks: list[int]


class Subspace:
    """A subspace of GF(2)ⁿ, whose vectors are bit masks.

    Attributes:
        basis: The independent vectors, as and in the order that they were added.
    """

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self._echelon_rows: list[tuple[int, int]] = []  # a reduced vector and its coordinates
        for vector in vectors:
            self.add_vector(vector)

    def __contains__(self, vector: int) -> bool:
        return not self._reduce_vector(vector)[0]

    def add_vector(self, vector: int) -> bool:
        """Append ``vector`` to the basis if it is outside the subspace, and return whether it was."""
        remainder, coordinates = self._reduce_vector(vector)
        if remainder:
            self._echelon_rows.append((remainder, coordinates | 1 << len(self.basis)))
            self.basis.append(vector)
        return bool(remainder)

    def compute_coordinates(self, vector: int) -> int:
        """Return the mask of the basis vectors whose XOR is ``vector``, which must be in the subspace."""
        return self._reduce_vector(vector)[1]

    def _reduce_vector(self, vector: int) -> tuple[int, int]:
        coordinates = 0
        for row, row_coordinates in self._echelon_rows:
            if vector & row & -row:
                vector, coordinates = vector ^ row, coordinates ^ row_coordinates
        return vector, coordinates


def enumerate_span(basis: Sequence[int]) -> np.ndarray:
    """Return the int64 array whose entry ``j`` is the XOR of the vectors that the bits of ``j`` select."""
    span = np.zeros(1 << len(basis), np.int64)
    for bit, vector in enumerate(basis):
        np.bitwise_xor(span[: 1 << bit], vector, out=span[1 << bit : 2 << bit])
    return span


def restrict_z_mask(z_mask: int, basis: Sequence[int]) -> int:
    """Return the mask whose parity at ``j`` is the parity of ``z_mask`` at ``enumerate_span(basis)[j]``."""
    return sum(((vector & z_mask).bit_count() & 1) << bit for bit, vector in enumerate(basis))


def schedule_stages(
    masks: Sequence[tuple[int, int]],
    num_qubits: int,
    *,
    tile_bits: int,
    contiguous_bits: int,
    initial_bits: int = 0,
    splits_on_growth: bool = False,
) -> list[Stage]:
    """Group blocks into stages greedily. A block moves ahead of earlier ones only if it commutes with them.

    Args:
        masks: Each block's ``(x_mask, z_mask)``, in execution order.
        num_qubits: The number of index bits of the statevector.
        tile_bits: Each tile has ``2 ** min(tile_bits, num_qubits)`` amplitudes.
        contiguous_bits: A tile consists of aligned runs of ``2 ** contiguous_bits`` amplitudes, each in an
            order that is XORed with a constant.
        initial_bits: The low index bits in which the initial state is not |0⟩.
        splits_on_growth: Whether only a stage's first block may use a new index bit. That gives more stages,
            but runs no block on a larger state than it needs.

    Returns:
        The stages in execution order; none if there is no block.
    """
    if not 0 <= contiguous_bits < tile_bits:
        raise ValueError(f"contiguous_bits must be in [0, tile_bits={tile_bits}), got {contiguous_bits}")
    tile_bits = min(tile_bits, num_qubits)
    active_bits, pending, stages = max(tile_bits, initial_bits), deque(range(len(masks))), []
    while pending:
        subspace = Subspace(1 << bit for bit in range(min(contiguous_bits, num_qubits)))
        max_bits = max(active_bits, masks[pending[0]][0].bit_length()) if splits_on_growth else num_qubits
        block_indices = _pop_stage_blocks(pending, masks, subspace, tile_bits, max_bits)
        active_bits = max(active_bits, *(masks[index][0].bit_length() for index in block_indices))
        for bit in range(active_bits):
            subspace.add_vector(1 << bit)
        tile_basis, coset_basis = subspace.basis[:tile_bits], subspace.basis[tile_bits:]
        local_x_masks = [subspace.compute_coordinates(masks[index][0]) for index in block_indices]
        local_z_masks = [restrict_z_mask(masks[index][1], tile_basis) for index in block_indices]
        stages.append(Stage(block_indices, tile_basis, coset_basis, local_x_masks, local_z_masks))
    return stages


def _pop_stage_blocks(
    pending: deque[int],
    masks: Sequence[tuple[int, int]],
    subspace: Subspace,
    tile_bits: int,
    max_bits: int,
) -> list[int]:
    """Remove the blocks of one stage from ``pending``, and add their x masks to ``subspace``."""
    selected: list[int] = []
    deferred: list[int] = []
    while pending and len(deferred) < 2 * max_bits:  # the bound keeps scheduling linear in the blocks
        index = pending.popleft()
        x_mask = masks[index][0]
        fits_tile = not x_mask >> max_bits and (len(subspace.basis) < tile_bits or x_mask in subspace)
        if fits_tile and all(_is_commuting(masks[index], masks[other]) for other in deferred):
            subspace.add_vector(x_mask)
            selected.append(index)
        else:
            deferred.append(index)
    pending.extendleft(reversed(deferred))
    return selected


def _is_commuting(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Return whether the X and Z operators of one block commute with those of another."""
    return not ((first[0] & second[1]).bit_count() | (first[1] & second[0]).bit_count()) & 1
