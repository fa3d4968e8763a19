"""``Runtime`` on fake devices and on ``AerSimulator``."""

import json
import math
import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qphn
from qphn.execution.angles import AngleTensors
from qphn.execution.estimate import ExecutionConfig
from qphn.ibm import device as device_module


def build_rotation_layer(backend, observables=None):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    return qphn.QuantumLayer(circuit, observables, backend=backend, dtype=torch.float64)


def make_distinct_rows(value, rows=1):
    """Rows that differ, and so are each measured, but by too little to matter."""
    return value + 1e-9 * torch.arange(rows, dtype=torch.float64)[:, None]


def make_readout_noise_simulator(probability):
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(
        ReadoutError([[1 - probability, probability], [probability, 1 - probability]])
    )
    return AerSimulator(noise_model=noise)


@pytest.mark.parametrize(
    ("device", "layout"),
    [("fake_manila", None), ("fake_manila", [4, 0, 2]), ("fake_brisbane", None), ("fake_kingston", None)],
)
def test_runtime_matches_noisy_simulator(device, layout):
    layer = qphn.QuantumLayer(qphn.reuploading(3, 2, 2), ["IIZ", "XXI", {"ZIZ": 0.5, "YII": 0.5}])
    x, device = torch.rand(3, 2), qphn.fake_device(device)
    measured = qphn.with_backend(layer, qphn.Runtime(device, 20_000, initial_layout=layout, seed=0))
    noisy = qphn.with_backend(layer, qphn.Simulator(noise=device, initial_layout=layout))
    assert ((measured(x) - noisy(x)).abs() < 4.5 * qphn.standard_error(measured, x)).all()


def test_aer_simulator_of_wide_device_keeps_qubit_noise():
    simulator = AerSimulator.from_backend(device := qphn.fake_device("fake_guadalupe"))
    worst = max(range(16), key=lambda qubit: device.target["measure"][qubit,].error)
    value = build_rotation_layer(qphn.Runtime(simulator, 50_000, initial_layout=[worst], seed=0))(
        make_distinct_rows(math.pi)
    )
    assert value.item() == pytest.approx(2 * device.target["measure"][worst,].error - 1, abs=0.01)


def test_shots_are_binomial_and_independent():
    layer = build_rotation_layer(qphn.Runtime(AerSimulator(), 100, seed=0))
    values = layer(make_distinct_rows(math.pi / 3, 400)).detach().flatten()
    assert torch.allclose(values * 50, (values * 50).round())
    assert (values.mean().item(), values.var().item()) == pytest.approx((0.5, 0.0075), rel=0.25)
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.2
    assert layer(make_distinct_rows(0.0)).item() == 1


def test_equal_circuits_run_repeatedly_in_one_process():
    assert [
        build_rotation_layer(qphn.Runtime(AerSimulator(), 10))(make_distinct_rows(0.0)).item()
        for _ in range(15)
    ] == [1] * 15


def test_seed_replays_and_calls_differ():
    first, second = (build_rotation_layer(qphn.Runtime("fake_manila", 100, seed=3)) for _ in range(2))
    x, second = make_distinct_rows(1.0, 8), pickle.loads(pickle.dumps(second))
    draws = [layer(x) for layer in (first, first, second, second)]
    assert not torch.equal(*draws[:2]) and torch.equal(torch.cat(draws[:2]), torch.cat(draws[2:]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.6),
        ({"resilience": 1}, 1.0),
        ({"options": {"resilience_level": 1}}, 1.0),
        ({"options": {"resilience": {"measure_mitigation": True}}}, 1.0),
    ],
)
def test_readout_error_is_mitigated_on_request(options, expected):
    layer = build_rotation_layer(qphn.Runtime(make_readout_noise_simulator(0.2), 20_000, seed=0, **options))
    assert layer(make_distinct_rows(0.0)).item() == pytest.approx(expected, abs=0.04)


def test_transpilation_preserves_gate_named_by_noise_model():
    noise, circuit = NoiseModel(), QuantumCircuit(2)
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cz")
    circuit.ry(0.4, 0)
    circuit.cz(1, 0)
    layer = qphn.QuantumLayer(
        circuit, "IZ", backend=qphn.Runtime(AerSimulator(noise_model=noise), 40_000, seed=0)
    )
    assert layer().item() == pytest.approx(0.8 * math.cos(0.4), abs=0.015)


def test_gradient_with_expressions_transpiles_once(monkeypatch):
    x, w, circuit = Parameter("x"), ParameterVector("w", 2), QuantumCircuit(2)
    circuit.ry(w[0] * x.arccos() + w[1], 0)
    circuit.crx(w[1], 0, 1)
    circuit.swap(0, 1)
    exact = qphn.QuantumLayer(circuit, ["IZ", "ZI"], initial_weights=[0.9, 1.1])
    calls, original = [], device_module.transpile_for_noise
    monkeypatch.setattr(
        device_module, "transpile_for_noise", lambda *args: calls.append(args) or original(*args)
    )
    ideal = AerSimulator.from_backend(qphn.fake_device("fake_manila"), noise_model=None)
    layer, rows = qphn.with_backend(exact, qphn.Runtime(ideal, 20_000, seed=0)), torch.tensor([[0.3], [-0.5]])
    (gradient,), (expected,) = (torch.autograd.grad(m(rows).mean(), exact.weight) for m in (layer, exact))
    assert torch.allclose(gradient, expected, atol=0.03) and torch.allclose(
        layer(rows), exact(rows), atol=0.03
    )
    assert len(calls) == 1


def test_tiny_and_constant_observables_and_nan_rows():
    layer = build_rotation_layer(
        qphn.Runtime(AerSimulator(), 10), [{"Z": 1e-12}, {"Z": 0.0}, {"I": 3, "Z": 1}]
    )
    values = layer(torch.tensor([[math.pi], [math.nan]], dtype=torch.float64))
    assert values[0].tolist() == [-1e-12, 0, 2] and values[1].isnan().all()
    assert layer(torch.empty(0, 1)).shape == (0, 3)


def execute_layer(layer, x, device, shots, resilience=0, seed=0):
    """Return the values and the covariance of one execution, as arrays."""
    backend = qphn.Runtime(device, resilience=resilience, seed=seed)
    qnn = qphn.with_backend(layer, backend).neural_network
    angles = AngleTensors(qnn.angle_map(x, layer.weight.detach()), qnn.angle_map.parameter_indices)
    values, covariance, _ = qnn.executable.execute(angles, ExecutionConfig(shots, covariance=True))
    return values.numpy(), covariance.numpy()


def test_covariance_of_terms_that_share_shots():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("x"), 0)
    circuit.cx(0, 1)
    layer = qphn.QuantumLayer(circuit, [{"IZ": 1, "ZI": 1}, "IZ", {"XI": 1, "IZ": 1}])
    covariance = execute_layer(layer, make_distinct_rows(math.pi / 2), AerSimulator(), 10_000)[1][0]
    assert covariance[:2, :2] * 10_000 == pytest.approx(np.array([[4, 2], [2, 1]]), rel=0.01)
    assert covariance[2, 2] * 10_000 == pytest.approx(2, rel=0.05)


def test_mitigated_covariance_includes_calibration():
    """At the state 0, measurement and calibration each have the variance 4 p (1 - p) / n before scaling."""
    runs = [
        execute_layer(
            build_rotation_layer(None),
            make_distinct_rows(0.0),
            make_readout_noise_simulator(0.05),
            512,
            1,
            seed,
        )
        for seed in range(40)
    ]
    stated = np.mean([run[1] for run in runs])
    assert stated == pytest.approx(2 * 0.19 / 512 / 0.9**2, rel=0.1)
    assert np.var([run[0] for run in runs]) == pytest.approx(stated, rel=0.6)


@pytest.mark.parametrize("resilience", [0, 1, 2])
def test_error_bars_cover_exact_values(resilience):
    layer, x = qphn.QuantumLayer(qphn.reuploading(2), {"IZ": 1, "ZI": 1}), 6 * torch.rand(120, 2)
    values, covariance = execute_layer(layer, x, AerSimulator(), 256, resilience)
    gaps = (values - layer(x).detach().numpy())[:, 0] / np.sqrt(covariance[:, 0, 0])
    assert np.mean(abs(gaps) < 2) > 0.9 and 0.6 < gaps.std() < 1.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 0}, "shots must be"),
        ({"shots": 10**12}, "use fewer shots"),
        ({"mode": "fake_manilla"}, "try fake_manila"),
        ({"mode": "fake_armonk"}, "device has only 1"),
        ({"initial_layout": [0, 9]}, "initial_layout"),
        ({"copies": 0}, "copies must be a whole number"),
        ({"copies": "all"}, "or 'auto'"),
        ({"copies": 3}, "copies must be at most"),
        ({"mode": AerSimulator(), "copies": 2}, "no calibration"),
        ({"options": {"execution": {"rep_delay": 0.1}}}, "rep_delay must be from 0 to 0.0005"),
        ({"budget": math.nan}, "budget must be"),
        ({"budget": 2}, "raise the budget"),
        ({"resilience": 3}, "resilience_level"),
        ({"options": {"twirlng": {}}}, "twirlng"),
        ({"options": {"default_precision": 0.1}}, "set from shots"),
        ({"options": {"max_execution_time": 900}}, "set from budget"),
        ({"options": {"environment": {"private": True}}}, "private"),
        ({"options": {"resilience": {"pec_mitigation": True}}}, "cannot be planned"),
    ],
)
def test_runtime_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        backend = qphn.Runtime(**{"mode": "fake_manila"} | options)
        qphn.QuantumLayer(qphn.reuploading(2), backend=backend)(torch.zeros(1, 2))


def test_compile_rejects_circuit_that_cannot_be_twirled():
    circuit = QuantumCircuit(2)
    circuit.rzz(Parameter("x"), 0, 1)
    circuit.cx(0, 1)
    with pytest.raises(ValueError, match="lower the resilience"):
        qphn.QuantumLayer(circuit, backend=qphn.Runtime("fake_fractional", resilience=2))


def test_assigned_shots_apply_and_compiled_settings_are_read_only():
    layer = build_rotation_layer(backend := qphn.Runtime(AerSimulator(), 10, seed=0))
    backend.shots = 10_000
    assert layer(make_distinct_rows(math.pi / 2, 100)).std().item() == pytest.approx(0.01, rel=0.25)
    assert backend.usage == (100, 100 * 10_000)
    for name in ("noise", "resilience", "copies", "initial_layout"):
        with pytest.raises(AttributeError):
            setattr(backend, name, None)


def test_execute_takes_shots_for_each_row():
    shots = np.array([100, 10_000, 100])
    _, covariance = execute_layer(
        build_rotation_layer(None), make_distinct_rows(math.pi / 2, 3), AerSimulator(), shots
    )
    assert covariance.ravel() == pytest.approx(1 / shots, rel=0.1)


@pytest.mark.parametrize("convert", [lambda device: device, AerSimulator.from_backend])
def test_delay_relaxes_qubit(convert):
    circuit, device = QuantumCircuit(1), qphn.fake_device("fake_manila")
    circuit.x(0)
    circuit.delay(100, unit="us")
    excited = math.exp(-100e-6 / device.target.qubit_properties[0].t1)
    qubit = device.properties().qubit_property(0)
    read_one = excited * (1 - qubit["prob_meas0_prep1"][0]) + (1 - excited) * qubit["prob_meas1_prep0"][0]
    backend = qphn.Runtime(convert(device), 50_000, initial_layout=[0], seed=0)
    assert qphn.QuantumLayer(circuit, backend=backend)().item() == pytest.approx(1 - 2 * read_one, abs=0.05)


def test_idle_qubit_relaxes_between_barriers():
    """Aer gives -0.68 on the scheduled circuit, and -0.93 without idle time."""
    circuit = QuantumCircuit(3)
    circuit.x(0)
    for _ in range(40):
        circuit.barrier()
        circuit.cx(1, 2)
    backend = qphn.Runtime("fake_manila", 20_000, initial_layout=[0, 1, 2], seed=0)
    assert qphn.QuantumLayer(circuit, "IIZ", backend=backend)().item() == pytest.approx(-0.68, abs=0.04)


def test_transpiled_circuit_runs_on_its_physical_qubits():
    circuit, device = QuantumCircuit(2), qphn.fake_device("fake_sherbrooke")
    circuit.ry(Parameter("x"), 0)
    circuit.cx(0, 1)
    transpiled = transpile(circuit, device, initial_layout=[60, 61], optimization_level=1)
    layer, x = qphn.QuantumLayer(transpiled, backend=qphn.Runtime(device, 20_000, seed=0)), torch.ones(1, 1)
    assert qphn.jobs.plan(layer, x, device).qubits == [(60, 61)]
    expected = qphn.with_backend(layer, qphn.Simulator(noise=device))(x)
    assert layer(x).item() == pytest.approx(expected.item(), abs=0.015)


def test_wide_circuit_runs_with_readout_error():
    circuit = QuantumCircuit(10)
    circuit.ry(Parameter("x"), 0)
    circuit.cx(range(8), range(1, 9))
    backend = qphn.Runtime(make_readout_noise_simulator(0.1), 1000, seed=0)
    layer = qphn.QuantumLayer(circuit, ["Z" + "I" * 9, "IZ" + "I" * 8], backend=backend)
    assert layer(torch.tensor([[math.pi], [0.0]])).detach() == pytest.approx(
        np.array([[0.8, -0.8], [0.8, 0.8]]), abs=0.08
    )


def test_standard_error_is_the_mitigated_one():
    """On the equator one shot has the variance 1, and the correction divides by the fidelity 0.6."""
    layer = build_rotation_layer(qphn.Runtime(make_readout_noise_simulator(0.2), 400, resilience=1, seed=0))
    x = make_distinct_rows(math.pi / 2, 200)
    assert qphn.standard_error(layer, x[:1]).item() == pytest.approx(1 / 20 / 0.6)
    assert layer(x).std().item() == pytest.approx(1 / 20 / 0.6, rel=0.25)


def test_get_settings_distinguishes_options_but_not_shots():
    variants = [
        {},
        {"shots": 5},
        {"resilience": 1},
        {"copies": 2},
        {"options": {"execution": {"rep_delay": 0}}},
    ]
    settings = [json.dumps(qphn.Runtime("fake_manila", **variant).get_settings()) for variant in variants]
    assert settings[0] == settings[1] and len(set(settings)) == 4
