"""Reference values from ``qiskit.quantum_info``, and builders of test circuits."""

import numpy as np
import torch
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, Statevector

import qphn

GATES = {n: g for n, g in get_standard_gate_name_mapping().items() if isinstance(g, Gate) and g.num_qubits}


def build_circuit(num_qubits, *instructions):
    """Build a circuit from tuples such as ("ry", angle, 0)."""
    circuit = QuantumCircuit(num_qubits)
    for name, *arguments in instructions:
        getattr(circuit, name)(*arguments)
    return circuit


def build_layer(circuit, observables=None, weights=None, backend=None, **options):
    return qphn.QuantumLayer(
        circuit, observables, initial_weights=weights, backend=backend, dtype=torch.float64, **options
    )


def make_tensor(values, grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=grad)


def bind_circuit(layer, row, weights=None):
    qnn = layer.neural_network
    weights = layer.weight.tolist() if weights is None else weights
    values = dict(zip([*qnn.input_params, *qnn.weight_params], [*map(float, row), *weights], strict=True))
    return qnn.circuit.assign_parameters(values)


def compute_statevector_values(layer, x, weights=None):
    states = [Statevector(bind_circuit(layer, row, weights)) for row in x]
    return np.array([[s.expectation_value(o).real for o in layer.neural_network.observables] for s in states])


def assert_matches_statevector(layer, rows=2, checked=2):
    """Compare values, and the gradient along a random direction, on the first rows of a batch."""
    rng, qnn = np.random.default_rng(0), layer.neural_network
    x, w = rng.uniform(-1, 1, (rows, qnn.num_inputs)), layer.weight.detach().numpy()
    inputs = make_tensor(x, grad=True)
    values = layer(inputs)[-checked:]
    np.testing.assert_allclose(
        values.detach(), compute_statevector_values(layer, x[-checked:]), rtol=0, atol=1e-10
    )

    grad_outputs = rng.normal(size=values.shape)
    dx = rng.normal(size=x.shape)
    dw = rng.normal(size=w.shape)
    h = 1e-6
    input_gradient, weight_gradient = torch.autograd.grad(
        values, [inputs, layer.weight], make_tensor(grad_outputs)
    )
    plus, minus = (compute_statevector_values(layer, (x + s * dx)[-checked:], w + s * dw) for s in (h, -h))
    derivative = (input_gradient.numpy() * dx).sum() + weight_gradient.numpy() @ dw
    np.testing.assert_allclose(
        derivative, ((plus - minus) * grad_outputs).sum() / (2 * h), rtol=1e-6, atol=1e-7
    )


@st.composite
def generate_problems(draw, max_qubits=6, max_gates=20, names=tuple(GATES)):
    """A random circuit over the standard gates, with fixed, plain and compound angles, and Pauli sums."""
    n, rng = draw(st.integers(1, max_qubits)), np.random.default_rng(draw(st.integers(0, 2**32)))
    x, w = ParameterVector("x", 2), ParameterVector("w", 4)

    def draw_angle():
        a, b, c = x[rng.integers(2)], w[rng.integers(4)], rng.uniform(-3, 3)
        return [c, a, b, b, a * b + c, c * a, (a + b).sin(), (c - a) * (c - x[0])][rng.integers(8)]

    circuit = QuantumCircuit(n)
    for qubit in range(n):
        circuit.u(draw_angle(), draw_angle(), draw_angle(), qubit)
    usable = st.sampled_from([name for name in names if GATES[name].num_qubits <= n])
    for name in draw(st.lists(usable, min_size=max_gates // 4, max_size=max_gates)):
        gate = GATES[name].base_class(*(draw_angle() for _ in GATES[name].params))
        circuit.append(gate, rng.permutation(n)[: gate.num_qubits].tolist())
    labels = ["".join(rng.choice(list("IIXYZ"), n)) for _ in range(5)]
    return circuit, [
        SparsePauliOp(labels[:3], rng.normal(size=3)),
        SparsePauliOp(labels[2:], rng.normal(size=3)),
    ]
