"""Probabilities and projectors. Statistical checks are seeded, and allow 4 to 5 standard errors."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2, z_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector
from qiskit_aer.noise import NoiseModel, ReadoutError

import qphn
from tests.reference import (
    assert_matches_statevector,
    bind_circuit,
    build_circuit,
    build_layer,
    generate_problems,
    make_tensor,
)

x = Parameter("x")


def compute_probabilities(layer, rows, qubits=None):
    return np.array([Statevector(bind_circuit(layer, row)).probabilities(qubits) for row in rows])


@settings(max_examples=25)
@given(problem=generate_problems(), data=st.data())
def test_probabilities_match_statevector_on_random_circuits(problem, data):
    circuit = problem[0]
    qubits = data.draw(st.lists(st.integers(0, circuit.num_qubits - 1), min_size=1, unique=True))
    modulus = data.draw(st.sampled_from([2, 3, 64]))
    layer = build_layer(circuit, qphn.Probabilities(qubits, lambda outcome: outcome % modulus))
    rows = torch.rand(2, layer.neural_network.num_inputs).double()
    expected = [
        np.bincount(np.arange(len(p)) % modulus, p) for p in compute_probabilities(layer, rows, qubits)
    ]
    np.testing.assert_allclose(layer(rows).detach(), expected, rtol=0, atol=1e-10)
    assert_matches_statevector(layer)


@pytest.mark.parametrize("backend", [qphn.Aer(), qphn.Primitive(StatevectorEstimator())], ids=repr)
def test_probabilities_match_statevector_on_other_backends(backend):
    layer = build_layer(qphn.reuploading(3), qphn.Probabilities([2, 0]), backend=backend)
    rows = torch.rand(2, 3).double()
    np.testing.assert_allclose(layer(rows).detach(), compute_probabilities(layer, rows, [2, 0]), atol=1e-10)
    assert_matches_statevector(layer)


def test_probabilities_pass_gradgradcheck():
    layer = build_layer(qphn.reuploading(2), qphn.Probabilities())
    assert torch.autograd.gradgradcheck(layer, make_tensor([[0.2, 0.9]], grad=True))


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer])
@pytest.mark.parametrize("num_qubits", [2, 7], ids=["from Pauli terms", "from outcomes"])
def test_counts_are_multinomial(backend, num_qubits):
    circuit = build_circuit(num_qubits, ("ry", x, range(num_qubits)), ("cx", 0, 1))
    layer = build_layer(circuit, qphn.Probabilities(), backend=backend(200, seed=0))
    shots = 200
    rows = torch.ones(1500, 1)
    (expected,), counts = compute_probabilities(layer, [[1.0]]), shots * layer(rows.double()).detach().numpy()
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    np.testing.assert_allclose(counts.sum(axis=1), shots)
    covariance = shots * (np.diag(expected) - np.outer(expected, expected))
    assert (
        abs(counts.mean(axis=0) - shots * expected) < 4.5 * np.sqrt(covariance.diagonal() / len(rows))
    ).all()
    np.testing.assert_allclose(np.cov(counts[:, :4].T), covariance[:4, :4], atol=0.16 * covariance.max())
    np.testing.assert_allclose(qphn.standard_error(layer, [1.0])[0], np.sqrt(covariance.diagonal()) / shots)


@pytest.mark.parametrize("num_qubits", [2, 7])
def test_probabilities_have_readout_error_and_mitigation(num_qubits):
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.2, 0.8]]))
    layer = build_layer(qphn.reuploading(num_qubits), qphn.Probabilities())
    rows = torch.rand(2, num_qubits).double()
    exact, confusion = compute_probabilities(layer, rows), np.ones((1, 1))
    for _ in range(num_qubits):
        confusion = np.kron(confusion, [[0.9, 0.1], [0.2, 0.8]])
    for resilience, expected in enumerate([exact @ confusion, exact]):
        noisy = qphn.with_backend(layer, qphn.Simulator(noise=model, resilience=resilience))
        np.testing.assert_allclose(noisy(rows).detach(), expected, atol=1e-10)


def test_probabilities_run_through_runtime():
    layer = build_layer(
        qphn.reuploading(2), qphn.Probabilities(), backend=qphn.Runtime("fake_manila", resilience=1, seed=0)
    )
    rows = torch.rand(2, 2).double()
    np.testing.assert_allclose(layer(rows).detach(), compute_probabilities(layer, rows), atol=0.05)


def test_probabilities_of_two_qubits_among_60_use_the_tensor_network():
    circuit = z_feature_map(60, reps=1).compose(efficient_su2(60, reps=1, entanglement="linear"))
    layer, rows = build_layer(circuit, qphn.Probabilities([58, 59])), torch.rand(2, 60).double()
    parity = build_layer(circuit, "ZZ" + "I" * 58, layer.weight)
    torch.testing.assert_close(layer(rows) @ make_tensor([[1], [-1], [-1], [1]]), parity(rows))


def test_interpret_may_return_tuples():
    layer = build_layer(
        qphn.reuploading(3), qphn.Probabilities(interpret=lambda k: (k & 1, k >> 1), output_count=(2, 4))
    )
    rows = torch.rand(5, 3).double()
    np.testing.assert_allclose(
        layer(rows).detach(), compute_probabilities(layer, rows).reshape(5, 4, 2).mT, atol=1e-12
    )
    assert layer.neural_network.backward(rows.numpy(), layer.weight.tolist())[1].shape == (5, 2, 4, 18)


@pytest.mark.parametrize(
    ("num_qubits", "options", "message"),
    [
        (2, {"qubits": [0, 0]}, "different qubits"),
        (2, {"qubits": [2]}, "at most 1, got 2"),
        (40, {}, "1 to 24"),
        (2, {"interpret": lambda k: k / 2}, "integer"),
        (2, {"interpret": lambda k: k - 1}, "outcome 0 has the index -1"),
        (2, {"output_count": 3}, "outcome 3.*output_count=3"),
        (2, {"interpret": lambda k: (k, k), "output_count": 4}, r"\[0, 0\]"),
    ],
)
def test_probabilities_name_invalid_arguments(num_qubits, options, message):
    with pytest.raises(ValueError, match=message):
        build_layer(qphn.reuploading(num_qubits), qphn.Probabilities(**options))


def test_load_state_dict_rejects_other_probabilities():
    layers = [
        build_layer(qphn.reuploading(2), qphn.Probabilities(interpret=table))
        for table in ([0, 1, 1, 0], [0, 0, 1, 1])
    ]
    with pytest.raises(ValueError, match="other observables"):
        layers[0].load_state_dict(layers[1].state_dict())


@pytest.mark.parametrize("backend", [qphn.Simulator(), qphn.Aer(), qphn.Simulator(10**16, seed=0)], ids=repr)
def test_wide_projectors_match_their_pauli_expansion(backend):
    observables = [
        SparseObservable.from_list([("01+-rl0Z", 2), ("IIIIIIXY", 0.5), ("IIIIIIII", 1), ("00+-rl0I", -1)]),
        SparsePauliOp("ZIIIIIIZ"),
    ]
    circuit = qphn.reuploading(8)
    actual = build_layer(circuit, observables, backend=backend)
    expected = build_layer(
        circuit, [SparsePauliOp.from_sparse_observable(observables[0]), observables[1]], actual.weight
    )
    rows = torch.rand(2, 8).double()
    values = [layer(rows) for layer in (actual, expected)]
    torch.testing.assert_close(*values, rtol=0, atol=1e-7)
    gradients = (
        torch.autograd.grad(y.sum(), layer.weight)
        for y, layer in zip(values, (actual, expected), strict=True)
    )
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-7)


def test_projector_on_20_qubits_is_not_expanded():
    layer = build_layer(build_circuit(20, ("ry", x, range(20))), SparseObservable("0" * 19 + "+"))
    assert layer(make_tensor([0.4])).item() == pytest.approx(math.cos(0.2) ** 38 * (1 + math.sin(0.4)) / 2)
    assert "sums" not in vars(layer.neural_network.measurement)
