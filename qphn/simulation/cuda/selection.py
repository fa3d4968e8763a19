"""Decide whether a circuit whose angles are on a CUDA device runs there or on the CPU engine."""

import functools
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

import torch
lazy from triton.runtime import driver

from qphn.execution.interface import Executable
from qphn.simulation.planning.partition import CircuitPartition
from qphn.simulation.planning.selection import CostModel
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import TensorNetworkPlan
lazy from qphn.simulation.cuda.engine import CudaExpectations

_MIN_COMPUTE_CAPABILITY = (8, 0)  # Triton's own limit
# A low estimate of how many times as fast as the CPU engine a GPU simulates a statevector.
_STATEVECTOR_SPEEDUP = 64
# A wider statevector may not fit in the memory of a GPU, so it never replaces a tensor network.
_MAX_PREFERRED_QUBITS = 26


def create_cuda_executable(
    partition: CircuitPartition,
    cpu_plans: Sequence[StatevectorPlan | TensorNetworkPlan],
    cpu_cost_model: CostModel,
    device: torch.device,
) -> Executable | None:
    """Return the executable for ``device``, or ``None`` if the CPU engine should run ``cpu_plans``."""
    if is_cpu_cheaper(partition, cpu_plans, cpu_cost_model) or not supports_triton(device):
        return None
    return CudaExpectations(partition, device)


def is_cpu_cheaper(
    partition: CircuitPartition,
    cpu_plans: Sequence[StatevectorPlan | TensorNetworkPlan],
    cpu_cost_model: CostModel,
) -> bool:
    """Return whether the CPU's tensor networks save more time than statevectors on a GPU do."""
    cpu_cost = statevector_cost = 0.0
    for subcircuit, plan in zip(partition.subcircuits, cpu_plans, strict=True):
        if isinstance(plan, StatevectorPlan):
            cost = cpu_cost_model.estimate_statevector_cost(plan)
            cpu_cost, statevector_cost = cpu_cost + cost, statevector_cost + cost
        elif subcircuit.num_qubits > _MAX_PREFERRED_QUBITS:
            return True
        else:
            cpu_cost += cpu_cost_model.estimate_network_cost(plan)
            statevector_cost += cpu_cost_model.estimate_statevector_cost(StatevectorPlan(subcircuit))
    return cpu_cost * _STATEVECTOR_SPEEDUP < statevector_cost


@functools.cache
def supports_triton(device: torch.device) -> bool:
    """Return whether Triton is installed and can compile for ``device``."""
    if find_spec("triton") is None or torch.version.hip:
        return False
    if torch.cuda.get_device_capability(device) < _MIN_COMPUTE_CAPABILITY:
        return False
    try:
        driver.active.get_current_target()  # builds Triton's launcher, which needs a C compiler
    except Exception as error:
        warnings.warn(f"circuits run on the CPU, since Triton failed to start: {error}", stacklevel=1)
        return False
    return True
