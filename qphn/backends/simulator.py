"""The built-in simulator."""

from collections.abc import Callable
from typing import final

import numpy as np

from qphn.backends.local import LocalBackend
from qphn.circuits.gates import Gate
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles
from qphn.execution.interface import Adjoint, Executable
from qphn.simulation.planning.partition import CircuitPartition, MeasuredSubcircuit
lazy from qphn.noise.circuits import MeasurableCircuit
lazy from qphn.simulation.cpu.amplitude_encoding import AmplitudeEncodedCircuit
lazy from qphn.simulation.cpu.engine import ExactExpectations, ExactProbabilities, StatevectorProbabilities
lazy from qphn.simulation.cpu.measurement_engine import compile_measurements
lazy from qphn.simulation.cpu.pauli_engine import NoisyProbabilities
lazy from qphn.simulation.sampling import MeasuredExpectations


@final
class Simulator(LocalBackend):
    """The built-in simulator, and the default backend. With no arguments it is exact.

    It uses up to ``torch.get_num_threads()`` threads.
    """

    def _compile_expectations(self, partition: CircuitPartition) -> Executable:
        return ExactExpectations(partition)

    def _compile_measurements(
        self, circuit: MeasurableCircuit, sums: PauliSums, *, sampled: bool
    ) -> Executable:
        return MeasuredExpectations(circuit, sums, compile_measurements, sampled=sampled)

    def _compile_exact_probabilities(self, subcircuit: MeasuredSubcircuit) -> Adjoint:
        return ExactProbabilities(subcircuit)

    def _compile_amplitude_circuit(
        self, gates: list[Gate], num_qubits: int, encoded_qubit_count: int, measurement: PauliSums | list[int]
    ) -> AmplitudeEncodedCircuit:
        return AmplitudeEncodedCircuit(gates, num_qubits, encoded_qubit_count, measurement)

    def _compile_probabilities(
        self, subcircuits: list[MeasuredSubcircuit]
    ) -> Callable[[Angles], list[np.ndarray]]:
        engines = [NoisyProbabilities(s) if s.noisy else StatevectorProbabilities(s) for s in subcircuits]
        return lambda angles: [engine(angles) for engine in engines]
