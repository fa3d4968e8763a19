"""The exact executables of the CPU engine."""

import copy
import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from qphn.circuits.gates import circuit_of, is_unbound, list_gates
from qphn.execution.angles import Angles, AngleTensors
from qphn.execution.binding import ParameterBinder
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.interface import Adjoint, Executable
from qphn.execution.memory import check_memory
from qphn.simulation.cpu.cost_model import CpuCostModel
from qphn.simulation.cpu.simulation import Simulation, Tape
from qphn.simulation.planning.outcomes import build_outcome_map
from qphn.simulation.planning.partition import CircuitPartition, MeasuredSubcircuit, Subcircuit
from qphn.simulation.planning.selection import select_method
from qphn.simulation.planning.statevector import StatevectorPlan
lazy from qphn.simulation.cpu.tangent_engine import TangentEngine
lazy from qphn.simulation.cuda.selection import create_cuda_executable


class _SimulationExecutable(Adjoint):
    """An executable whose outputs are the columns of a ``Simulation``."""

    _simulation: Simulation

    def select_method(self, config: ExecutionConfig) -> Executable:
        return self if config.dtype is torch.float64 else self._single_precision_variant

    def run(self, angles: Angles) -> np.ndarray:
        return self._simulation.run_forward(angles).columns

    def record(self, angles: Angles) -> tuple[np.ndarray, Tape]:
        tape = self._simulation.run_forward(angles, record_tape=True)
        return tape.columns, tape

    def pullback(
        self, angles: Angles, grad_outputs: np.ndarray, requires_grad: np.ndarray, tape: Tape | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._simulation.run_adjoint(angles, grad_outputs, requires_grad, tape)

    def supports_tangents(self, order: int) -> bool:
        return order <= self._tangent_engine.max_order

    def propagate_tangents(
        self,
        angles: AngleTensors,
        directions: Sequence[Sequence[Tensor | None]],
        grad_outputs: Tensor | None,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
    ) -> tuple[Tensor, list[Tensor | None]]:
        return self._tangent_engine.propagate(angles, directions, grad_outputs, requires_grad, config)

    @property
    @abstractmethod
    def _tangent_engine(self) -> TangentEngine: ...

    @functools.cached_property
    def _single_precision_variant(self) -> Self:
        variant = copy.copy(self)
        variant._simulation = self._simulation.in_single_precision
        return variant


class ExactExpectations(_SimulationExecutable):
    """Exact expectation values and their adjoint gradient.

    Attributes:
        partition: The subcircuits, and the way in which their columns combine into outputs.
        plans: The plan that was selected for each subcircuit.
    """

    def __init__(self, partition: CircuitPartition) -> None:
        self.num_outputs, self.partition = partition.num_outputs, partition
        self.plans = [select_method(subcircuit, CpuCostModel()) for subcircuit in partition.subcircuits]
        self._simulation = Simulation(self.plans, partition.num_columns)
        self._cuda_executables: dict[torch.device, Executable | None] = {}

    def select_method(self, config: ExecutionConfig) -> Executable:
        if (device := config.device) is not None and device.type == "cuda":
            if device not in self._cuda_executables:
                executable = create_cuda_executable(self.partition, self.plans, CpuCostModel(), device)
                self._cuda_executables[device] = executable
            if executable := self._cuda_executables[device]:
                return executable
        return super().select_method(config)

    def run(self, angles: Angles) -> np.ndarray:
        return self.partition.outputs(self._simulation.run_forward(angles).columns)

    def record(self, angles: Angles) -> tuple[np.ndarray, Tape]:
        tape = self._simulation.run_forward(angles, record_tape=True)
        return self.partition.outputs(tape.columns), tape

    def pullback(
        self, angles: Angles, grad_outputs: np.ndarray, requires_grad: np.ndarray, tape: Tape | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.partition.num_columns > self.num_outputs:
            tape = tape or self._simulation.run_forward(angles, record_tape=True)
            grad_outputs = self.partition.pullback(tape.columns, grad_outputs)
        return self._simulation.run_adjoint(angles, grad_outputs, requires_grad, tape)

    @functools.cached_property
    def _tangent_engine(self) -> TangentEngine:
        return TangentEngine(self.plans, self.num_outputs, partition=self.partition)


class ExactProbabilities(_SimulationExecutable):
    """The exact outcome probabilities of a lowered, noiseless subcircuit, and their adjoint gradient."""

    def __init__(self, subcircuit: MeasuredSubcircuit) -> None:
        check_memory(subcircuit.num_qubits, noisy=False)
        plan = StatevectorPlan(Subcircuit(subcircuit.gates, subcircuit.num_qubits, []))
        self.num_outputs = 1 << len(subcircuit.measured)
        self._plans, self._outcome_map = [plan], build_outcome_map(plan, subcircuit.measured)
        self._simulation = Simulation(self._plans, self.num_outputs, self._outcome_map)

    @functools.cached_property
    def _tangent_engine(self) -> TangentEngine:
        return TangentEngine(self._plans, self.num_outputs, outcome_map=self._outcome_map)


class StatevectorProbabilities:
    """The outcome probabilities of a noiseless subcircuit, whose angles may be expressions such as θ + π."""

    def __init__(self, subcircuit: MeasuredSubcircuit) -> None:
        gates, self._binder = subcircuit.gates, None
        if any(is_unbound(v) and not v.is_symbol() for gate in gates for v in gate.operation.params):
            self._binder = ParameterBinder(circuit_of(gates, subcircuit.num_qubits))
            gates = list_gates(self._binder.circuit)
        self._executable = ExactProbabilities(
            MeasuredSubcircuit(gates, subcircuit.num_qubits, subcircuit.measured)
        )

    def __call__(self, angles: Angles) -> np.ndarray:
        """Return the probabilities, with shape ``(row_count, outcome_count)``."""
        return self._executable.run(
            Angles.from_dense(self._binder.compute_values(angles)) if self._binder else angles
        )
