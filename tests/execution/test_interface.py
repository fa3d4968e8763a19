"""Custom backends that implement only the NumPy methods."""

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter

from qphn.backends.base import Adjoint, Backend, Executable
from tests.reference import build_circuit, build_layer, make_tensor

CIRCUIT = build_circuit(1, ("ry", Parameter("x"), 0), ("ry", Parameter("w"), 0), ("rz", Parameter("z"), 0))


class CosineExecutable(Executable):
    num_outputs = 1

    def run(self, angles):
        return np.cos(angles.dense()[:, :2].sum(axis=1, keepdims=True))


class CosineAdjoint(CosineExecutable, Adjoint):
    def record(self, angles):
        return self.run(angles), None

    def pullback(self, angles, grad_outputs, requires_grad, tape=None):
        gradient = -grad_outputs * np.sin(angles.dense()[:, :2].sum(axis=1, keepdims=True))
        return gradient, np.array([gradient.sum(), 0])


class CosineBackend(Backend):
    def __init__(self, executable_class):
        self.executable_class = executable_class

    def compile(self, circuit, observables):
        return self.executable_class()


@pytest.mark.parametrize(
    ("executable_class", "circuit_count"), [(CosineExecutable, 2 * 5), (CosineAdjoint, 2 * 2)]
)
def test_custom_backend_gets_gradients_and_usage(executable_class, circuit_count):
    layer = build_layer(CIRCUIT, weights=[0.3, 0.9], backend=CosineBackend(executable_class))
    x = make_tensor([[0.5], [1.5]], grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad, -(x + 0.3).sin())
    assert layer.weight.grad.tolist() == pytest.approx([x.grad.sum().item(), 0])
    assert layer.backend.usage == (circuit_count, 0)
