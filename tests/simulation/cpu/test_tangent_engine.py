"""Higher derivatives by tangent propagation, against parameter shift and closed forms."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, library
from qiskit.quantum_info import SparsePauliOp
from torch import func

import qphn
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.interface import Backend, Executable
from qphn.simulation.cpu import tangent_engine
from qphn.simulation.cpu.engine import ExactExpectations, ExactProbabilities
from qphn.simulation.cpu.simd import VECTOR_BYTES
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import TensorNetworkPlan
from qphn.simulation.probabilities import ExactOutcomeSums
from tests.reference import build_circuit, build_layer, generate_problems

x, w = ParameterVector("x", 2), ParameterVector("w", 3)


class ValuesOnly(Executable):
    """The forward kernels alone, so that every derivative uses parameter shift."""

    def __init__(self, executable):
        self.num_outputs, self.executable = executable.num_outputs, executable

    def run(self, angles):
        return self.executable.run(angles)


class ShiftBackend(Backend):
    def compile(self, circuit, observables):
        return ValuesOnly(qphn.Simulator().compile(circuit, observables))

    def compile_measurement(self, circuit, measurement):
        return ValuesOnly(qphn.Simulator().compile_measurement(circuit, measurement))


def get_exact_executable(layer):
    return layer.neural_network.executable.select_method(ExecutionConfig())


def compute_derivatives(layer, row_count, order=3):
    """Return the gradients of each order. Each is that of a nonlinear function of the one before."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.rand(row_count, layer.neural_network.num_inputs, generator=generator, dtype=torch.float64)
    sources, results = (inputs.requires_grad_(), layer.weight), []
    tensors = [layer(inputs)]
    for k in range(order):
        loss = sum((t + torch.rand(t.shape, generator=generator)).sin().sum() for t in tensors)
        tensors = torch.autograd.grad(loss, sources, create_graph=k < order - 1, materialize_grads=True)
        results.append(tensors)
    return results


def assert_matches_parameter_shift(layer, row_count, order=3):
    expected = compute_derivatives(qphn.with_backend(layer, ShiftBackend()), row_count, order)
    torch.testing.assert_close(compute_derivatives(layer, row_count, order), expected, rtol=1e-8, atol=1e-9)


def assert_passes_gradcheck(layer, row_count):
    def run_layer(weights, inputs):
        return func.functional_call(layer, {"weight": weights}, inputs)

    inputs = torch.rand(row_count, layer.neural_network.num_inputs, dtype=torch.float64, requires_grad=True)
    arguments = layer.weight.detach().requires_grad_(), inputs
    assert torch.autograd.gradcheck(run_layer, arguments, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(run_layer, arguments, check_fwd_over_rev=True, fast_mode=True)


def make_chain(num_qubits):
    """Return a CX chain, in which only the rotations of the first and last qubits have free angles."""
    circuit, last = QuantumCircuit(num_qubits), num_qubits - 1
    for qubit in range(num_qubits):
        circuit.ry(0.2 + 0.02 * qubit, qubit)
    circuit.rx(x[0], 0)
    circuit.ry(w[0] * x[1], 0)
    circuit.rx(w[1], last)
    for qubit in range(last):
        circuit.cx(qubit, qubit + 1)
    circuit.rz(x[0], last)
    circuit.ry(w[2], last)
    return circuit


def make_product_layer(num_qubits=3):
    """Return a layer on unconnected qubits, one of whose outputs mixes products with a single factor."""
    circuit = QuantumCircuit(num_qubits)
    for qubit in range(num_qubits):
        circuit.ry(x[qubit % 2], qubit)
        circuit.rx(w[qubit % 3], qubit)
    return build_layer(circuit, ["ZZZ", SparsePauliOp(["XIY", "IIZ", "III"], [0.7, -0.4, 2.0])])


SMALL = build_circuit(
    3, ("ry", x[0], 0), ("rx", w[0], 0), ("rx", x[1], 1), ("h", 2), ("cx", 0, 1), ("rz", w[1], 1),
    ("cx", 1, 2), ("ry", x[0] * w[2], 1), ("cx", 2, 0), ("rx", w[1], 0), ("rz", x[1], 0), ("ry", w[0], 2),
)  # fmt: skip
METHODS = {
    "statevector": (StatevectorPlan, lambda: build_layer(SMALL, ["XYZ", "ZZI"])),
    "terminal blocks": (StatevectorPlan, lambda: build_layer(SMALL, ["IIX", "IIY", "IIZ", "ZII", "IYI"])),
    "products": (StatevectorPlan, make_product_layer),
    "network": (TensorNetworkPlan, lambda: build_layer(make_chain(30), ["Z" * 30, "X" + "I" * 29])),
}


@pytest.mark.parametrize("row_count", [1, 11])
@pytest.mark.parametrize("name", METHODS)
def test_third_derivatives_match_parameter_shift_on_each_method(name, row_count):
    plan_type, make_layer = METHODS[name]
    layer = make_layer()
    assert {type(plan) for plan in get_exact_executable(layer).plans} == {plan_type}
    assert_matches_parameter_shift(layer, row_count)
    assert_passes_gradcheck(layer, row_count)


@settings(max_examples=12)
@given(generate_problems(max_qubits=5, max_gates=8))
def test_third_derivatives_match_shifted_vjps_on_random_circuits(problem):
    layer = build_layer(*problem)
    for row_count in (1, 9):
        actual = compute_derivatives(layer, row_count)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ExactExpectations, "supports_tangents", lambda self, order: False)
            torch.testing.assert_close(actual, compute_derivatives(layer, row_count), rtol=1e-7, atol=1e-8)
    assert_passes_gradcheck(layer, 9)


@pytest.mark.parametrize("row_count", [1, 9])
@pytest.mark.parametrize("rotations", ["rx", "ry", "rz", ["rx", "rz"]])
def test_second_derivatives_match_parameter_shift_for_each_block_axis(rotations, row_count):
    circuit = QuantumCircuit(5)
    for qubit in range(5):
        circuit.u(x[qubit % 2], 0.4, 0.3 * qubit, qubit)
    circuit.cx(range(4), range(1, 5))
    circuit.compose(library.n_local(5, rotations, "cx", "circular", reps=2), inplace=True)
    assert_matches_parameter_shift(build_layer(circuit, ["IIIXY", "IIYII", "IXIII", "ZIIII"]), row_count, 2)


@pytest.mark.parametrize("row_count", [1, 9])
@pytest.mark.parametrize(
    ("probabilities", "executable_type"),
    [
        (qphn.Probabilities(), ExactProbabilities),
        (qphn.Probabilities(interpret=lambda outcome: outcome % 3, output_count=3), ExactOutcomeSums),
    ],
)
def test_third_derivatives_of_probabilities_match_parameter_shift(probabilities, executable_type, row_count):
    layer = build_layer(make_chain(7), probabilities)
    executable = get_exact_executable(layer)
    assert isinstance(executable, executable_type)
    assert executable.supports_tangents(2)
    assert_matches_parameter_shift(layer, row_count)


def test_products_are_the_same_in_several_batches(monkeypatch):
    layer = make_product_layer()
    expected = compute_derivatives(layer, 7)
    monkeypatch.setattr(tangent_engine, "_MAX_BATCH_SIZE", 50)
    torch.testing.assert_close(compute_derivatives(layer, 7), expected)


def test_a_sixth_derivative_matches_its_closed_form():
    layer = build_layer(build_circuit(2, ("ry", 2 * x[0], 0), ("cx", 0, 1), ("ry", x[0], 1)), "ZI")
    inputs = torch.linspace(-1, 1, 9, dtype=torch.float64)[:, None].requires_grad_()
    values = layer(inputs)  # cos 2x cos x = (cos 3x + cos x) / 2
    for order in range(1, 7):
        (values,) = torch.autograd.grad(values.sum(), inputs, create_graph=True)
        phase = order * math.pi / 2
        torch.testing.assert_close(
            values, (3**order * (3 * inputs + phase).cos() + (inputs + phase).cos()) / 2
        )


def test_circuit_count_of_a_hessian_vector_product_does_not_depend_on_the_angle_count():
    layer = build_layer(qphn.reuploading(3, layers=4))
    (gradient,) = torch.autograd.grad(layer(torch.rand(5, 3).double()).sum(), layer.weight, create_graph=True)
    gradient.square().sum().backward()
    assert layer.backend.usage.circuit_count == 3 * 5


def test_orders_that_exceed_the_memory_limit_use_parameter_shift(monkeypatch):
    monkeypatch.setattr(tangent_engine, "get_memory_limit", lambda: 156 * VECTOR_BYTES)
    layer = build_layer(SMALL, ["XYZ", "ZZI"])
    executable = get_exact_executable(layer)
    assert executable.supports_tangents(1)
    assert not executable.supports_tangents(2)
    assert_matches_parameter_shift(layer, 2)


def test_results_do_not_depend_on_the_thread_count():
    layer, thread_count = build_layer(qphn.reuploading(6, 2, layers=3)), torch.get_num_threads()
    try:
        results = []
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(compute_derivatives(layer, 100))
    finally:
        torch.set_num_threads(thread_count)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_float32_layer_has_float32_derivatives():
    circuit, weights = qphn.reuploading(3, 2, layers=2), np.linspace(-1, 1, 27)
    hessians = [
        func.jacfwd(func.jacrev(layer))(torch.tensor([0.3, -0.6], dtype=dtype))
        for dtype in (torch.float32, torch.float64)
        for layer in [qphn.QuantumLayer(circuit, "IIZ", initial_weights=weights, dtype=dtype)]
    ]
    torch.testing.assert_close(hessians[0], hessians[1].float(), rtol=0, atol=1e-5)


def test_derivatives_of_no_rows_are_empty_or_zero():
    input_gradient, weight_gradient = compute_derivatives(build_layer(SMALL, "XYZ"), 0)[-1]
    assert input_gradient.shape == (0, 2)
    assert weight_gradient.tolist() == [0, 0, 0]
