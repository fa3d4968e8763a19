"""Networks of the kinds in Qiskit Machine Learning's tutorials, converted and compared with the originals."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorSampler
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.algorithms import VQC, NeuralNetworkClassifier
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.gradients import SPSASamplerGradient
from qiskit_machine_learning.neural_networks import SamplerQNN
from qiskit_machine_learning.optimizers import L_BFGS_B
from qiskit_machine_learning.primitives import QMLSampler
from torch import nn

import qphn


def compute_parity(outcome):
    return outcome.bit_count() % 2


def build_sampler_qnn(feature_map, ansatz, **options):
    return SamplerQNN(
        circuit=feature_map.compose(ansatz),
        input_params=feature_map.parameters,
        weight_params=ansatz.parameters,
        **options,
    )


def build_parity_classifier(**options):
    return build_sampler_qnn(
        zz_feature_map(2),
        real_amplitudes(2, reps=1),
        interpret=compute_parity,
        output_shape=2,
        input_gradients=True,
        **options,
    )


def test_parity_classifier_matches_values_and_gradients():
    reference = build_parity_classifier()
    x = np.array([[0.3, 0.9], [1.2, -0.4]])
    weights = np.linspace(0.1, 2, 4)
    actual = qphn.QuantumLayer.from_qnn(reference).neural_network
    assert isinstance(actual, SamplerQNN) and [actual.interpret(k) for k in range(4)] == [0, 1, 1, 0]
    np.testing.assert_allclose(actual.forward(x, weights), reference.forward(x, weights), atol=1e-9)
    for gradient, expected in zip(actual.backward(x, weights), reference.backward(x, weights), strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-9)


def test_torch_hybrid_matches_gradients_of_the_classical_layers():
    reference = TorchConnector(build_parity_classifier())
    layer = qphn.QuantumLayer.from_qnn(reference.neural_network, reference.weight)
    first, last, x = nn.Linear(3, 2), nn.Linear(2, 1), torch.rand(1, 3)
    gradients = [
        torch.autograd.grad(last(module(first(x))).sum(), [first.weight, module.weight, last.weight])
        for module in (layer, reference)
    ]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-5)


def test_gan_generator_without_inputs_matches_values_and_gradients():
    reference = TorchConnector(build_sampler_qnn(QuantumCircuit(3), efficient_su2(3, reps=1)))
    layer = qphn.QuantumLayer.from_qnn(reference.neural_network, reference.weight)
    values, scores = [module(torch.tensor([])) for module in (layer, reference)], torch.rand(8)
    torch.testing.assert_close(*values, rtol=0, atol=1e-6)
    gradients = (
        torch.autograd.grad(y @ scores, m.weight) for y, m in zip(values, (layer, reference), strict=True)
    )
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-6)


def test_autoencoder_with_a_swap_test_matches_values_and_gradients():
    encoding, ansatz, circuit = raw_feature_vector(4), real_amplitudes(2, reps=1), QuantumCircuit(4, 1)
    circuit.compose(encoding.compose(ansatz), [0, 1], inplace=True)
    circuit.h(3)
    circuit.cswap(3, 1, 2)
    circuit.h(3)
    circuit.measure(3, 0)
    reference = SamplerQNN(
        circuit=circuit,
        input_params=encoding.parameters,
        weight_params=ansatz.parameters,
        interpret=lambda k: k,
        output_shape=2,
    )
    actual = qphn.QuantumLayer.from_qnn(reference).neural_network
    x = np.array([[1.0, 0, 2, -1]])
    weights = np.linspace(0.1, 2, 4)
    np.testing.assert_allclose(actual.forward(x, weights), reference.forward(x, weights), atol=1e-9)
    # The original has no gradient through an amplitude encoding, so shift its weights here.
    shifted = [
        [reference.forward(x, weights + sign * shift) for sign in (1, -1)] for shift in np.eye(4) * np.pi / 2
    ]
    expected = np.stack([(plus - minus) / 2 for plus, minus in shifted], axis=-1)
    np.testing.assert_allclose(actual.backward(x, weights)[1], expected, atol=1e-9)


def test_measured_qubits_follow_the_classical_bits():
    ansatz, circuit = real_amplitudes(3, reps=1), QuantumCircuit(3, 2)
    circuit.compose(ansatz, inplace=True)
    circuit.measure([0, 2], [1, 0])
    reference, weights = SamplerQNN(circuit=circuit, weight_params=ansatz.parameters), np.linspace(0.1, 2, 6)
    actual = qphn.QuantumLayer.from_qnn(reference).neural_network
    np.testing.assert_allclose(actual.forward(None, weights), reference.forward(None, weights), atol=1e-9)


def test_vqc_network_trains_in_neural_network_classifier():
    x = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    labels = (x[:, 0] > 0).astype(int)
    vqc = VQC(feature_map=zz_feature_map(2, reps=1), ansatz=real_amplitudes(2))
    network = qphn.QuantumLayer.from_qnn(vqc.neural_network).neural_network
    network.set_interpret(lambda outcome: outcome & 1, 2)
    classifier = NeuralNetworkClassifier(
        network, "cross_entropy", True, L_BFGS_B(), initial_point=np.linspace(0.1, 1, 8)
    )
    initial_loss = -np.log(network.forward(x, classifier.initial_point)[range(40), labels]).mean()
    classifier.fit(x, labels)
    reference = build_sampler_qnn(vqc.feature_map, vqc.ansatz, interpret=lambda k: k & 1, output_shape=2)
    probabilities = reference.forward(x, classifier.weights)
    assert classifier.predict(x).ravel().tolist() == probabilities.argmax(axis=1).tolist()
    assert -np.log(probabilities[range(40), labels]).mean() < 0.9 * initial_loss


@pytest.mark.parametrize(
    "sampler", [StatevectorSampler(), QMLSampler(shots=100), SamplerV2()], ids=["Qiskit", "QML", "Aer"]
)
def test_from_qnn_requires_a_backend_for_a_sampler_with_shots(sampler):
    reference = build_parity_classifier(sampler=sampler)
    with pytest.raises(ValueError, match="backend="):
        qphn.QuantumLayer.from_qnn(reference)
    assert qphn.QuantumLayer.from_qnn(reference, backend=qphn.Simulator(100)).backend.shots == 100


def test_from_qnn_rejects_a_stochastic_sampler_gradient():
    with pytest.raises(ValueError, match="SPSASamplerGradient"):
        qphn.QuantumLayer.from_qnn(build_parity_classifier(gradient=SPSASamplerGradient(QMLSampler(), 0.01)))
