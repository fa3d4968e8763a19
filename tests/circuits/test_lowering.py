import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Duration, Gate, Parameter
from qiskit.circuit.classical import expr
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate, RYGate, UnitaryGate
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qphn
from qphn.circuits.lowering import lower_circuit
from tests.reference import build_circuit, build_layer, compute_statevector_values, make_tensor

x, w = Parameter("x"), Parameter("w")


def build_mid_circuit_measurement():
    circuit = QuantumCircuit(1, 1)
    circuit.measure(0, 0)
    circuit.rx(w, 0)
    return circuit


def build_stretched_delay():
    circuit = QuantumCircuit(1)
    circuit.delay(circuit.add_stretch("idle"), 0)
    return circuit


def build_loop(indices, add_body):
    circuit = QuantumCircuit(1)
    with circuit.for_loop(indices):
        add_body(circuit)
    return circuit


def build_conditional():
    circuit = QuantumCircuit(2, 1)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    return circuit


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: build_circuit(1, ("reset", 0)), "reset"),
        (lambda: build_circuit(1, ("initialize", [0, 1])), "initialize"),
        (build_mid_circuit_measurement, "measure"),
        (build_conditional, "if_else"),
        (lambda: build_loop(range(10**9), lambda circuit: circuit.x(0)), "limit"),
        (lambda: build_loop(range(2), lambda circuit: circuit.break_loop()), "break_loop"),
        (build_stretched_delay, "delay"),
        (lambda: build_circuit(1, ("delay", expr.lift(Duration.us(1)), 0)), "delay"),
        (lambda: build_circuit(1, ("delay", w, 0)), "delay"),
        (lambda: build_circuit(2, ("h", 1)).compose(raw_feature_vector(4)), "resets qubit 1"),
        (lambda: build_circuit(1, ("append", Gate("opaque", 1, []), [0])), "opaque"),
        (lambda: build_circuit(1, ("append", HamiltonianGate(np.eye(2), w), [0])), "hamiltonian"),
        (
            lambda: build_circuit(1, ("append", PauliEvolutionGate(SparsePauliOp(["X", "Z"]), w), [0])),
            "decompose",
        ),
    ],
)
def test_lower_circuit_names_unsupported_instructions(build, named):
    with pytest.raises(ValueError, match=named):
        lower_circuit(build())


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer, lambda: qphn.Simulator(noise=NoiseModel())])
@pytest.mark.parametrize(
    "name", ["barrier", "delay", "id", "measure", "reset", "x", "rz", "unitary", "superop"]
)
def test_custom_gate_with_a_standard_name_runs_its_definition(name, backend):
    definition = build_circuit(1, ("ry", 1, 0))
    definition.name = name
    renamed_unitary = UnitaryGate(RYGate(0.25))
    renamed_unitary.name = name
    circuit = build_circuit(
        1, ("ry", 0.5, 0), ("append", definition.to_gate(), [0]), ("append", renamed_unitary, [0])
    )
    assert build_layer(circuit, backend=backend())().item() == pytest.approx(np.cos(1.75), abs=1e-12)


def test_layer_ignores_changes_to_gates_after_it_is_built():
    rotation = RYGate(0.5)
    unitary = UnitaryGate(RYGate(0.25))
    custom = build_circuit(1, ("ry", 1, 0)).to_gate()
    circuit = QuantumCircuit(1)
    for gate in (rotation, unitary, custom):
        circuit.append(gate, [0], copy=False)
    layer = build_layer(circuit)
    for gate in (rotation, circuit.data[0].operation, custom.definition.data[0].operation):
        gate.params[0] = 3.0
    unitary.params[0][:] = np.eye(2)
    custom.definition.x(0)
    assert layer().item() == pytest.approx(np.cos(1.75), abs=1e-12)
    assert compute_statevector_values(layer, [[]]).item() == pytest.approx(np.cos(1.75), abs=1e-12)


def test_boxes_and_static_loops_are_unrolled():
    circuit = QuantumCircuit(2)
    with circuit.box():
        circuit.ry(x, 1)
        with circuit.for_loop(range(1, 4)) as index:
            circuit.ry(index * w, 1)
    with circuit.for_loop(range(2)):
        circuit.ry(0.1, 1)
    layer = build_layer(circuit, "ZI", [0.2])
    value = layer(make_tensor([0.3]))
    assert value.item() == pytest.approx(np.cos(0.3 + 6 * 0.2 + 0.2), abs=1e-12)
    assert torch.autograd.grad(value, layer.weight)[0].item() == pytest.approx(-6 * np.sin(1.7), abs=1e-12)
