"""The CPU engine's estimates of run time, by which it selects a method."""

from qphn.execution.memory import fits_memory
from qphn.simulation.cpu.network_engine import estimate_network_cost
from qphn.simulation.cpu.simd import FLOAT64_LANE_COUNT
from qphn.simulation.cpu.statevector_engine import count_statevector_operations
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import TensorNetworkPlan

# A network takes as long for one row as for a full tile, so it must be this much cheaper for a full tile.
_MIN_NETWORK_SPEEDUP = 2


class CpuCostModel:
    """The cost of a tile of float64 rows, in vector operations."""

    def estimate_statevector_cost(self, plan: StatevectorPlan) -> float:
        return count_statevector_operations(plan) // _MIN_NETWORK_SPEEDUP

    def estimate_network_cost(self, plan: TensorNetworkPlan) -> float:
        return estimate_network_cost(plan)

    def count_statevector_rows(self, plan: TensorNetworkPlan) -> int:
        """Return the most rows, short of a tile, that are cheaper as statevectors than as ``plan``."""
        if not fits_memory(plan.num_qubits, copies=2):
            return 0
        row_cost = self.estimate_statevector_cost(StatevectorPlan(plan.subcircuit)) / FLOAT64_LANE_COUNT
        return sum(k * row_cost < self.estimate_network_cost(plan) for k in range(1, FLOAT64_LANE_COUNT))
