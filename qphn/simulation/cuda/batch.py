"""Group subcircuits into batches, each of which runs in one sequence of kernel launches."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from qphn.simulation.cuda.layout import TileLayout, TileOptions
from qphn.simulation.cuda.observable_tables import build_observable_tables
from qphn.simulation.cuda.rotation_tables import RotationEncoder
from qphn.simulation.cuda.stage_tables import build_pass_tables, schedule_blocks
from qphn.simulation.planning.program import Block
from qphn.simulation.planning.statevector import StatevectorPlan

_MAX_BATCH_SIZE = 1024  # subcircuits
# The stages whose partial generator sums are held at once. They then take less memory than the state.
_STAGES_PER_SEGMENT = 16
_IDENTITY_BLOCK = Block([], x_mask=1, z_mask=1)


class Launch(NamedTuple):
    """One launch of ``run_stage``, on ``tile_count`` tiles of each state."""

    first_stage: int
    tile_count: int


class Segment(NamedTuple):
    """Consecutive launches, and the range of their blocks."""

    launches: list[Launch]
    block_start: int
    block_stop: int


class CircuitBatch:
    """The tables of either one subcircuit, or several of one width whose states each fit in a tile.

    Attributes:
        num_qubits: The most qubits of any of the subcircuits.
        segments: The launches of the forward pass.
    """

    def __init__(self, plans: Sequence[StatevectorPlan], column_count: int, layout: TileLayout) -> None:
        self.layout, self.column_count, self.subcircuit_count = layout, column_count, len(plans)
        self.num_qubits = max(plan.num_qubits for plan in plans)
        stages = [s for plan in plans for s in schedule_blocks(plan.blocks or [_IDENTITY_BLOCK], layout)]
        blocks = [block for stage in stages for block in stage.blocks]
        self.block_count, self.rotation_count = len(blocks), sum(len(block.gates) for block in blocks)
        self.rotation_encoder = RotationEncoder(blocks)
        self.forward_tables = build_pass_tables(stages, layout, is_adjoint=False)
        self.adjoint_tables = build_pass_tables(stages, layout, is_adjoint=True)
        self.observable_tables = build_observable_tables(plans, column_count, layout)
        if layout.tile_count == 1:
            self.segments = [Segment([Launch(0, 1)], 0, len(blocks))]
        else:
            starts = [0, *itertools.accumulate(len(stage.blocks) for stage in stages)]
            launches = [Launch(k, 1 << len(stage.stage.coset_basis)) for k, stage in enumerate(stages)]
            self.segments = [
                Segment(list(members), starts[members[0].first_stage], starts[members[-1].first_stage + 1])
                for members in itertools.batched(launches, _STAGES_PER_SEGMENT)  # noqa: B911
            ]


def build_batches(
    plans: Sequence[StatevectorPlan], column_count: int, options: TileOptions
) -> list[CircuitBatch]:
    """Return batches that together hold each of ``plans`` once. The plans must have no terminal block."""
    plans_by_layout = defaultdict(list)
    for plan in plans:
        # A bit above every x mask is 0 in every amplitude that is not zero, so the state omits it.
        width = max((block.x_mask.bit_length() for block in plan.blocks), default=1)
        plans_by_layout[TileLayout.from_width(width, options)].append(plan)
    batches: list[CircuitBatch] = []
    for layout, members in plans_by_layout.items():
        size = _MAX_BATCH_SIZE if layout.tile_count == 1 else 1
        batches += (
            CircuitBatch(members[k : k + size], column_count, layout) for k in range(0, len(members), size)
        )
    return batches
