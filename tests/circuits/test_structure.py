import numpy as np
import pytest
import torch
from hypothesis import given, settings
from qiskit.primitives import StatevectorEstimator

import qphn
from qphn.backends.base import Angles, ExecutionConfig
from qphn.circuits.structure import find_effective_angles
from tests.reference import build_layer, generate_problems


def find_nonzero_derivatives(qnn):
    """Return which angles change the mean at a random point, without using any mask."""
    count = qnn.lowered_circuit.angle_count
    point = np.random.default_rng(0).uniform(-3, 3, count)
    values = qnn.executable.compute_moments(
        Angles.from_dense(point + np.eye(count + 1, count)).to_tensors()
    ).values
    return ((values[:-1] - values[-1]).abs() > 1e-12).any(dim=1).numpy()


@settings(max_examples=40)
@given(problem=generate_problems(max_qubits=5, max_gates=8))
def test_find_effective_angles_keeps_every_angle_with_a_gradient(problem):
    circuit, (observable, _) = problem
    qnn = build_layer(circuit, observable[0]).neural_network
    assert (
        find_effective_angles(qnn.lowered_circuit, qnn.observables) >= find_nonzero_derivatives(qnn)
    ).all()


@settings(max_examples=8)
@given(problem=generate_problems(max_qubits=3, max_gates=6))
def test_effective_angles_under_noise_keep_every_angle_with_a_gradient(problem):
    circuit, (observable, _) = problem
    qnn = build_layer(circuit, observable[0], backend=qphn.Simulator(1, "fake_manila")).neural_network
    mask = qnn.executable.select_method(ExecutionConfig(1)).effective_angles
    assert (mask >= find_nonzero_derivatives(qnn)).all()


@pytest.mark.parametrize(
    "backend",
    [
        qphn.Aer(),
        qphn.Simulator(10),
        qphn.Simulator(10, "fake_kingston"),
        qphn.Primitive(StatevectorEstimator()),
    ],
    ids=repr,
)
def test_backward_runs_no_circuit_for_a_structurally_zero_gradient(backend):
    exact = build_layer(qphn.reuploading(4, layers=2, entanglement="linear"), "IZII")
    x = torch.rand(1, 4).double()
    nonzero_count = (torch.autograd.grad(exact(x), exact.weight)[0].abs() > 1e-12).sum().item()
    qphn.with_backend(exact, backend)(x).backward()
    assert nonzero_count < 24  # of 36 weights
    assert backend.usage.circuit_count == 1 + 2 * nonzero_count
