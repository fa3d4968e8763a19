"""Circuits that the simulator contracts qubit by qubit, as tensor networks."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from qiskit.circuit import ParameterVector, library
from qiskit.quantum_info import SparsePauliOp

import qphn
from qphn.simulation.cpu import engine
from qphn.simulation.planning.selection import select_method
from qphn.simulation.planning.statevector import StatevectorPlan
from qphn.simulation.planning.tensor_network import TensorNetworkPlan
from tests.reference import (
    GATES,
    assert_matches_statevector,
    build_circuit,
    build_layer,
    generate_problems,
    make_tensor,
)

LOW_BOND_GATE_NAMES = (
    tuple(name for name, gate in GATES.items() if gate.num_qubits == 1) + ("cx", "cz", "cy") * 6
)


def make_single_qubit_observables(n, letter):
    return [SparsePauliOp.from_sparse_list([(letter, [q], 1)], n) for q in range(n)]


@settings(max_examples=40)
@given(
    problem=generate_problems(max_qubits=6, max_gates=12, names=LOW_BOND_GATE_NAMES)
    | generate_problems(max_qubits=2, max_gates=2)
)
def test_network_matches_statevector_on_random_circuits(problem):
    with mock.patch.object(engine, "select_method", lambda subcircuit, _: TensorNetworkPlan(subcircuit)):
        assert_matches_statevector(build_layer(*problem), rows=11)


def check_and_list_plan_types(circuit, observables):
    """Check a layer against ``Statevector``, and return the types of the plans that it selected."""
    plan_types = set()

    def record_selection(*arguments):
        plan = select_method(*arguments)
        plan_types.add(type(plan))
        return plan

    with mock.patch.object(engine, "select_method", record_selection):
        assert_matches_statevector(build_layer(circuit, observables), rows=9, checked=1)
    return plan_types


@pytest.mark.parametrize("entanglement", ["linear", "reverse_linear", "circular", "sca"])
def test_select_method_uses_network_for_cx_ladders(entanglement):
    circuit = library.z_feature_map(15, 1).compose(library.efficient_su2(15, None, entanglement, reps=2))
    observables = [sum(make_single_qubit_observables(15, "Z")), "XY" * 7 + "Z", "IIIXIIIIIYIIIII"]
    assert check_and_list_plan_types(circuit, observables) == {TensorNetworkPlan}


def test_exact_expectations_combine_network_and_statevector():
    circuit = build_circuit(15).compose(qphn.reuploading(12, 2), range(12))
    circuit.compose(library.real_amplitudes(3, reps=5), [12, 13, 14], inplace=True)
    observables = ["XYZ" * 5, "I" * 14 + "Z", "Z" + "I" * 14]
    assert check_and_list_plan_types(circuit, observables) == {TensorNetworkPlan, StatevectorPlan}


def test_network_matches_closed_form_on_200_qubits():
    """A ladder of CX leaves each qubit the parity of those before it, so its Z is a product of cosines."""
    rotations = [("ry", angle, q) for q, angle in enumerate(ParameterVector("x", 200))]
    circuit = build_circuit(200, *rotations, ("cx", range(199), range(1, 200)))
    x = make_tensor((0.2 * torch.randn(11, 200)).tolist(), grad=True)
    grad_outputs = torch.randn(11, 200).double()
    values = build_layer(circuit, make_single_qubit_observables(200, "Z"))(x)
    expected = x.cos().cumprod(dim=1)
    torch.testing.assert_close(values, expected, rtol=0, atol=1e-11)
    gradients = [torch.autograd.grad(y, x, grad_outputs) for y in (values, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-10)
