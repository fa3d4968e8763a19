"""Numeric parameter values for a transpiled circuit, as estimators and devices need them."""

import numpy as np
import torch
from qiskit import QuantumCircuit

from qphn.circuits.angles import AngleMap
from qphn.circuits.gates import circuit_of, list_gates
from qphn.circuits.lowering import substitute_angles
from qphn.execution.angles import Angles


class ParameterBinder:
    """Replaces each expression that the transpiler left in a lowered circuit by a plain parameter.

    Attributes:
        circuit: The circuit without expressions.
    """

    def __init__(self, transpiled: QuantumCircuit) -> None:
        gates, expressions = substitute_angles(list_gates(transpiled))
        self.circuit = circuit_of(gates, transpiled.num_qubits)
        self._angle_indices = [angle.index for angle in transpiled.parameters]
        self._angle_map = AngleMap(expressions, list(transpiled.parameters), [])

    def compute_values(self, angles: Angles) -> np.ndarray:
        """Return the values of ``circuit.parameters`` for each row of the lowered circuit's ``angles``."""
        used = angles._replace(parameter_indices=angles.parameter_indices[self._angle_indices]).dense()
        return self._angle_map.compute_dense(torch.from_numpy(used), torch.empty(0)).numpy()
