"""Device noise, against Aer's density matrix on the routed circuit as Qiskit schedules it."""

import copy
import math

import numpy as np
import pytest
from qiskit import transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import RYGate
from qiskit.transpiler import PassManager, Target
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, coherent_unitary_error, depolarizing_error, pauli_error

import qphn
from qphn.noise.placement import transpile_for_noise
from qphn.noise.source import NoiseSource
from tests.reference import build_circuit, build_layer, compute_statevector_values, make_tensor

MANILA = qphn.fake_device("fake_manila")
MANILA_MODEL = NoiseModel.from_backend(MANILA)
x = Parameter("x")


@pytest.fixture(params=[qphn.Simulator, qphn.Aer])
def backend(request):
    return request.param


def build_partial_model(device, layer):
    """Return Aer's model of the qubits near the layer's. That of all 156 takes many seconds."""
    layout = transpile_for_noise(layer.neural_network.lowered_circuit, layer.backend.noise).layout
    distances = device.coupling_map.distance_matrix[layout].min(axis=0)
    partial = copy.copy(device)
    partial._target = Target(
        num_qubits=device.num_qubits, dt=device.dt, qubit_properties=device.target.qubit_properties
    )
    for name, entries in device.target.items():
        if nearby := {
            qubits: p for qubits, p in entries.items() if qubits and distances[list(qubits)].max() < 3
        }:
            partial.target.add_instruction(device.target.operation_from_name(name), nearby, name=name)
    return NoiseModel.from_backend(partial)


def compute_aer_parities(layer, row, device, model):
    """Return the mean parity of each Z observable, with Aer's gate errors, idle time and readout error."""
    qnn = layer.neural_network
    transpiled = transpile_for_noise(qnn.lowered_circuit, layer.backend.noise, layer.backend.initial_layout)
    circuit = transpiled.circuit.assign_parameters(
        qnn.angle_map.compute_dense(row[None], layer.weight)[0].tolist()
    )
    scheduler = PassManager([ALAPScheduleAnalysis(target=device.target), PadDelay(target=device.target)])
    scheduled, used = scheduler.run(circuit), transpiled.find_used_qubits(range(len(transpiled.layout)))
    circuit = scheduled.copy_empty_like()
    for item in scheduled.data:
        if item.name != "barrier" and scheduled.find_bit(item.qubits[0]).index in used:
            circuit.append(item)
    circuit.save_probabilities(transpiled.layout)
    probabilities = (
        AerSimulator(method="density_matrix", noise_model=model).run(circuit).result().data()["probabilities"]
    )
    readout = {
        tuple(e["gate_qubits"][0]): e["probabilities"]
        for e in model.to_dict()["errors"]
        if e["type"] == "roerror"
    }
    confusion = np.ones((1, 1))
    for qubit in transpiled.layout:
        confusion = np.kron(readout[qubit,], confusion)
    return [
        probabilities @ confusion @ observable.to_matrix().diagonal().real for observable in qnn.observables
    ]


@pytest.mark.parametrize("name", ["fake_manila", "fake_kingston"])
def test_device_noise_matches_aer_on_the_scheduled_circuit(name):
    device = qphn.fake_device(name)
    layer = build_layer(qphn.reuploading(3), ["IIZ", "ZZI", "ZZZ"], backend=qphn.Simulator(noise=device))
    row = make_tensor([0.3, -0.5, 0.8])
    expected = compute_aer_parities(layer, row, device, build_partial_model(device, layer))
    np.testing.assert_allclose(layer(row).detach(), expected, rtol=0, atol=1e-9)
    assert np.abs(compute_statevector_values(layer, [row])[0] - expected).max() > 0.005


@pytest.mark.parametrize(
    "noise", [MANILA, MANILA_MODEL, AerSimulator.from_backend(MANILA)], ids=["device", "model", "simulator"]
)
def test_idle_qubit_relaxes_while_others_run(backend, noise):
    circuit = build_circuit(3, ("x", 0), *[gate for _ in range(40) for gate in (("barrier",), ("cx", 1, 2))])
    layer = build_layer(circuit, "IIZ", backend=backend(noise=noise, initial_layout=[0, 1, 2]))
    assert layer().tolist() == pytest.approx(
        compute_aer_parities(layer, make_tensor([]), MANILA, MANILA_MODEL), abs=1e-9
    )
    assert layer().item() == pytest.approx(-0.68, abs=0.01)


@pytest.mark.parametrize("noise", [MANILA, MANILA_MODEL], ids=["device", "model"])
@pytest.mark.parametrize("duration", [(100, "us"), (1e-4, "s"), (450_001, "dt")])
def test_delay_relaxes_in_any_unit(backend, noise, duration):
    circuit = build_circuit(1, ("x", 0), ("delay", duration[0], 0, duration[1]))
    layer = build_layer(circuit, backend=backend(noise=noise, initial_layout=[0]))
    assert layer().item() == pytest.approx(0.06, abs=0.01)


def test_device_noise_model_routes_a_ring_over_the_named_pairs():
    layer = build_layer(qphn.reuploading(4), ["IIIZ", "ZZZZ"], backend=qphn.Simulator(noise=MANILA_MODEL))
    transpiled = transpile_for_noise(layer.neural_network.lowered_circuit, layer.backend.noise).circuit
    pairs = [
        tuple(transpiled.find_bit(q).index for q in item.qubits)
        for item in transpiled.data
        if item.name == "cx"
    ]
    assert len(pairs) > 4 and set(pairs) <= set(MANILA.coupling_map)
    row = make_tensor([0.3, -0.5, 0.8, 0.1])
    np.testing.assert_allclose(
        layer(row).detach(), compute_aer_parities(layer, row, MANILA, MANILA_MODEL), atol=1e-9
    )
    noiseless = qphn.with_backend(layer, qphn.Simulator(noise=MANILA_MODEL, noise_scale=0))
    np.testing.assert_allclose(
        noiseless(row).detach(), compute_statevector_values(layer, [row])[0], atol=1e-9
    )


def test_device_noise_model_reverses_gates_on_directed_pairs():
    model = NoiseModel(["rz", "sx", "x", "ecr"])
    model.add_quantum_error(depolarizing_error(0.2, 2), "ecr", [1, 0])
    for qubit in range(2):
        model.add_readout_error(ReadoutError(np.eye(2) * 0.5 + 0.25), [qubit])
    circuit = build_circuit(2, ("ry", x, 0), ("cx", 0, 1), ("barrier",), ("cx", 1, 0))
    layer = build_layer(circuit, "ZI", backend=qphn.Simulator(noise=model))
    assert layer(make_tensor([0.4])).item() == pytest.approx(0.5 * 0.8**2 * math.cos(0.4), abs=1e-12)


def test_device_noise_model_rejects_a_wider_circuit():
    with pytest.raises(ValueError, match=r"qubit 5.*only 5"):
        build_layer(qphn.reuploading(6), backend=qphn.Simulator(noise=MANILA_MODEL))


def test_pretranspiled_circuit_keeps_its_physical_qubits(backend):
    device, circuit = qphn.fake_device("fake_sherbrooke"), build_circuit(2, ("ry", x, 0), ("cx", 0, 1))
    layer = build_layer(
        transpile(circuit, device, initial_layout=[60, 61], optimization_level=0),
        backend=backend(noise=device),
    )
    transpiled = transpile_for_noise(layer.neural_network.lowered_circuit, layer.backend.noise)
    assert transpiled.find_used_qubits([60, 61]) == [60, 61]
    reference = build_layer(circuit, backend=backend(noise=device, initial_layout=[60, 61]))
    assert layer(make_tensor([0.4])).item() == pytest.approx(reference(make_tensor([0.4])).item(), abs=1e-3)


@pytest.mark.parametrize("scale", [0, 0.5, 1, 3])
def test_noise_scale_raises_each_channel_to_a_power(backend, scale):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), "ry")
    model.add_all_qubit_quantum_error(coherent_unitary_error(RYGate(0.1).to_matrix()), "id")
    model.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.05, 0.95]]))
    layer = build_layer(
        build_circuit(1, ("ry", x, 0), ("id", 0)), backend=backend(noise=model, noise_scale=scale)
    )
    assert layer(make_tensor([0.4])).item() == pytest.approx(
        (0.8 * 0.9) ** scale * math.cos(0.4 + 0.1 * scale), abs=1e-9
    )


def test_noise_scale_rejects_an_unphysical_channel():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(pauli_error([("X", 0.9), ("I", 0.1)]), "ry")
    with pytest.raises(ValueError, match=r"noise_scale=0\.5.*'ry'"):
        build_layer(build_circuit(1, ("ry", x, 0)), backend=qphn.Simulator(noise=model, noise_scale=0.5))


@pytest.mark.parametrize(
    "noise", [MANILA, qphn.studies.noise_model(depolarizing=0.01)], ids=["device", "model"]
)
@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_optimization_level_cancels_gates_and_keeps_the_unitary(noise, level):
    circuit = build_circuit(2, ("ry", x, 0), ("cx", 0, 1), ("cx", 0, 1), ("swap", 0, 1), ("rz", 0.7, 1))
    layer = build_layer(
        circuit, ["XI", "ZI"], backend=qphn.Simulator(noise=noise, noise_scale=0, optimization_level=level)
    )
    np.testing.assert_allclose(
        layer(make_tensor([0.4])).detach(), compute_statevector_values(layer, [[0.4]])[0], atol=1e-9
    )
    transpiled = transpile_for_noise(layer.neural_network.lowered_circuit, layer.backend.noise, None, level)
    assert (transpiled.circuit.count_ops().get("cx", 0) == 5) == (level == 0)


def test_noise_source_is_a_snapshot_with_a_reproducible_fingerprint():
    model = qphn.studies.noise_model(depolarizing=0.01)
    source = NoiseSource(model)
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    others = (model, qphn.studies.noise_model(depolarizing=0.02), MANILA, MANILA_MODEL, "fake_lima")
    assert source.fingerprint == NoiseSource(qphn.studies.noise_model(depolarizing=0.01)).fingerprint
    assert NoiseSource("fake_manila").fingerprint == NoiseSource(MANILA).fingerprint
    assert len({source.fingerprint, *(NoiseSource(other).fingerprint for other in others)}) == 6
