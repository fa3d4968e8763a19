"""Exact simulation from an initial state that each row gives as real amplitudes."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from qphn.circuits.gates import Gate
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.memory import check_memory
from qphn.simulation.cpu.runner import EncodedAngles
from qphn.simulation.cpu.simulation import Simulation, Tape
from qphn.simulation.planning.outcomes import build_outcome_map
from qphn.simulation.planning.partition import ObservableTerm, Subcircuit
from qphn.simulation.planning.statevector import StatevectorPlan


class AmplitudeEncodedCircuit:
    """A circuit whose first qubits start in a real state that differs between rows.

    ``amplitudes`` has shape ``(row_count, 2 ** encoded_qubit_count)``, with qubit 0 as the lowest bit of the
    column. The caller normalises it: the outputs are quadratic forms in it, plus any identity terms.

    Args:
        gates: The gates that follow the state preparation, from a lowered circuit.
        num_qubits: The number of qubits, all of which are simulated together.
        encoded_qubit_count: The number of qubits that the amplitudes describe. The others start in |0⟩.
        measurement: The observables, or the qubits whose outcome probabilities are the outputs. The first
            of those is an outcome's lowest bit.

    Attributes:
        num_outputs: The number of observables or of outcomes.
    """

    def __init__(
        self,
        gates: list[Gate],
        num_qubits: int,
        encoded_qubit_count: int,
        measurement: PauliSums | Sequence[int],
    ) -> None:
        if not 0 < encoded_qubit_count <= num_qubits:
            raise ValueError(
                f"encoded_qubit_count must be from 1 to num_qubits={num_qubits}, got {encoded_qubit_count}"
            )
        check_memory(num_qubits, noisy=False)
        self._amplitude_count = 1 << encoded_qubit_count
        terms, self._identity_values = [], np.zeros(1)
        if isinstance(measurement, PauliSums):
            self.num_outputs = measurement.num_outputs
            paulis = measurement.terms
            self._identity_values = measurement.matrix([k for k, p in enumerate(paulis) if not p]).sum(axis=0)
            for pauli, weights in zip(paulis, measurement.weights, strict=True):
                terms += [ObservableTerm(pauli, *column_weight) for column_weight in weights.items() if pauli]
        else:
            self.num_outputs = 1 << len(measurement)
        plan = StatevectorPlan(Subcircuit(gates, num_qubits, terms), encoded_qubit_count=encoded_qubit_count)
        outcome_map = None if isinstance(measurement, PauliSums) else build_outcome_map(plan, measurement)
        self._simulation = Simulation([plan], self.num_outputs, outcome_map)

    def select_method(self, config: ExecutionConfig) -> Self:
        """Return the circuit that simulates in the precision that suits ``config.dtype``."""
        if config.dtype is torch.float64:
            return self
        variant = copy.copy(self)
        variant._simulation = self._simulation.in_single_precision
        return variant

    def run(self, angles: Angles, amplitudes: np.ndarray) -> np.ndarray:
        """Return the outputs, with shape ``(row_count, num_outputs)``."""
        return (
            self._simulation.run_forward(self._encode_angles(angles, amplitudes)).columns
            + self._identity_values
        )

    def run_with_tape(self, angles: Angles, amplitudes: np.ndarray) -> tuple[np.ndarray, Tape]:
        """Return the result of ``run``, and a tape that saves one ``compute_vjp`` a forward pass."""
        tape = self._simulation.run_forward(self._encode_angles(angles, amplitudes), record_tape=True)
        return tape.columns + self._identity_values, tape

    def compute_vjp(
        self,
        angles: Angles,
        amplitudes: np.ndarray,
        grad_outputs: np.ndarray,
        requires_grad: np.ndarray,
        tape: Tape | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gradients of ``(grad_outputs * outputs).sum()``. The tape is consumed.

        Returns:
            The two gradients of ``Adjoint.pullback``, and the gradient by ``amplitudes``.
        """
        encoded = self._encode_angles(angles, amplitudes)._replace(
            amplitude_gradients=np.zeros(amplitudes.shape)
        )
        grad_outputs = np.ascontiguousarray(grad_outputs, dtype=float)
        gradients = self._simulation.run_adjoint(encoded, grad_outputs, requires_grad, tape)
        return *gradients, encoded.amplitude_gradients

    def _encode_angles(self, angles: Angles, amplitudes: np.ndarray) -> EncodedAngles:
        expected_shape = angles.row_count, self._amplitude_count
        if amplitudes.shape != expected_shape:
            raise ValueError(f"amplitudes must have shape {expected_shape}, got {amplitudes.shape}")
        return EncodedAngles(
            *angles, np.ascontiguousarray(amplitudes, dtype=float), np.empty((len(amplitudes), 0))
        )
