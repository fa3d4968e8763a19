"""Every backend against ``Statevector``, on random circuits and on Qiskit's library."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from qiskit.circuit import Parameter, ParameterVector, library
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, random_clifford, random_unitary
from qiskit.transpiler import CouplingMap, generate_preset_pass_manager

import qphn
from qphn.simulation.cpu import runner
from tests.reference import (
    GATES,
    assert_matches_statevector,
    build_circuit,
    build_layer,
    generate_problems,
    make_tensor,
)

BACKENDS = {
    "simulator": qphn.Simulator,
    "aer": qphn.Aer,
    "primitive": lambda: qphn.Primitive(StatevectorEstimator()),
}
parametrize_backends = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
x, w, v = Parameter("x"), Parameter("w"), Parameter("v")


@pytest.mark.parametrize("rows", [1, 19], ids=["amplitudes as lanes", "rows as lanes"])
@settings(max_examples=60)
@given(problem=generate_problems(max_qubits=7, max_gates=30))
def test_simulator_matches_statevector_on_random_circuits(problem, rows):
    assert_matches_statevector(build_layer(*problem), rows=rows)


@pytest.mark.parametrize("rows", [1, 19], ids=["amplitudes as lanes", "rows as lanes"])
@pytest.mark.parametrize("max_tape_bytes", [runner._MAX_TAPE_BYTES, 0], ids=["with tape", "recomputed"])
@settings(max_examples=20)
@given(problem=generate_problems(max_qubits=7, max_gates=30))
def test_simulator_matches_statevector_with_terminal_blocks(problem, max_tape_bytes, rows):
    circuit, n = problem[0].copy(), problem[0].num_qubits
    for qubit in range(n):
        circuit.u(
            circuit.parameters[qubit % circuit.num_parameters] if circuit.parameters else 1, w, 2, qubit
        )
    singles = [("XYZ"[(qubit + k) % 3], [qubit], 1 + qubit / 3) for k in range(2) for qubit in range(n)]
    sums = [singles[:n], singles[n:] + [("ZX", [0, 2], 1)] * (n > 4)]
    with mock.patch.object(runner, "_MAX_TAPE_BYTES", max_tape_bytes):
        layer = build_layer(circuit, [SparsePauliOp.from_sparse_list(terms, n) for terms in sums])
        assert_matches_statevector(layer, rows=rows)


@pytest.mark.parametrize("name", ["aer", "primitive"])
@settings(max_examples=10)
@given(problem=generate_problems(max_qubits=5, max_gates=12))
def test_aer_and_primitive_match_statevector_on_random_circuits(problem, name):
    assert_matches_statevector(build_layer(*problem, backend=BACKENDS[name]()), rows=1)


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer])
@pytest.mark.parametrize("name", GATES)
def test_backend_matches_statevector_on_each_standard_gate(name, backend):
    n, rng = GATES[name].num_qubits, np.random.default_rng(0)
    circuit = build_circuit(n, *[("u", *rng.uniform(0, 3, 3), q) for q in range(n)], ("rx", x, 0))
    circuit.append(GATES[name].base_class(*ParameterVector("w", len(GATES[name].params))), range(n))
    observables = ["".join(rng.choice(list("XYZ"), n)) for _ in range(4)]
    assert_matches_statevector(build_layer(circuit, observables, backend=backend()))


def append_to_ansatz(operation, n=3):
    circuit = library.z_feature_map(n).compose(library.real_amplitudes(n, reps=1))
    circuit.append(operation, range(operation.num_qubits))
    return circuit


LIBRARY_CIRCUITS = {
    "zz_feature_map": lambda: library.zz_feature_map(3).compose(library.efficient_su2(3, reps=1)),
    "pauli_feature_map": lambda: library.pauli_feature_map(3, 1, paulis=["Y", "XZ", "ZYX"]),
    "qaoa_ansatz": lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ", "ZIZ"], [1, -0.5, 2]), reps=2),
    "excitation_preserving": lambda: append_to_ansatz(
        library.excitation_preserving(3, "fsim", reps=1, parameter_prefix="e")
    ),
    "pauli_two_design": lambda: library.pauli_two_design(3, reps=2, seed=1),
    "qft": lambda: append_to_ansatz(library.QFTGate(3)),
    "evolution": lambda: append_to_ansatz(library.PauliEvolutionGate(SparsePauliOp(["XXI", "YYZ"]), w)),
    "open controls": lambda: append_to_ansatz(library.RYGate(w).control(2, ctrl_state=1, annotated=False)),
    "annotated": lambda: append_to_ansatz(library.RXGate(w).control(2, annotated=True)),
    "unitary": lambda: append_to_ansatz(library.UnitaryGate(random_unitary(8, seed=1))),
    "nearly simple unitary": lambda: append_to_ansatz(library.UnitaryGate(library.RZZGate(2e-5).to_matrix())),
    "wide, nearly simple unitary": lambda: append_to_ansatz(
        library.UnitaryGate(np.kron(np.eye(2), library.RXXGate(2e-5).to_matrix()))
    ),
    "clifford": lambda: append_to_ansatz(random_clifford(3, seed=1)),
    "permutation": lambda: append_to_ansatz(library.PermutationGate([2, 0, 1])),
    "state preparation": lambda: append_to_ansatz(library.StatePreparation([0.6, 0, 0, 0.8j])),
    "diagonal": lambda: append_to_ansatz(library.DiagonalGate(np.exp(1j * np.arange(4)))),
    "multiplexer": lambda: append_to_ansatz(library.UCRYGate([0.1, 0.7, 1.1, 2.0])),
    "mcx": lambda: append_to_ansatz(library.MCXGate(4), 5),
}


@parametrize_backends
@pytest.mark.parametrize("name", LIBRARY_CIRCUITS)
def test_backend_matches_statevector_on_library_circuits(name, backend):
    circuit = LIBRARY_CIRCUITS[name]()
    observables = [label.ljust(circuit.num_qubits, "Z") for label in ("ZIZ", "XYI", "IIX")]
    assert_matches_statevector(build_layer(circuit, observables, backend=backend()), rows=1)


def test_primitive_applies_pass_manager_layout_to_observables():
    manager = generate_preset_pass_manager(
        3, coupling_map=CouplingMap.from_line(5), basis_gates=["rz", "sx", "cx"], initial_layout=[4, 1, 2]
    )
    backend = qphn.Primitive(StatevectorEstimator(), manager)
    assert_matches_statevector(build_layer(qphn.reuploading(3), ["IIZ", "XYI"], backend=backend), rows=1)


def test_simulator_matches_statevector_on_14_qubits():
    circuit = qphn.reuploading(14, 3, entangler="cz")
    assert_matches_statevector(build_layer(circuit, ["Z" * 14, "XY" * 7]), rows=3, checked=1)


@parametrize_backends
@pytest.mark.parametrize("gate", ["crx", "cry", "crz", "cp"])
def test_controlled_rotation_matches_closed_form(gate, backend):
    basis_change = [("h", 1)] if gate in ("crz", "cp") else []
    layer = build_layer(
        build_circuit(2, ("x", 0), *basis_change, (gate, w, 0, 1), *basis_change), "ZI", [1], backend()
    )
    assert layer().item() == pytest.approx(math.cos(1), abs=1e-12)


@parametrize_backends
def test_gradient_sums_over_uses_of_one_weight(backend):
    layer = build_layer(build_circuit(1, ("ry", w, 0), ("ry", w, 0)), "Z", [0.3], backend())
    value = layer()
    value.backward()
    assert (value.item(), layer.weight.grad.item()) == pytest.approx(
        (math.cos(0.6), -2 * math.sin(0.6)), abs=1e-12
    )


@parametrize_backends
def test_gradient_applies_chain_rule_to_expressions(backend):
    circuit = build_circuit(2, ("ry", v * x + w, 0), ("ry", x.arccos(), 1))
    layer, inputs = build_layer(circuit, ["IZ", "ZI"], [2.0, 0.5], backend()), make_tensor([0.3], grad=True)
    values, derivative = layer(inputs), -math.sin(1.1)
    values.sum().backward()
    assert values.tolist() == pytest.approx([math.cos(1.1), 0.3], abs=1e-12)
    assert layer.weight.grad.tolist() == pytest.approx([0.3 * derivative, derivative], abs=1e-12)
    assert inputs.grad.item() == pytest.approx(2 * derivative + 1, abs=1e-12)


@parametrize_backends
def test_compile_preserves_swaps_and_tiny_rotations(backend):
    swapped = build_layer(build_circuit(2, ("ry", w, 0), ("swap", 0, 1)), "ZI", [0.7], backend())
    tiny = build_layer(build_circuit(1, ("ry", 1e-6, 0)), "X", backend=backend())
    assert swapped().item() == pytest.approx(math.cos(0.7), abs=1e-12)
    assert tiny().item() == pytest.approx(1e-6, rel=1e-9)


@parametrize_backends
def test_compile_ignores_final_measurements_and_barriers(backend):
    circuit = build_circuit(2, ("ry", w, 0), ("barrier",), ("cx", 0, 1), ("delay", 16, 0), ("measure_all",))
    assert build_layer(circuit, "ZI", [0.7], backend())().item() == pytest.approx(math.cos(0.7), abs=1e-12)


@parametrize_backends
def test_forward_evaluates_identity_zero_and_tiny_observables(backend):
    observables = [SparsePauliOp(["I", "Z"], [2, 3]), "I", 0 * SparsePauliOp("Z"), SparsePauliOp("Z", 1e-12)]
    values = build_layer(build_circuit(1, ("ry", w, 0)), observables, [1], backend())()
    assert values.tolist() == pytest.approx(
        [2 + 3 * math.cos(1), 1, 0, 1e-12 * math.cos(1)], rel=1e-10, abs=0
    )
    assert build_layer(build_circuit(1, ("ry", w, 0)), "I", [1], backend())().item() == 1


@parametrize_backends
def test_forward_returns_nan_only_for_non_finite_rows(backend):
    values = build_layer(build_circuit(1, ("ry", x.arccos(), 0)), backend=backend())(
        make_tensor([[0.5], [2.0], [0.1]])
    )
    np.testing.assert_allclose(values.detach()[:, 0], [0.5, np.nan, 0.1], atol=1e-12)


def test_simulator_is_accurate_for_large_angles():
    angles = [0.0, math.pi, -7.3, 1234.5678, 1.7e9 + 0.123, -3.3e15, 1e18]
    values = build_layer(build_circuit(1, ("ry", x, 0)), ["Z", "X"])(make_tensor(angles)[:, None])
    np.testing.assert_allclose(values.detach(), [[math.cos(a), math.sin(a)] for a in angles], atol=1e-13)


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer])
def test_backend_simulates_60_unconnected_qubits(backend):
    circuit = build_circuit(60, *[("ry", angle, q) for q, angle in enumerate(ParameterVector("w", 60))])
    layer = build_layer(circuit, weights=torch.linspace(-0.3, 0.4, 60), backend=backend())
    value, expected = layer(), layer.weight.cos().prod()
    torch.testing.assert_close(value[0], expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, layer.weight) for y in (value, expected)))


def test_simulator_restricts_100_qubits_to_light_cones():
    def build_shallow_layer(n):
        circuit = qphn.reuploading(n, 1, layers=2, entangler="cz", entanglement="linear")
        observables = [SparsePauliOp.from_sparse_list([("XZ", [q, q + 1], 1)], n) for q in range(n - 1)]
        return build_layer(circuit, observables, torch.linspace(0, 3, 9).view(3, 1, 3).expand(3, n, 3))

    small, wide, inputs = build_shallow_layer(8), build_shallow_layer(100), make_tensor([[0.4]])
    assert_matches_statevector(small, rows=1)
    expected = small(inputs)[0]
    torch.testing.assert_close(wide(inputs)[0], expected[[0, 1, 2, *[3] * 93, 4, 5, 6]])


@pytest.mark.parametrize(
    "backend", [None, qphn.Aer(), qphn.Simulator(shots=10), qphn.Primitive(StatevectorEstimator())]
)
def test_backend_rejects_circuit_that_exceeds_memory(backend):
    circuit = qphn.reuploading(48, 1, entanglement="full")
    with pytest.raises(ValueError, match=r"48 qubits.*qphn\.Runtime"):
        build_layer(circuit, "XY" * 24, backend=backend)(make_tensor([1.0]))
