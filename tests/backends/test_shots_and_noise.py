"""Shots and noise on both simulators. Statistical checks are seeded, and allow 4 to 5 standard errors."""

import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from qiskit import transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import UnitaryGate
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error

import qphn
from qphn.backends.base import Angles, ExecutionConfig
from qphn.simulation.sampling import MeasuredExpectations
from tests.reference import (
    bind_circuit,
    build_circuit,
    build_layer,
    compute_statevector_values,
    generate_problems,
    make_tensor,
)

x, w = Parameter("x"), Parameter("w")
RY_CIRCUIT = build_circuit(1, ("ry", x, 0))
DEVICES = {"cx": "fake_manila", "ecr": "fake_sherbrooke", "cz": "fake_torino"}


@pytest.fixture(params=[qphn.Simulator, qphn.Aer])
def backend(request):
    return request.param


@pytest.fixture(scope="module", params=DEVICES.values(), ids=DEVICES)
def device(request):
    return qphn.fake_device(request.param)


def make_depolarizing_model(strength, **widths):
    model = NoiseModel()
    for name, width in widths.items():
        model.add_all_qubit_quantum_error(depolarizing_error(strength, width), name)
    return model


def sample_rows(layer, value, rows=4000):
    with torch.no_grad():
        return layer(make_tensor([[value]]).expand(rows, 1)).numpy()


def test_shots_have_zero_variance_on_an_eigenstate(backend):
    assert (sample_rows(build_layer(RY_CIRCUIT, backend=backend(shots=100)), 0.0, 50) == 1).all()


@pytest.mark.parametrize("noise", [None, make_depolarizing_model(1e-9, sx=1)], ids=["pure", "mixed"])
def test_shots_are_binomial_and_rows_are_independent(backend, noise):
    values = sample_rows(build_layer(RY_CIRCUIT, backend=backend(100, noise, seed=1)), math.pi / 3)[:, 0]
    np.testing.assert_allclose(values * 50, np.round(values * 50), atol=1e-9)
    assert values.mean() == pytest.approx(0.5, abs=0.006)
    assert values.var() == pytest.approx(0.0075, rel=0.1)
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.07


def test_seed_reproduces_a_sequence_of_distinct_samples(backend):
    def call_twice():
        layer = build_layer(RY_CIRCUIT, backend=backend(100, seed=7))
        return [sample_rows(layer, 1.0, 20).tolist() for _ in range(2)]

    first, second = call_twice()
    assert first != second
    assert call_twice() == [first, second]


def test_gradient_has_the_variance_of_parameter_shift(backend):
    qnn = build_layer(build_circuit(1, ("ry", w, 0)), backend=backend(100, seed=1)).neural_network
    gradients = qnn.backward(np.empty((4000, 0)), [math.pi / 3])[1]
    assert gradients.mean() == pytest.approx(-0.8660, abs=0.0025)
    assert gradients.var() == pytest.approx(0.00125, rel=0.1)
    inputs = torch.full((4000, 1), math.pi / 3, requires_grad=True)
    build_layer(RY_CIRCUIT, backend=backend(100, seed=2))(inputs).sum().backward()
    assert inputs.grad.var().item() == pytest.approx(0.00125, rel=0.1)


def test_asymmetric_readout_error_matches_closed_form(backend):
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0.8, 0.2], [0.1, 0.9]]))
    values = build_layer(RY_CIRCUIT, backend=backend(noise=model))(make_tensor([[0.0], [math.pi]]))
    assert values[:, 0].tolist() == pytest.approx([0.6, -0.8], abs=1e-12)


def test_noise_model_applies_after_translation_to_its_basis(backend):
    layer = build_layer(
        build_circuit(1, ("h", 0), ("ry", w, 0)),
        "Z",
        [1],
        backend(noise=make_depolarizing_model(0.1, sx=1, cx=2)),
    )
    assert layer().item() == pytest.approx(-math.sin(1) * 0.9**3, abs=1e-12)  # one sx for h, and two for ry


@pytest.mark.parametrize(
    ("gates", "noisy", "factor"),
    [
        ([("cz", 1, 0)], {"cz": 2}, 0.8),
        ([("cx", 0, 1), ("barrier",), ("cx", 0, 1)], {"cx": 2}, 0.64),
        ([("cx", 0, 1), ("cx", 0, 1)], {"cx": 2}, 0.64),
        ([("rzz", x, 0, 1), ("id", 0)], {"rzz": 2, "id": 1, "ry": 1}, 0.8**3),
        ([("ccx", 0, 1, 2)], {"ccx": 3}, 0.8),
        ([("append", UnitaryGate(np.eye(2), label="rest"), [0])], {"rest": 1}, 0.8),
        ([], {"measure": 1}, 0.8),
    ],
)
def test_noisy_gates_are_never_optimised_away(backend, gates, noisy, factor):
    layer = build_layer(
        build_circuit(3, ("ry", 0.4, 0), *gates),
        "IIZ",
        backend=backend(noise=make_depolarizing_model(0.2, **noisy)),
    )
    assert layer(torch.ones(layer.neural_network.num_inputs)).item() == pytest.approx(
        factor * math.cos(0.4), abs=1e-12
    )


def test_noise_model_rejects_errors_on_decomposed_gates(backend):
    with pytest.raises(ValueError, match="crx"):
        build_layer(
            build_circuit(2, ("crx", w, 0, 1)), backend=backend(noise=make_depolarizing_model(0.1, crx=2))
        )


def test_observables_follow_initial_layout(backend):
    circuit = build_circuit(2, ("ry", 1, 0), ("ry", 0.5, 1))
    layer = build_layer(circuit, ["ZI", "IZ"], backend=backend(noise="fake_manila", initial_layout=[3, 4]))
    assert layer().tolist() == pytest.approx([math.cos(0.5), math.cos(1)], abs=0.05)
    model = NoiseModel()
    model.add_quantum_error(amplitude_damping_error(1), "ry", [4])
    layer = build_layer(circuit, ["ZI", "IZ"], backend=backend(noise=model, initial_layout=[3, 4]))
    assert layer().tolist() == pytest.approx([1, math.cos(1)], abs=1e-12)


def test_delay_decays_with_t1(backend):
    device = qphn.fake_device("fake_manila")
    t1, noise = device.target.qubit_properties[0].t1, backend(noise=device, initial_layout=[0])
    start, later, end = (
        build_layer(
            build_circuit(1, ("x", 0), ("delay", round(n * t1 / device.dt / 16) * 16, 0)), backend=noise
        )().item()
        for n in (0, 1, 40)
    )
    assert (later - end) / (start - end) == pytest.approx(1 / math.e, rel=1e-3)


def test_commuting_terms_share_shots(backend):
    bell = build_circuit(2, ("ry", x, 0), ("cx", 0, 1))
    observables = [SparsePauliOp(["IZ", "ZI"]), SparsePauliOp(["IZ", "ZI"], [1, -1]), "XX"]
    values = sample_rows(build_layer(bell, observables, backend=backend(100, seed=1)), math.pi / 2)
    assert values.var(axis=0).tolist() == pytest.approx([0.04, 0, 0], rel=0.1)


def test_shots_on_40_unconnected_qubits_have_the_exact_covariance():
    circuit = build_circuit(40, *[("ry", x, q) for q in range(40)])
    values = sample_rows(
        build_layer(circuit, ["Z" * 40, "Z" * 39 + "I"], backend=qphn.Simulator(50, seed=1)), 0.2
    )
    c = math.cos(0.2)
    expected = np.array([[1 - c**80, c - c**79], [c - c**79, 1 - c**78]]) / 50
    np.testing.assert_allclose(values.mean(axis=0), [c**40, c**39], atol=0.01)
    np.testing.assert_allclose(np.cov(values.T), expected, rtol=0.1)


@settings(max_examples=25)
@given(problem=generate_problems())
def test_large_shot_counts_converge_to_statevector(problem):
    layer = build_layer(*problem, backend=qphn.Simulator(10**13, seed=0))
    for rows in (1, 11):
        inputs = torch.rand(rows, layer.neural_network.num_inputs).double()
        np.testing.assert_allclose(
            layer(inputs).detach()[-1:], compute_statevector_values(layer, inputs[-1:]), atol=1e-5
        )


@settings(max_examples=5)
@given(problem=generate_problems(max_qubits=4, max_gates=6))
def test_simulator_matches_aer_backend_under_device_noise(problem, device):
    layer = build_layer(*problem, backend=qphn.Simulator(noise=device))
    inputs = torch.rand(2, layer.neural_network.num_inputs).double()
    values = [layer(inputs) for layer in (layer, qphn.with_backend(layer, qphn.Aer(noise=device)))]
    torch.testing.assert_close(*values, rtol=0, atol=1e-9)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.sum(), layer.weight) for v in values), rtol=0, atol=1e-9
    )


@settings(max_examples=15)
@given(
    problem=generate_problems(
        max_qubits=4, max_gates=8, names=("h", "sx", "cx", "cz", "rx", "ry", "rzz", "swap")
    )
)
def test_exact_noisy_values_equal_plain_aer_density_matrices(problem):
    n, model = problem[0].num_qubits, make_depolarizing_model(0.03, u=1, h=1, rx=1, ry=1, cz=2, swap=2)
    model.add_all_qubit_quantum_error(
        amplitude_damping_error(0.1).tensor(depolarizing_error(0.2, 1)), ["cx", "rzz"]
    )
    labels = ["Z" * n, "Z".rjust(n, "I"), "Z".ljust(n, "I")]
    layer = build_layer(problem[0], labels, backend=qphn.Simulator(noise=model))
    row = torch.rand(layer.neural_network.num_inputs).double()
    circuit = transpile(bind_circuit(layer, row), basis_gates=model.basis_gates, optimization_level=0)
    circuit.save_density_matrix()
    state = (
        AerSimulator(method="density_matrix", noise_model=model)
        .run(circuit)
        .result()
        .data()["density_matrix"]
    )
    expected = [state.expectation_value(SparsePauliOp(label)).real for label in labels]
    np.testing.assert_allclose(layer(row).detach(), expected, rtol=0, atol=1e-9)


def test_pickled_noisy_layer_draws_the_same_samples():
    layer = build_layer(RY_CIRCUIT, backend=qphn.Simulator(100, "fake_manila", seed=1))
    layer_copy = pickle.loads(pickle.dumps(layer))
    assert sample_rows(layer_copy, 1.0, 9).tolist() == sample_rows(layer, 1.0, 9).tolist()


@pytest.mark.parametrize("shots", [0, -5, 2.5, True, "many", math.nan, math.inf])
def test_backend_rejects_invalid_shots(backend, shots):
    with pytest.raises(ValueError, match="shots must be a whole number"):
        backend().shots = shots
    with pytest.raises(ValueError, match="shots must be a whole number"):
        backend(shots=shots)


def test_backend_rejects_invalid_noise_and_layouts(backend):
    with pytest.raises(ValueError, match="fake_manila"):
        backend(noise="manilla")
    with pytest.raises(TypeError, match="NoiseModel"):
        backend(noise=0.1)
    with pytest.raises(ValueError, match=r"6 qubits.*only 5"):
        build_layer(qphn.reuploading(6), backend=backend(noise="fake_manila"))
    with pytest.raises(ValueError, match="initial_layout"):
        build_layer(qphn.reuploading(2), backend=backend(noise="fake_manila", initial_layout=[1, 5]))


def test_qubit_without_errors_is_exact(backend):
    layer = build_layer(RY_CIRCUIT, ["Z", "X"], backend=backend(noise=make_depolarizing_model(0.1, cx=2)))
    assert layer(make_tensor([0.4])).tolist() == pytest.approx([math.cos(0.4), math.sin(0.4)])


@pytest.mark.parametrize("initial_shots", [None, 10])
def test_assigning_shots_changes_the_sampling_and_the_stated_error(backend, initial_shots):
    layer = build_layer(RY_CIRCUIT, backend=backend(initial_shots, seed=0))
    layer.backend.shots = 10_000
    assert sample_rows(layer, math.pi / 2, 2000).std() == pytest.approx(0.01, rel=0.07)
    assert qphn.standard_error(layer, [math.pi / 2]).item() == pytest.approx(0.01)
    layer.backend.shots = None
    assert sample_rows(layer, 1.0, 1).item() == pytest.approx(math.cos(1), abs=1e-12)


def test_assigning_shots_compiles_nothing(backend, monkeypatch):
    layer = build_layer(RY_CIRCUIT, backend=backend(10, "fake_manila"))
    monkeypatch.setattr(MeasuredExpectations, "__init__", None)
    layer.backend.shots = 20
    sample_rows(layer, 1.0, 3)
    assert layer.backend.usage == (3, 60)


def test_assigning_rng_reseeds_the_samples(backend):
    layer, samples = build_layer(RY_CIRCUIT, backend=backend(100)), []
    for _ in range(2):
        layer.backend.rng = np.random.default_rng(3)
        samples.append(sample_rows(layer, 1.0, 20).tolist())
    assert samples[0] == samples[1]


@pytest.mark.parametrize(
    "name", ["noise", "initial_layout", "resilience", "noise_scale", "optimization_level"]
)
def test_compiled_settings_are_read_only(backend, name):
    with pytest.raises(AttributeError, match=name):
        setattr(backend(), name, None)


def test_primitive_rejects_shots_that_it_would_ignore():
    with pytest.raises(AttributeError, match="shots"):
        qphn.Primitive(StatevectorEstimator()).shots = 10


def test_usage_counts_each_basis_and_shift(backend):
    circuit = build_circuit(1, ("ry", x, 0), ("rx", w, 0))
    layer = build_layer(circuit, ["Z", "X", SparsePauliOp(["Z", "I"])], backend=backend(100))
    layer(torch.rand(5, 1)).sum().backward()
    circuit_count = 5 * 2 * (1 + 2)  # rows, bases, and the forward pass with two shifts
    assert layer.backend.usage == (circuit_count, 100 * circuit_count)


def test_execute_takes_a_shot_count_for_each_row_and_returns_the_sample_covariance(backend):
    qnn = build_layer(RY_CIRCUIT, backend=backend(1, seed=0)).neural_network
    shots = np.tile([10, 1000], 1000)
    angles = Angles.from_dense(np.full((len(shots), 1), math.pi / 3)).to_tensors()
    values, covariance, usage = qnn.executable.execute(angles, ExecutionConfig(shots, covariance=True))
    assert values.reshape(-1, 2).var(dim=0).tolist() == pytest.approx([0.075, 0.00075], rel=0.2)
    assert covariance.reshape(-1, 2).mean(dim=0).tolist() == pytest.approx([0.075, 0.00075], rel=0.05)
    assert usage == (2000, 1_010_000)
