import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qphn


@pytest.fixture
def x():
    return np.linspace(-3, 3, 60)[:, None]


@pytest.fixture
def cosine_phn():
    """A PHN that computes 2 cos x + x / 2. One shot of its circuit has the variance sin² x."""
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x") + Parameter("w"), 0)
    model = qphn.PHN(qphn.QuantumLayer(circuit, initial_weights=[0.0]), torch.nn.Linear(1, 1)).double()
    for weight, value in (
        (model.quantum_weight, 2),
        (model.classical.weight, 0.5),
        (model.classical.bias, 0),
    ):
        torch.nn.init.constant_(weight, value)
    return model


@pytest.fixture
def y(x):
    return 2 * np.cos(x) + x / 2
