"""The CPU engine's executables, on every runner and in both precisions, against ``Statevector``."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector

import qphn
from qphn.circuits.gates import list_gates
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles
from qphn.execution.estimate import ExecutionConfig
from qphn.simulation.cpu import cost_model, runner, simulation, staged_engine
from qphn.simulation.cpu.amplitude_encoding import AmplitudeEncodedCircuit
from qphn.simulation.cpu.engine import ExactExpectations, ExactProbabilities
from qphn.simulation.planning.partition import CircuitPartition, MeasuredSubcircuit
from qphn.simulation.planning.tensor_network import TensorNetworkPlan
from tests.reference import assert_matches_statevector, build_layer

ROW_ANGLE_COUNT, SHARED_ANGLE_COUNT = 3, 5
ALL_GRADIENTS = np.ones(ROW_ANGLE_COUNT + SHARED_ANGLE_COUNT, dtype=bool)


@pytest.fixture(params=["amplitude lanes", "row lanes", "stages"])
def row_count(request, monkeypatch):
    """Select a runner. Small tiles and batches give 8 qubits several stages, tiles and batches."""
    if request.param == "stages":
        monkeypatch.setattr(simulation, "_STAGED_MIN_QUBITS", 6)
        monkeypatch.setattr(staged_engine, "_TILE_VECTOR_BITS", 2)
        monkeypatch.setattr(staged_engine, "_CONTIGUOUS_VECTOR_BITS", 0)
        monkeypatch.setattr(staged_engine, "_BATCH_BYTES", 2 * 16 << 8)
    return {"amplitude lanes": 1, "row lanes": 19, "stages": 5}[request.param]


def make_random_circuit(num_qubits, rng, gate_count=50):
    """Return rotations by fixed and free angles, and CX gates."""
    angles, circuit = ParameterVector("θ", len(ALL_GRADIENTS)), QuantumCircuit(num_qubits)
    for k in range(gate_count + num_qubits):
        qubits = rng.permutation(num_qubits)[:2].tolist() if k < gate_count else [k - gate_count]
        if len(qubits) == 2 and rng.random() < 0.4:
            circuit.cx(*qubits)
        for _ in range(rng.integers(1, 3)):
            angle = angles[rng.integers(len(angles))] if rng.random() < 0.8 else rng.uniform(-3, 3)
            getattr(circuit, rng.choice(["rx", "ry", "rz"]))(angle, qubits[0])
    return circuit


def make_random_angles(row_count, rng):
    per_row, shared = rng.uniform(-3, 3, (row_count, ROW_ANGLE_COUNT)), rng.uniform(-3, 3, SHARED_ANGLE_COUNT)
    return Angles(per_row, shared, rng.permutation(len(ALL_GRADIENTS)))


def make_random_observables(num_qubits, rng, has_strings):
    """Return sums of single-qubit terms, which give terminal blocks, and optionally of longer strings."""
    sums = [[(rng.choice(list("XYZ")), [q], rng.normal()) for q in range(num_qubits)] for _ in range(2)]
    for terms in sums * has_strings:
        qubits = rng.permutation(num_qubits)[:3].tolist()
        terms += [("".join(rng.choice(list("XYZ"), len(qubits))), qubits, rng.normal()), ("", [], 0.5)]
    return [SparsePauliOp.from_sparse_list(terms, num_qubits) for terms in sums]


def compute_reference(circuit, measurement, angles, amplitudes):
    """Return each row's expectation values, or the probabilities of the qubits in ``measurement``."""
    outputs = []
    for row, initial in zip(angles.dense(), amplitudes, strict=True):
        state = Statevector(np.pad(initial, (0, 2**circuit.num_qubits - len(initial))))
        state = state.evolve(circuit.assign_parameters({p: row[p.index] for p in circuit.parameters}))
        if isinstance(measurement[0], SparsePauliOp):
            outputs.append(
                [np.vdot(state.data, o.to_matrix(sparse=True) @ state.data).real for o in measurement]
            )
        else:
            outputs.append(state.probabilities(measurement))
    return np.array(outputs)


def check_against_reference(circuit, measurement, angles, amplitudes, values, compute_vjp, tolerance):
    """Compare the first and last rows, and their gradient along a random direction."""
    rng, rows = np.random.default_rng(0), sorted({0, angles.row_count - 1})
    grad_outputs = np.zeros(values.shape)
    grad_outputs[rows] = rng.normal(size=values[rows].shape)
    gradients = compute_vjp(grad_outputs)
    directions = [rng.normal(size=gradient.shape) for gradient in gradients]
    if len(directions) == 3:  # keep the amplitudes normalised to first order
        directions[2] -= amplitudes * (directions[2] * amplitudes).sum(axis=1, keepdims=True)

    def evaluate_at(step):
        moved = Angles(angles.per_row + step * directions[0], angles.shared + step * directions[1], angles[2])
        initial = amplitudes + step * directions[2] if len(directions) == 3 else amplitudes
        return compute_reference(circuit, measurement, moved.select_rows(rows), initial[rows])

    np.testing.assert_allclose(values[rows], evaluate_at(0), rtol=0, atol=tolerance)
    expected = ((evaluate_at(1e-6) - evaluate_at(-1e-6)) * grad_outputs[rows]).sum() / 2e-6
    actual = sum(
        (gradient * direction).sum() for gradient, direction in zip(gradients, directions, strict=True)
    )
    assert actual == pytest.approx(expected, abs=1e-7 + 10 * tolerance)


def check_executable(executable, circuit, measurement, angles, use_tape, tolerance=1e-12):
    values, tape = executable.record(angles) if use_tape else (executable.run(angles), None)

    def compute_vjp(grad_outputs):
        return executable.pullback(angles, grad_outputs, ALL_GRADIENTS, tape)

    amplitudes = np.ones((angles.row_count, 1))
    check_against_reference(circuit, measurement, angles, amplitudes, values, compute_vjp, tolerance)


def compile_expectations(circuit, observables):
    return ExactExpectations(CircuitPartition(list_gates(circuit), PauliSums.from_observables(observables)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("seed", range(4))
def test_exact_expectations_match_statevector(row_count, seed, dtype, tolerance):
    rng = np.random.default_rng(seed)
    circuit, observables = make_random_circuit(8, rng), make_random_observables(8, rng, has_strings=seed > 1)
    executable = compile_expectations(circuit, observables).select_method(ExecutionConfig(dtype=dtype))
    check_executable(
        executable, circuit, observables, make_random_angles(row_count, rng), seed % 2, tolerance
    )


@pytest.mark.parametrize("measured", [[0], [1, 0], [5, 0, 3], [7, 6, 5, 4, 3, 2, 1, 0]], ids=str)
def test_exact_probabilities_match_statevector(row_count, measured):
    rng, num_qubits = np.random.default_rng(len(measured)), 8 if len(measured) > 2 else len(measured)
    circuit = make_random_circuit(num_qubits, rng)
    executable = ExactProbabilities(MeasuredSubcircuit(list_gates(circuit), num_qubits, measured))
    check_executable(executable, circuit, measured, make_random_angles(row_count, rng), len(measured) % 2)


@pytest.mark.parametrize(
    ("num_qubits", "encoded_qubit_count", "gate_count", "measurement"),
    [(2, 1, 9, "strings"), (8, 2, 40, "singles"), (8, 7, 0, "strings"), (8, 8, 40, [2, 7, 0])],
)
def test_amplitude_encoded_circuit_matches_statevector(
    row_count, num_qubits, encoded_qubit_count, gate_count, measurement
):
    rng = np.random.default_rng(encoded_qubit_count)
    circuit, angles = make_random_circuit(num_qubits, rng, gate_count), make_random_angles(row_count, rng)
    amplitudes = rng.normal(size=(row_count, 2**encoded_qubit_count))
    amplitudes /= np.linalg.norm(amplitudes, axis=1, keepdims=True)
    outputs = measurement
    if isinstance(measurement, str):
        measurement = make_random_observables(num_qubits, rng, has_strings=measurement == "strings")
        outputs = PauliSums.from_observables(measurement)
    encoded = AmplitudeEncodedCircuit(list_gates(circuit), num_qubits, encoded_qubit_count, outputs)
    values, tape = encoded.run_with_tape(angles, amplitudes)
    np.testing.assert_array_equal(encoded.run(angles, amplitudes), values)

    def compute_vjp(grad_outputs):
        gradients = encoded.compute_vjp(angles, amplitudes, grad_outputs, ALL_GRADIENTS, tape)
        without_angles = encoded.compute_vjp(angles, amplitudes, grad_outputs, ~ALL_GRADIENTS)
        np.testing.assert_allclose(without_angles[2], gradients[2], atol=1e-14)
        return gradients

    check_against_reference(circuit, measurement, angles, amplitudes, values, compute_vjp, 1e-12)


def test_amplitude_encoded_circuit_rejects_wrong_shape():
    encoded = AmplitudeEncodedCircuit([], 2, 2, [0])
    with pytest.raises(ValueError, match=r"amplitudes must have shape \(1, 4\), got \(1, 3\)"):
        encoded.run(Angles.from_dense(np.empty((1, 0))), np.ones((1, 3)))


def test_pullback_stops_early_without_changing_required_gradients(row_count):
    rng, last_angle = np.random.default_rng(0), ParameterVector("last", 9)[8]
    circuit = make_random_circuit(8, rng)
    circuit.ry(last_angle, 0)
    circuit.cx(0, 1)
    angles = make_random_angles(row_count, rng)
    angles = Angles(angles.per_row, np.append(angles.shared, 0.7), np.arange(9))
    executable = compile_expectations(circuit, make_random_observables(8, rng, has_strings=True))
    grad_outputs = rng.normal(size=(row_count, 2))
    expected = executable.pullback(angles, grad_outputs, np.ones(9, dtype=bool))[1][-1]
    assert abs(expected) > 1e-3
    assert executable.pullback(angles, grad_outputs, np.arange(9) == 8)[1][-1] == pytest.approx(
        expected, abs=1e-12
    )


def test_run_accepts_no_rows_and_isolates_nan_rows(row_count, monkeypatch):
    monkeypatch.setattr(runner, "_MAX_TAPE_BYTES", 0)
    rng = np.random.default_rng(0)
    executable = compile_expectations(make_random_circuit(8, rng), make_random_observables(8, rng, True))
    angles = make_random_angles(row_count + 1, rng)
    expected = executable.run(angles)
    expected[0] = angles.per_row[0] = np.nan
    np.testing.assert_array_equal(executable.run(angles), expected)
    values, tape = executable.record(empty := angles.select_rows(slice(0)))
    assert values.shape == (0, 2)
    assert not executable.pullback(empty, values, ALL_GRADIENTS, tape)[1].any()


@pytest.mark.parametrize("outputs", ["all qubits", "one qubit"])
@pytest.mark.parametrize(
    ("num_qubits", "layers", "entangler", "uses_float32"),
    [
        (3, 4, "cz", False),
        (6, 32, "cx", True),
        (6, 34, "cx", False),
        (12, 8, "cx", True),
        (15, 6, "cz", True),
    ],
)
def test_float32_layer_is_within_1e_5_of_float64(num_qubits, layers, entangler, uses_float32, outputs):
    """Equal angles and values near 1 are the worst case, in which rounding errors have one sign."""
    circuit = qphn.reuploading(num_qubits, 1, layers, entangler=entangler)
    observable = "Z" * num_qubits if outputs == "all qubits" else "Z".ljust(num_qubits, "I")
    layer = qphn.QuantumLayer(circuit, observable, initial_weights=torch.zeros(circuit.num_parameters - 1))
    x = torch.logspace(-4, -1, 60)[:, None]
    actual, expected = layer(x), layer.double()(x.double())
    assert expected.max() > 0.99
    assert torch.equal(actual, expected.float()) != uses_float32
    torch.testing.assert_close(actual, expected.float(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("row_count", "uses_statevector"), [(1, True), (3, True), (8, False)])
def test_statevector_replaces_costlier_wide_network_on_few_rows(monkeypatch, row_count, uses_statevector):
    layer = build_layer(qphn.reuploading(15, 1, layers=2))
    executable = layer.neural_network.executable.select_method(ExecutionConfig())
    assert {type(plan) for plan in executable.plans} == {TensorNetworkPlan}
    monkeypatch.setattr(cost_model, "estimate_network_cost", lambda plan: math.inf)
    run_adjoint = staged_engine.StagedRunner.run_adjoint
    with mock.patch.object(
        staged_engine.StagedRunner, "run_adjoint", autospec=True, side_effect=run_adjoint
    ) as spy:
        assert_matches_statevector(layer, rows=row_count, checked=1)
    assert spy.called == uses_statevector
