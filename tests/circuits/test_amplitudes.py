"""Amplitude encoding, against ``Statevector`` and a dense matrix product in torch."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Operator
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qphn
from tests.reference import assert_matches_statevector, build_layer, make_tensor

BACKENDS = {
    "Simulator": qphn.Simulator,
    "Aer": qphn.Aer,
    "Primitive": lambda: qphn.Primitive(StatevectorEstimator()),
    "shots": lambda: qphn.Simulator(10**16, seed=0),
    "noise": lambda: qphn.Simulator(noise="fake_manila", noise_scale=0),
}
# Rows with zero blocks, where the angles of the textbook preparation have no derivative.
ROWS = [[0.3, -1, 2, 0.5, 1, 1, -4, 0.1], [0, 0, 0, 0, 0, 3, 0, 0], [1, 2, 0, 0, 0, 0, 0, 0], [1] * 8]


def compute_reference(layer, ansatz, x):
    state = torch.from_numpy(Operator(ansatz.assign_parameters(layer.weight.tolist())).data.real) @ x.T
    probabilities = (state / state.norm(dim=0)).T.square()
    return (
        probabilities
        @ torch.from_numpy(
            np.array([o.to_matrix().diagonal().real for o in layer.neural_network.observables])
        ).T
    )


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    "outputs",
    [["IIZ", "ZZI"], qphn.Probabilities(), qphn.Probabilities([2, 0], [1, 0, 2, 1])],
    ids=["Z", "all", "table"],
)
def test_amplitude_encoding_has_exact_values_and_input_gradients(name, outputs):
    ansatz = real_amplitudes(3, reps=1)
    layer = build_layer(raw_feature_vector(8).compose(ansatz), outputs, backend=BACKENDS[name]())
    x = make_tensor(ROWS, grad=True)
    actual, expected = layer(x), compute_reference(layer, ansatz, x)
    tolerance, grad_outputs = 1e-6 if name == "shots" else 1e-10, torch.rand_like(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)
    gradients = (torch.autograd.grad(y, x, grad_outputs) for y in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=10 * tolerance)


def test_amplitude_encoding_has_higher_derivatives():
    ansatz = real_amplitudes(3, reps=1)
    layer, x = build_layer(raw_feature_vector(8).compose(ansatz), ["IIZ"]), make_tensor(ROWS[:1], grad=True)
    assert torch.autograd.gradgradcheck(layer, x)
    assert torch.autograd.gradcheck(layer, x, check_forward_ad=True)
    expected = torch.func.hessian(lambda x: compute_reference(layer, ansatz, x))(x)
    torch.testing.assert_close(torch.func.hessian(layer)(x), expected)


@pytest.mark.parametrize("register_count", [1, 2])
def test_amplitude_encoding_on_any_qubits_matches_statevector(register_count):
    circuit = QuantumCircuit(5)
    circuit.h(2)
    circuit.compose(raw_feature_vector(4), [3, 0], inplace=True)
    if register_count == 2:
        second = raw_feature_vector(4)
        circuit.compose(
            second.assign_parameters([2 * circuit.parameters[0], 1, 0.5, -1]), [1, 4], inplace=True
        )
    circuit.compose(real_amplitudes(5, reps=1), inplace=True)
    assert_matches_statevector(build_layer(circuit, ["IXIIZ", {"ZYYII": 2, "IIIII": 1}]))


def test_amplitude_encoding_is_independent_of_the_scale():
    layer = build_layer(raw_feature_vector(8), qphn.Probabilities())
    expected = make_tensor(ROWS[0]).square() / make_tensor(ROWS[0]).square().sum()
    for scale in (1e-200, 1, 1e200):
        torch.testing.assert_close(layer(scale * make_tensor(ROWS[0])), expected)


@pytest.mark.parametrize("backend", [qphn.Simulator(), qphn.Simulator(10)], ids=repr)
def test_amplitude_encoding_names_a_zero_row(backend):
    with pytest.raises(ValueError, match="row 1 of the inputs is a zero vector"):
        build_layer(raw_feature_vector(2), backend=backend)(make_tensor([[1, 0], [0, 0]]))
