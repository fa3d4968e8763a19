"""Time a step on all outcome probabilities, amplitude encoding and projectors beside their peers."""

import numpy as np
import pennylane as qml
import torch
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparseObservable
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import SamplerQNN
from timing import print_header, print_row, time_fastest_call, time_interleaved

import qphn

LAYER_COUNT = 3
MAX_SAMPLER_QUBITS = 6  # beyond this, one step of the stock network takes minutes


def make_step(predict, weight, x):
    """Return a function that computes the mean squared output, and returns its gradient by the weights."""
    x = x.to(weight.dtype)
    return lambda: torch.autograd.grad(predict(x).square().mean(), weight)[0]


def make_layer_step(circuit, outputs, x):
    torch.manual_seed(0)
    layer = qphn.QuantumLayer(circuit, outputs, dtype=torch.float64)
    return make_step(layer, layer.weight, x), layer


def make_pennylane_step(layer, x, *, encodes_amplitudes=False):
    qnn, weight = layer.neural_network, layer.weight.detach().clone().requires_grad_()
    wires = list(reversed(range(qnn.circuit.num_qubits)))
    gates = [
        (item.name, item.params, [qnn.circuit.find_bit(q).index for q in item.qubits])
        for item in qnn.circuit.data
    ]

    @qml.qnode(qml.device("default.qubit", wires=wires), interface="torch", diff_method="backprop")
    def predict(x):
        values = dict(zip([*qnn.input_params, *qnn.weight_params], [*x.T, *weight], strict=True))
        if encodes_amplitudes:
            qml.AmplitudeEmbedding(x, wires, normalize=True)
        for name, params, qubits in gates[encodes_amplitudes:]:
            {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "cx": qml.CNOT}[name](
                *map(values.get, params), wires=qubits
            )
        return qml.probs(wires)

    return make_step(predict, weight, x)


def time_sampler_step(layer, x):
    """Time the stock network on the first two rows, and scale up: it runs each row separately."""
    qnn = layer.neural_network
    reference = SamplerQNN(
        circuit=qnn.circuit, input_params=qnn.input_params, weight_params=qnn.weight_params
    )
    connector = TorchConnector(reference, layer.weight.tolist())
    seconds, _, gradient = time_fastest_call(make_step(connector, connector.weight, x[:2]), 0)
    np.testing.assert_allclose(gradient, make_step(layer, layer.weight, x[:2])(), atol=1e-6)
    return seconds * len(x) / 2


def benchmark_probabilities():
    print_header("qubits, rows", "qphn, ms", "÷ a step on one Z", "PennyLane ÷ qphn", "SamplerQNN ÷ qphn")
    for num_qubits, row_count in [(4, 256), (6, 256), (8, 256), (10, 128), (12, 64)]:
        circuit, x = qphn.reuploading(num_qubits, layers=LAYER_COUNT), torch.rand(row_count, num_qubits)
        step, layer = make_layer_step(circuit, qphn.Probabilities(), x)
        z_step, _ = make_layer_step(circuit, "I" * (num_qubits - 1) + "Z", x)
        seconds, z_seconds = time_interleaved(step, z_step)
        peer_seconds, _, gradient = time_fastest_call(make_pennylane_step(layer, x))
        np.testing.assert_allclose(gradient, step(), atol=1e-10)
        sampler_ratio = time_sampler_step(layer, x) / seconds if num_qubits <= MAX_SAMPLER_QUBITS else None
        print_row(
            f"{num_qubits}, {row_count}",
            1000 * seconds,
            seconds / z_seconds,
            peer_seconds / seconds,
            sampler_ratio,
        )


def benchmark_amplitudes():
    print_header("qubits, rows", "qphn, ms", "÷ the same with RY inputs", "PennyLane ÷ qphn")
    for num_qubits, row_count in [(4, 256), (8, 256), (12, 64)]:
        ansatz, x = real_amplitudes(num_qubits, reps=LAYER_COUNT), torch.rand(row_count, 2**num_qubits)
        step, layer = make_layer_step(
            raw_feature_vector(2**num_qubits).compose(ansatz), qphn.Probabilities(), x
        )
        encoding = qphn.reuploading(num_qubits, encoding="ry", entangler=None)
        encoding.data = [item for item in encoding.data if item.params[0].vector.name == "x"]
        angle_step, _ = make_layer_step(encoding.compose(ansatz), qphn.Probabilities(), x[:, :num_qubits])
        seconds, angle_seconds = time_interleaved(step, angle_step)
        peer_seconds, _, gradient = time_fastest_call(make_pennylane_step(layer, x, encodes_amplitudes=True))
        np.testing.assert_allclose(gradient, step(), atol=1e-10)
        print_row(
            f"{num_qubits}, {row_count}", 1000 * seconds, seconds / angle_seconds, peer_seconds / seconds
        )


def benchmark_projector():
    print_header("16 qubits, 16 rows", "building and a first step, s", "a step, ms")
    circuit, x = qphn.reuploading(16, layers=4), torch.rand(16, 16)
    for name, observable in {"the product of Z": "Z" * 16, "a projector": SparseObservable("0" * 16)}.items():
        build_seconds = time_fastest_call(lambda o=observable: make_layer_step(circuit, o, x)[0]())[0]
        print_row(
            name, build_seconds, 1000 * time_fastest_call(make_layer_step(circuit, observable, x)[0])[0]
        )


if __name__ == "__main__":
    benchmark_probabilities()
    benchmark_amplitudes()
    benchmark_projector()
