"""The tables from which ``run_stage`` reads a batch of circuits."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.simulation.cuda.layout import TileLayout
from qphn.simulation.cuda.rounds import BlockMasks, group_commuting_blocks, plan_rounds
from qphn.simulation.planning.program import Block
from qphn.simulation.planning.stages import Stage, enumerate_span, restrict_z_mask, schedule_stages

_MAX_INT32_STATE_BITS = 30


class PassTables(NamedTuple):
    """The stages of a forward or an adjoint pass. Both list them in the order of the forward pass.

    A record starts with a linear map of a tile's positions: its value on each thread, then on each register.

    Attributes:
        stages: The map from positions to indices of the state; the start and stop of the stage's rounds; its
            first block in the direction of the pass; the number and the mask of the index bits that select a
            tile; and the number of amplitudes that earlier stages have written.
        rounds: The map from positions to the positions that they are read from, and the number of blocks.
        sign_masks: For each block, the bits of ``tile * thread_count + thread`` whose parity is its sign.
    """

    stages: np.ndarray
    rounds: np.ndarray
    sign_masks: np.ndarray


class ScheduledStage(NamedTuple):
    """A stage, with its blocks in the order of their rounds.

    Attributes:
        groups: For each round, its blocks' masks in the coordinates of the tile.
        input_size: The number of amplitudes that earlier stages have written.
    """

    stage: Stage
    blocks: list[Block]
    groups: list[list[BlockMasks]]
    input_size: int


def schedule_blocks(blocks: Sequence[Block], layout: TileLayout) -> list[ScheduledStage]:
    """Return the stages of one subcircuit. There is exactly one if its state fits in a tile."""
    masks = [(block.x_mask << layout.row_bits, block.z_mask << layout.row_bits) for block in blocks]
    scheduled, input_size = [], 0
    for stage in schedule_stages(
        masks, layout.state_bits, tile_bits=layout.tile_bits, contiguous_bits=layout.contiguous_bits
    ):
        local_masks = list(zip(stage.local_x_masks, stage.local_z_masks, strict=True))
        groups = group_commuting_blocks(local_masks, layout)
        ordered = [blocks[stage.block_indices[index]] for group in groups for index in group]
        scheduled.append(
            ScheduledStage(stage, ordered, [[local_masks[k] for k in group] for group in groups], input_size)
        )
        input_size = 1 << (layout.tile_bits + len(stage.coset_basis))
    return scheduled


def build_pass_tables(
    stages: Sequence[ScheduledStage], layout: TileLayout, *, is_adjoint: bool
) -> PassTables:
    """Encode ``stages``, whose blocks are numbered consecutively."""
    stage_records: list[np.ndarray] = []
    round_records: list[np.ndarray] = []
    sign_masks: list[int] = []
    step = -1 if is_adjoint else 1
    for stage, blocks, groups, input_size in stages:
        rounds = list(plan_rounds([group[::step] for group in groups[::step]], layout))
        first_block = len(sign_masks) + (len(blocks) - 1) * is_adjoint
        header = [len(round_records), len(round_records) + len(rounds), first_block]
        header += [len(stage.coset_basis), sum(stage.coset_basis), input_size, 0, 0]
        stage_records.append(_encode_record(stage.tile_basis, header, layout))
        round_records += (_encode_record(sources, [len(masks), 0, 0, 0], layout) for sources, masks in rounds)
        thread_masks = list(itertools.chain.from_iterable(masks for _, masks in rounds))[::step]
        sign_masks += (
            thread_mask | restrict_z_mask(block.z_mask, stage.coset_basis) << layout.thread_bits
            for block, thread_mask in zip(blocks, thread_masks, strict=True)
        )
    index_dtype = np.int32 if layout.state_bits <= _MAX_INT32_STATE_BITS else np.int64
    return PassTables(
        np.array(stage_records, index_dtype),
        np.array(round_records, np.int32),
        np.array(sign_masks, np.int32),
    )


def _encode_record(images: list[int], header: list[int], layout: TileLayout) -> np.ndarray:
    """Return the linear map with the given images of the position bits, followed by ``header``."""
    by_thread, by_register = images[: layout.thread_bits], images[layout.thread_bits :]
    return np.concatenate([enumerate_span(by_thread), enumerate_span(by_register), header])
