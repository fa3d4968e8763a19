"""The kernels against ``Statevector`` and the CPU engine, in Triton's interpreter and on any GPU."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

import qphn
from qphn.simulation.cuda import batch, memory, stage_tables
from tests.reference import GATES, compute_statevector_values
from tests.simulation.cuda.kernel_backend import (
    KernelBackend,
    assert_matches_reference,
    compute_values_and_gradients,
    get_small_tile_options,
    make_layer_pair,
)


def make_random_problem(num_qubits, gate_count, seed):
    """Return a connected circuit of random gates with fixed, plain and compound angles, and Pauli sums."""
    rng, x, w = np.random.default_rng(seed), ParameterVector("x", 2), ParameterVector("w", 4)

    def draw_angle():
        a, b, c = x[rng.integers(2)], w[rng.integers(4)], rng.uniform(-3, 3)
        return [c, a, b, b, a * b + c, c * b][rng.integers(6)]

    circuit = QuantumCircuit(num_qubits)
    for qubit in range(num_qubits):
        circuit.ry(draw_angle(), qubit)
    for qubit in range(1, num_qubits):
        circuit.cx(int(rng.integers(qubit)), qubit)
    for name in rng.choice([n for n, g in GATES.items() if g.num_qubits <= min(2, num_qubits)], gate_count):
        gate = GATES[name].base_class(*(draw_angle() for _ in GATES[name].params))
        circuit.append(gate, rng.permutation(num_qubits)[: gate.num_qubits].tolist())
    circuit.u(x[0], w[0], x[1], 0)
    labels = ["".join(rng.choice(list("IXYZ"), num_qubits)) for _ in range(4)] + ["Z" * num_qubits]
    return circuit, [SparsePauliOp(members, rng.normal(size=3)) for members in (labels[:3], labels[2:])]


def make_small_tile_pair(circuit, observables, device, dtype=torch.float64):
    backend = KernelBackend(device, get_small_tile_options(device))
    return make_layer_pair(circuit, observables, backend, device, dtype)


@pytest.mark.parametrize(("num_qubits", "row_count"), [(1, 3), (2, 5), (3, 3), (5, 2)])
def test_random_circuit_within_one_tile_matches_statevector(device, num_qubits, row_count):
    layer, reference = make_small_tile_pair(*make_random_problem(num_qubits, 8, seed=num_qubits), device)
    x, values = assert_matches_reference(layer, reference, row_count)
    np.testing.assert_allclose(values, compute_statevector_values(reference, x), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("extra_qubits", "dtype"), [(1, torch.float32), (2, torch.float64)])
def test_random_circuit_in_several_stages_matches_statevector(device, monkeypatch, extra_qubits, dtype):
    monkeypatch.setattr(batch, "_STAGES_PER_SEGMENT", 2)
    num_qubits = get_small_tile_options(device).max_tile_bits + extra_qubits
    layer, reference = make_small_tile_pair(*make_random_problem(num_qubits, 20, seed=0), device, dtype)
    x, values = assert_matches_reference(layer, reference, 2)
    np.testing.assert_allclose(values, compute_statevector_values(reference, x), rtol=0, atol=1e-5)
    (runner,) = layer.neural_network.executable._get_runners(dtype)
    assert len(runner._batch.segments) > 1


def test_stage_tables_with_64_bit_indices_match_cpu_engine(device, monkeypatch):
    monkeypatch.setattr(stage_tables, "_MAX_INT32_STATE_BITS", 0)
    num_qubits = get_small_tile_options(device).max_tile_bits + 1
    assert_matches_reference(*make_small_tile_pair(*make_random_problem(num_qubits, 4, seed=1), device), 1)


@pytest.mark.parametrize(
    ("num_qubits", "row_count", "dtype"),
    [(2, 131, torch.float32), (7, 5, torch.float64), (13, 1, torch.float32)],
)
def test_default_tiles_match_cpu_engine(device, num_qubits, row_count, dtype):
    observable = SparsePauliOp(["Z" * num_qubits, "Y" + "X" * (num_qubits - 1)])
    pair = make_layer_pair(qphn.reuploading(num_qubits), observable, KernelBackend(device), device, dtype)
    assert_matches_reference(*pair, row_count)


def test_unconnected_qubits_idle_qubits_and_constants_match_statevector(device):
    x, w, circuit = ParameterVector("x", 2), ParameterVector("w", 3), QuantumCircuit(7)
    for qubit, angle in enumerate([x[0], w[0], x[1], w[1], w[2]]):
        circuit.ry(angle, qubit)
    circuit.cx(0, 1)
    circuit.cx(2, 3)
    circuit.cx(4, 5)  # qubit 5 has no rotation, and qubit 6 no gate
    sums = [{"IIIZIZI": 1, "IIIIIII": 0.5}, {"ZZIXXIZ": 2, "IXXIIII": -1}, {"XIIIIII": 1, "IXIIIII": 1}]
    layer, reference = make_small_tile_pair(circuit, sums, device)
    rows, values = assert_matches_reference(layer, reference, 3)
    np.testing.assert_allclose(values, compute_statevector_values(reference, rows), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("observable", "row_count"), [("II", 2), ("ZZ", 0)])
def test_constant_observable_and_empty_batch_match_cpu_engine(device, observable, row_count):
    assert_matches_reference(*make_small_tile_pair(qphn.reuploading(2), observable, device), row_count)


def test_circuit_without_parameters_gives_closed_form(device):
    circuit = QuantumCircuit(2)
    circuit.ry(0.3, 0)
    circuit.cx(0, 1)
    layer, _ = make_small_tile_pair(circuit, ["ZI", "XX"], device)
    assert layer().tolist() == pytest.approx([np.cos(0.3), np.sin(0.3)], abs=1e-14)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_row_that_is_not_finite_changes_no_other_row(device):
    layer, reference = make_small_tile_pair(qphn.reuploading(2), "ZZ", device)
    x = torch.tensor([[0.1, 0.2], [torch.nan, 0.3], [0.4, torch.inf], [0.5, 0.6]], dtype=torch.float64)
    torch.testing.assert_close(layer(x.to(device)).cpu(), reference(x), equal_nan=True)


def test_float32_layer_keeps_the_phase_of_a_large_compound_angle(device):
    circuit = QuantumCircuit(1)
    circuit.rx(1e6 * ParameterVector("x", 1)[0], 0)
    layer, _ = make_small_tile_pair(circuit, "Z", device, torch.float32)
    x = torch.tensor([[0.7]], device=device)
    assert layer(x).item() == pytest.approx(np.cos(1e6 * x.item()), abs=1e-6)


def test_strided_inputs_and_second_backward_pass_match_cpu_engine(device):
    results = []
    for layer in make_small_tile_pair(qphn.reuploading(2), ["ZZ", "XI"], device):
        x = torch.arange(12).view(3, 4).to(layer.weight).T[1:, ::2]
        values = layer(x).mul_(2)
        values.sum().backward(retain_graph=True)
        values.square().sum().backward()
        results.append(layer.weight.grad.cpu())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("available_bytes", [3_000, 12_000])
def test_chunks_with_little_memory_match_cpu_engine(device, monkeypatch, available_bytes):
    scale = 1 if device.type == "cpu" else 16  # the ratio of the rows in a tile
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda _: available_bytes * scale)
    assert_matches_reference(*make_small_tile_pair(qphn.reuploading(2), "ZX", device), 19 * scale)


def test_second_derivatives_match_cpu_engine(device):
    results = []
    for layer in make_small_tile_pair(qphn.reuploading(2, 1), "ZX", device):
        x = torch.tensor([[0.3]]).to(layer.weight).requires_grad_()
        (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
        results.append([g.cpu() for g in torch.autograd.grad(slope.square().sum(), [x, layer.weight])])
    torch.testing.assert_close(*results)


def test_vmap_of_grad_matches_cpu_engine(device):
    results = []
    for layer in make_small_tile_pair(qphn.reuploading(2), "ZX", device):

        def compute_loss(weight, row, layer=layer):
            return torch.func.functional_call(layer, {"weight": weight}, row).sum()

        x = torch.arange(6).view(3, 2).to(layer.weight)
        results.append(torch.vmap(torch.func.grad(compute_loss), (None, 0))(layer.weight, x).cpu())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("num_qubits", "row_count"), [(4, 5000), (9, 300), (12, 33), (15, 5), (19, 2)])
def test_deep_random_circuit_matches_cpu_engine_and_repeats_exactly(
    cuda_device, num_qubits, row_count, dtype
):
    problem = make_random_problem(num_qubits, 150, seed=num_qubits)
    layer, reference = make_layer_pair(*problem, KernelBackend(cuda_device), cuda_device, dtype)
    x, _ = assert_matches_reference(layer, reference, row_count)
    first, *others = (compute_values_and_gradients(layer, x) for _ in range(4))
    for results in others:
        torch.testing.assert_close(results, first, rtol=0, atol=0)
