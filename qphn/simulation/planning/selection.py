"""Select the simulation method for a subcircuit by an engine's cost model."""

from typing import Protocol

from qphn.execution.memory import check_memory
from qphn.simulation.planning.partition import Subcircuit
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import TensorNetworkPlan, estimate_site_cost


class CostModel(Protocol):
    """An engine's estimates of run time, in multiples of the time of one operation of a tensor network."""

    def estimate_statevector_cost(self, plan: StatevectorPlan) -> float:
        """Return the cost of a forward pass of ``plan``."""

    def estimate_network_cost(self, plan: TensorNetworkPlan) -> float:
        """Return the cost of a forward pass of ``plan``, or infinity if it does not fit in memory."""


def select_method(subcircuit: Subcircuit, cost_model: CostModel) -> StatevectorPlan | TensorNetworkPlan:
    """Return the plan of ``subcircuit`` that ``cost_model`` estimates to be cheaper.

    Raises:
        ValueError: If that is a statevector that does not fit in the host's memory.
    """
    statevector_plan = StatevectorPlan(subcircuit)
    statevector_cost = cost_model.estimate_statevector_cost(statevector_plan)
    if estimate_site_cost(subcircuit) < statevector_cost:
        network_plan = TensorNetworkPlan(subcircuit)
        if cost_model.estimate_network_cost(network_plan) < statevector_cost:
            return network_plan
    check_memory(subcircuit.num_qubits, noisy=False)
    return statevector_plan
