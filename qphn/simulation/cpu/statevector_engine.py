"""The cost, the SIMD layouts and the runner of statevector plans."""

from collections.abc import Sequence

import numpy as np

from qphn.simulation.cpu.expectation import HADAMARD_SIZE
from qphn.simulation.cpu.runner import ProgramRunner, SimdLayout
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS
from qphn.simulation.cpu.statevector import count_state_vectors, run_adjoint, run_forward
from qphn.simulation.cpu.threads import FLOAT64, LANE_BITS
from qphn.simulation.planning.outcomes import OutcomeMap, build_statevector_program
from qphn.simulation.planning.statevector import StatevectorPlan

# From this width, the states of a tile of rows exceed a core's cache, so amplitudes are always the lanes.
AMPLITUDE_SIMD_MIN_QUBITS = 13


def count_statevector_operations(
    plan: StatevectorPlan, row_bits: int = FLOAT64_LANE_BITS, lane_bits: int = FLOAT64_LANE_BITS
) -> int:
    """Return the estimated vector operations of one tile's forward pass."""
    term_operations = count_state_vectors(plan.num_qubits, row_bits, lane_bits) * (4 + 2 * len(plan.terms))
    block_vectors = sum(count_state_vectors(block.num_qubits, row_bits, lane_bits) for block in plan.blocks)
    return term_operations + 8 * block_vectors


def create_statevector_runner(
    plans: Sequence[StatevectorPlan], dtype: np.dtype = FLOAT64, outcome_map: OutcomeMap | None = None
) -> ProgramRunner:
    """Return the runner that simulates all of ``plans`` in one kernel call, with states of ``dtype``.

    With ``outcome_map``, its outputs are the outcome probabilities of the only plan.
    """
    program, lane_bits = build_statevector_program(plans, outcome_map), LANE_BITS[dtype]

    def create_layout(row_bits: int) -> SimdLayout:
        state_sizes = [2 * count_state_vectors(plan.num_qubits, row_bits, lane_bits) for plan in plans]
        scratch_size = HADAMARD_SIZE + len(program.terms) + 2 * max(state_sizes)
        operation_count = sum(count_statevector_operations(plan, row_bits, lane_bits) for plan in plans)
        return SimdLayout(row_bits, scratch_size, sum(state_sizes), operation_count)

    is_narrow = all(plan.num_qubits < AMPLITUDE_SIMD_MIN_QUBITS for plan in plans)
    row_layout = create_layout(lane_bits if is_narrow else 0)
    return ProgramRunner(program, (run_forward, run_adjoint), row_layout, create_layout(0), dtype)
