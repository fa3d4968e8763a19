"""The cost and the runner of tensor-network plans."""

import math
from collections.abc import Sequence

from qphn.execution.memory import get_memory_limit
from qphn.simulation.cpu.runner import ProgramRunner, SimdLayout
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS, VECTOR_BYTES
from qphn.simulation.cpu.tensor_network import run_network_adjoint, run_network_forward
from qphn.simulation.planning.tensor_network import TensorNetworkPlan, build_network_program


def count_network_operations(plan: TensorNetworkPlan) -> int:
    """Return the estimated vector operations of one tile's forward pass."""
    return 2 * plan.multiply_add_count + 50 * len(plan.products)


def estimate_network_cost(plan: TensorNetworkPlan) -> float:
    """Return ``count_network_operations``, or infinity if the tensors exceed the memory limit."""
    fits_memory = 2 * VECTOR_BYTES * plan.value_count <= get_memory_limit()
    return count_network_operations(plan) if fits_memory else math.inf


def create_network_runner(plans: Sequence[TensorNetworkPlan]) -> ProgramRunner:
    """Return the runner that contracts all of ``plans`` in one kernel call. Rows are always the lanes."""
    scratch_size = 2 * max(plan.value_count for plan in plans)
    layout = SimdLayout(FLOAT64_LANE_BITS, scratch_size, 0, sum(map(count_network_operations, plans)))
    return ProgramRunner(
        build_network_program(plans), (run_network_forward, run_network_adjoint), layout, layout
    )
