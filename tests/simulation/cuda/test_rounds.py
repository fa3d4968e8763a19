import numpy as np
import pytest

import qphn
from qphn.circuits.lowering import lower_circuit
from qphn.simulation.cuda.layout import TileLayout, TileOptions
from qphn.simulation.cuda.rounds import group_commuting_blocks, plan_rounds
from qphn.simulation.cuda.stage_tables import schedule_blocks
from qphn.simulation.planning.partition import Subcircuit
from qphn.simulation.planning.stages import enumerate_span
from qphn.simulation.planning.statevector import StatevectorPlan

OPTIONS = TileOptions(max_tile_bits=12, register_bits=4, contiguous_bits=3)


def test_group_commuting_blocks_moves_a_block_only_past_those_that_it_commutes_with():
    masks = [(1, 1), (1, 1), (2, 2), (1, 3), (4, 4), (2, 2)]
    assert group_commuting_blocks(masks, TileLayout.from_width(12, OPTIONS)) == [[0, 2, 4], [1], [3], [5]]


@pytest.mark.parametrize("num_qubits", [3, 8, 12, 17])
def test_plan_rounds_permutes_within_rows_and_without_bank_conflicts(num_qubits):
    gates = lower_circuit(qphn.reuploading(num_qubits, layers=5))[0].gates
    plan = StatevectorPlan(Subcircuit(gates, num_qubits, []))
    layout = TileLayout.from_width(num_qubits, OPTIONS)
    positions = np.arange(1 << layout.tile_bits)
    for stage in schedule_blocks(plan.blocks, layout):
        for sources, sign_masks in plan_rounds(stage.groups, layout):
            permutation = enumerate_span(sources)
            assert np.array_equal(np.sort(permutation), positions)
            assert not ((permutation ^ positions) % (1 << layout.row_bits)).any()
            if sign_masks:  # the last round cannot choose its frame
                assert (np.sort(permutation.reshape(-1, 32) % 32) == np.arange(32)).all()
