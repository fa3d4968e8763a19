"""Reverse sweeps and shifted distributions, against Aer and against plain parameter shift."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from qiskit.circuit import Parameter

import qphn
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.interface import Executable
from qphn.simulation import sampling
from qphn.simulation.cpu import measurement_engine, pauli_engine
from qphn.simulation.parity_engine import ParityEngine
from tests.reference import build_circuit, build_layer, generate_problems, make_tensor
from tests.simulation.noise_models import (
    assert_matches_aer,
    compile_executable,
    compute_values_and_gradients,
    make_noise_model,
    make_z_observables,
)

MODELS = {
    "none": None,
    "readout": make_noise_model(readout=True),
    "coherent": make_noise_model(coherent=True, readout=True),
    "channels": make_noise_model(channels=True, coherent=True, readout=True),
}
GATE_NAMES = ("h", "x", "sx", "cx", "cx", "cz", "rx", "ry", "rzz", "swap")


@pytest.mark.parametrize("model", ["coherent", "channels"])
@settings(max_examples=10)
@given(problem=generate_problems(max_qubits=4, max_gates=10, names=GATE_NAMES))
def test_pullback_matches_aer_on_random_circuits(problem, model):
    layer = assert_matches_aer(*problem, MODELS[model])
    assert layer.backend.usage.circuit_count <= 2 * (5 + 1)  # a circuit for each basis, and one sweep


def test_pullback_matches_aer_on_a_routed_mitigated_circuit():
    assert_matches_aer(qphn.reuploading(3, layers=1), ["IIZ", "XZI"], "fake_manila", resilience=2)


def test_pullback_in_segments_equals_pullback_with_a_full_tape():
    def compute_results():
        backend = qphn.Simulator(noise=MODELS["channels"])
        layer = build_layer(qphn.reuploading(3, layers=2), ["IIZ", "ZZI"], np.arange(27.0), backend)
        return compute_values_and_gradients(layer, row_count=11)

    expected = compute_results()
    with mock.patch.object(pauli_engine, "_MAX_TAPE_BYTES", 0):
        torch.testing.assert_close(compute_results(), expected, rtol=0, atol=1e-13)


def test_pullback_gives_nan_only_for_rows_that_are_not_finite():
    circuit = build_circuit(1, ("ry", Parameter("x"), 0), ("ry", Parameter("w"), 0))
    layer = build_layer(circuit, "Z", [0.5], qphn.Simulator(noise=MODELS["channels"]))
    x = make_tensor([[0.1], [math.nan], [0.1]], grad=True)
    layer(x).sum().backward()
    assert x.grad.isnan().flatten().tolist() == [False, True, False]
    assert layer.weight.grad.isnan().all()


def test_second_derivative_under_noise_is_the_negated_sinusoid():
    layer = build_layer(
        build_circuit(1, ("ry", Parameter("x"), 0)), backend=qphn.Simulator(noise=MODELS["channels"])
    )
    x = make_tensor([[0.3], [0.3 + math.pi]], grad=True)
    values = layer(x)
    (first,) = torch.autograd.grad(values.sum(), x, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], values.mean() - values)


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=12)
@given(problem=generate_problems(max_qubits=6, max_gates=12, names=GATE_NAMES))
def test_run_shifts_gives_the_distributions_of_shifted_rows(problem, model):
    executable, angles = compile_executable(*problem, qphn.Simulator(100, MODELS[model]))
    indices = np.arange(len(angles.parameter_indices))[1:]
    for rows in (slice(0, 11), slice(0, 2)) if len(indices) else ():
        batch = angles.to_numpy().select_rows(rows)
        with mock.patch.object(pauli_engine.PauliTransferEngine, "_is_sweep_cheaper", return_value=True):
            actual = executable.engine.run_shifts(batch, indices)
        for result, expected in zip(
            actual, ParityEngine.run_shifts(executable.engine, batch, indices), strict=True
        ):
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("model", ["none", "readout", "channels"])
@pytest.mark.parametrize(
    "supports", [[[0], [1], [2], [3], [4], [5]], [[0, 1, 2, 3, 4, 5], [1, 2]], [[0, 1], [1, 2], [0, 2]]]
)
def test_compute_moments_matches_aer_for_dependent_and_independent_parities(model, supports):
    observables = make_z_observables(6, *supports)
    executable, angles = compile_executable(
        qphn.reuploading(6, layers=1), observables, qphn.Simulator(1, MODELS[model])
    )
    moments = executable.compute_moments(angles)
    products = [first @ second for first in observables for second in observables]
    exact, _ = compile_executable(
        qphn.reuploading(6, layers=1), observables + products, qphn.Aer(None, MODELS[model])
    )
    values, second_moments = exact.execute(angles, ExecutionConfig()).values.split(
        [len(observables), len(products)], 1
    )
    covariance = second_moments.view_as(moments.covariance) - values[:, :, None] * values[:, None]
    torch.testing.assert_close((moments.values, moments.covariance), (values, covariance), rtol=0, atol=1e-9)


def test_merged_sums_have_the_moments_and_shifts_of_aer():
    circuit = build_circuit(6, ("ry", Parameter("w"), 5)).compose(qphn.reuploading(5, layers=1), range(5))
    first = sum(make_z_observables(6, *([qubit] for qubit in range(6)))) / 3
    observables = [first, 1e-3 * sum(make_z_observables(6, [0, 1], [1, 2, 4]))]
    results = []
    for backend in (qphn.Aer, qphn.Simulator):
        executable, angles = compile_executable(circuit, observables, backend(1, MODELS["channels"]))
        shifted = executable.execute_shifts(
            angles, np.arange(0, 24, 2 + 20 * (backend is qphn.Aer)), ExecutionConfig()
        )
        results.append(
            (executable.compute_moments(angles)[:2], shifted.values.view(11, 2, -1, 2)[:, :, [0, -1]])
        )
    assert list(executable.engine.outcome_values) == [0]
    torch.testing.assert_close(*results, rtol=0, atol=1e-9)


@pytest.mark.parametrize("model", ["none", "channels"])
@pytest.mark.parametrize("max_row_size", [0, 1 << 22])
def test_execute_shifts_draws_the_samples_of_plain_parameter_shift(model, max_row_size):
    executable, angles = compile_executable(
        qphn.reuploading(3, layers=2), ["IIZ", "IZZ"], qphn.Simulator(1, MODELS[model])
    )
    indices, shots = np.flatnonzero(executable.effective_angles), np.arange(10, 21)
    angles.groups[0][4, 0] = math.nan
    configs = [ExecutionConfig(shots, np.random.default_rng(1), covariance=True) for _ in range(2)]
    with mock.patch.object(sampling, "_MAX_SHIFTED_ROW_SIZE", max_row_size):
        actual = executable.execute_shifts(angles, indices, configs[0])
    expected = Executable.execute_shifts(executable, angles, indices, configs[1])
    assert actual.usage == expected.usage == (11 * 2 * len(indices), 165 * 2 * len(indices))
    torch.testing.assert_close(actual[:2], expected[:2], equal_nan=True)


def test_gradient_with_noise_and_shots_has_the_moments_of_parameter_shift():
    """8,000 rows: 5 standard errors for the mean, and 10% (6 standard errors) for the variance."""
    circuit, row, shots = qphn.reuploading(2, layers=1), make_tensor([0.4, -0.9]), 50
    exact = build_layer(circuit, "ZZ", np.arange(12.0), qphn.Aer(noise=MODELS["channels"]))
    plus, minus = (exact(row + sign * math.pi / 2 * torch.eye(2)).detach()[:, 0] for sign in (1, -1))
    variance = (2 - plus**2 - minus**2) / (4 * shots)
    x = row.repeat(8000, 1).requires_grad_()
    qphn.with_backend(exact, qphn.Simulator(shots, MODELS["channels"], seed=0))(x).sum().backward()
    assert ((x.grad.mean(0) - (plus - minus) / 2).abs() < 5 * (variance / 8000).sqrt()).all()
    torch.testing.assert_close(x.grad.var(0), variance, rtol=0.1, atol=0)
    assert abs(torch.corrcoef(x.grad.T)[0, 1]) < 5 / math.sqrt(8000)


@pytest.mark.parametrize(("supports", "uses_sweeps"), [([[0]], True), ([[0], [1], [2], [3], [4]], False)])
def test_run_shifts_sweeps_only_when_there_are_few_parities(supports, uses_sweeps):
    backend = qphn.Simulator(10, MODELS["channels"])
    executable, angles = compile_executable(
        qphn.reuploading(5, layers=1), make_z_observables(5, *supports), backend
    )
    with mock.patch.object(
        ParityEngine, "run_shifts", autospec=True, side_effect=ParityEngine.run_shifts
    ) as plain:
        executable.execute_shifts(angles, np.arange(10), ExecutionConfig(10))
    assert plain.called != uses_sweeps


@pytest.mark.parametrize("model", ["readout", "coherent"])
def test_select_engine_uses_a_statevector_without_channels(model):
    executable, _ = compile_executable(
        qphn.reuploading(14, layers=4), "Z" * 14, qphn.Simulator(noise=MODELS[model])
    )
    assert [type(engine) for engine in executable.engine.engines] == [measurement_engine.StatevectorEngine]
    assert executable.supports_vjp


@pytest.mark.parametrize("shots", [None, 10])
@pytest.mark.parametrize("model", ["readout", "channels"])
def test_step_accepts_no_rows_and_constant_observables(model, shots):
    backend = qphn.Simulator(shots, MODELS[model])
    for observables, row_count in [(["IZ", "XX"], 0), (["II"], 2)]:
        layer = build_layer(qphn.reuploading(2, layers=1), observables, backend=backend)
        values, *gradients = compute_values_and_gradients(layer, row_count)
        assert values.tolist() == [[1.0]] * row_count
        assert not any(gradient.any() for gradient in gradients)
