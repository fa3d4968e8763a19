"""Schedule a stage's blocks into rounds, so that one exchange between threads serves several blocks.

A *frame* is a basis of a tile: position ``p`` of the thread block holds the amplitude whose index in the tile
is the XOR of the vectors that the bits of ``p`` select. A *round* permutes the tile, through shared memory,
into a frame whose highest vectors are the x masks of a few commuting blocks. Both amplitudes of each of their
pairs are then in the registers of one thread.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qphn.simulation.cuda.layout import TileLayout
from qphn.simulation.planning.stages import Subspace, restrict_z_mask

type BlockMasks = tuple[int, int]


class Round(NamedTuple):
    """One permutation of a tile, and the blocks that follow it.

    Attributes:
        sources: For each bit of a position, the position that it is read from. The map is linear.
        sign_masks: For each block, the thread bits whose parity exchanges the qubit's values 0 and 1.
    """

    sources: list[int]
    sign_masks: list[int]


def group_commuting_blocks(masks: Sequence[BlockMasks], layout: TileLayout) -> list[list[int]]:
    """Return groups of at most ``register_bits`` indices into ``masks``, in a valid execution order."""
    pending, groups = deque(range(len(masks))), []
    while pending:
        selected: list[int] = []
        deferred: list[int] = []
        while pending and len(selected) < layout.register_bits and len(deferred) < 2 * layout.tile_bits:
            index = pending.popleft()
            x_mask, z_mask = masks[index]
            earlier = [masks[other] for other in selected + deferred]
            has_conflict = any(((x_mask & z).bit_count() | (z_mask & x).bit_count()) & 1 for x, z in earlier)
            (deferred if has_conflict else selected).append(index)
        pending.extendleft(reversed(deferred))
        groups.append(selected)
    return groups


def plan_rounds(groups: Sequence[Sequence[BlockMasks]], layout: TileLayout) -> Iterator[Round]:
    """Yield a round for each group, and a last one without blocks that restores the order of memory."""
    frame = memory_frame = [1 << bit for bit in range(layout.tile_bits)]
    for group in groups:
        new_frame = _select_frame(group, frame, layout)
        threads, registers = new_frame[: layout.thread_bits], new_frame[layout.thread_bits :]
        sign_masks = [restrict_z_mask(z_mask, threads) for _, z_mask in group]
        yield Round(list(map(Subspace(frame).compute_coordinates, new_frame)), sign_masks)
        # Each block acts on the highest register bit, and the kernel then makes that bit the lowest.
        frame = threads + registers[-len(group) :] + registers[: -len(group)]
    yield Round(list(map(Subspace(frame).compute_coordinates, memory_frame)), [])


def _select_frame(group: Sequence[BlockMasks], previous: list[int], layout: TileLayout) -> list[int]:
    """Return a frame for ``group`` that is read from ``previous`` without shared-memory bank conflicts."""
    units = [1 << bit for bit in range(layout.tile_bits)]
    threads, registers = units[: layout.row_bits], [x_mask for x_mask, _ in group]
    span = Subspace(threads + registers)
    for vector in reversed(units):  # a spare register bit must not change the value of any block's qubit
        if len(registers) == layout.register_bits:
            break
        for x_mask, z_mask in group:
            vector ^= x_mask * ((vector & z_mask).bit_count() & 1)
        if span.add_vector(vector):
            registers.append(vector)
    # The lanes of a warp read distinct banks if no XOR of their vectors lies within one bank of `previous`.
    same_bank = Subspace(threads + previous[layout.lane_bits :])
    threads += _extend_subspaces(span, same_bank, previous, layout.lane_bits - len(threads))
    # Likewise, for the case that the next round restores the order of memory.
    memory_lanes = Subspace(units[: layout.lane_bits] + registers)
    threads += _extend_subspaces(span, memory_lanes, units[::-1], layout.thread_bits - len(threads))
    return threads + registers[::-1]


def _extend_subspaces(first: Subspace, second: Subspace, basis: list[int], count: int) -> list[int]:
    """Add ``count`` vectors to both subspaces, each independent of both, and return them."""
    vectors = []
    for _ in range(count):
        outside_first, outside_second = (next(v for v in basis if v not in s) for s in (first, second))
        candidates = outside_second, outside_first, outside_first ^ outside_second
        vectors.append(next(v for v in candidates if v not in first and v not in second))
        first.add_vector(vectors[-1])
        second.add_vector(vectors[-1])
    return vectors
