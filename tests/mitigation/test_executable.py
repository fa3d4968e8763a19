"""Mitigation in simulation. Statistical checks are seeded, and allow 4 to 5 standard errors."""

import math

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qphn
from tests.reference import build_circuit, build_layer, compute_statevector_values, make_tensor

x, w = Parameter("x"), Parameter("w")
BELL_CIRCUIT = build_circuit(2, ("ry", x + w, 0), ("cx", 0, 1))
OBSERVABLES = ["IZ", SparsePauliOp(["XX", "ZI", "II"], [2, -1, 0.5])]


@pytest.fixture(params=[qphn.Simulator, qphn.Aer])
def backend(request):
    return request.param


def make_noise_model(depolarizing=0.0):
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.15, 0.85]]))
    model.add_all_qubit_quantum_error(depolarizing_error(0.05, 1), "measure")
    model.add_all_qubit_quantum_error(depolarizing_error(depolarizing, 2), "cx")
    return model


@pytest.mark.parametrize(("resilience", "factor"), [(1, 0.8), (2, 1)])
def test_resilience_removes_readout_error_and_then_gate_error(backend, resilience, factor):
    layer = build_layer(
        BELL_CIRCUIT, OBSERVABLES, [0.1], backend(noise=make_noise_model(0.2), resilience=resilience)
    )
    values = layer(make_tensor([0.6]))
    expected = [factor * math.cos(0.7), factor * (2 * math.sin(0.7) - math.cos(0.7)) + 0.5]
    assert values.tolist() == pytest.approx(expected, abs=1e-9)
    assert torch.autograd.grad(values[0], layer.weight)[0].item() == pytest.approx(
        -factor * math.sin(0.7), abs=1e-9
    )


def test_each_resilience_level_reduces_the_bias_on_a_device():
    layer, inputs = build_layer(qphn.reuploading(3, layers=2), ["IIZ", "ZZZ"]), torch.rand(30, 3).double() * 6
    biases = [
        (
            qphn.with_backend(layer, qphn.Simulator(noise="fake_manila", resilience=level))(inputs)
            .detach()
            .numpy()
            - compute_statevector_values(layer, inputs)
        ).std()
        for level in range(3)
    ]
    assert biases[0] > 1.2 * biases[1] > 4 * biases[2]


def test_mitigated_values_pass_gradcheck():
    layer = build_layer(
        qphn.reuploading(2), ["IZ", "XY"], backend=qphn.Simulator(noise="fake_manila", resilience=2)
    )
    inputs = make_tensor([[0.2, 0.9]], grad=True)
    assert torch.autograd.gradcheck(layer, inputs) and torch.autograd.gradgradcheck(layer, inputs)


@pytest.mark.parametrize("resilience", [1, 2])
def test_error_bars_include_calibration_and_have_nominal_coverage(resilience):
    backend = qphn.Simulator(2000, make_noise_model(0.05), seed=0, resilience=resilience)
    layer, inputs = build_layer(BELL_CIRCUIT, OBSERVABLES, [0.0], backend), make_tensor([[0.3], [1.5]])
    errors = qphn.standard_error(layer, inputs)
    with torch.no_grad():
        samples = torch.stack([layer(inputs) for _ in range(1000)])  # each call calibrates again
        backend.shots = None
        scores = (samples - layer(inputs)) / errors
    np.testing.assert_allclose(scores.std(dim=0), 1, atol=0.1)
    np.testing.assert_allclose(scores.mean(dim=0), 0, atol=0.16)
    np.testing.assert_allclose((scores.abs() < 1.96).double().mean(dim=0), 0.95, atol=0.03)


@pytest.mark.parametrize(
    ("circuit", "resilience", "factor_count"),
    [(BELL_CIRCUIT, 1, 1), (BELL_CIRCUIT, 2, 3), (build_circuit(2, ("ry", x + w, 0)), 2, 1)],
    ids=["readout", "extrapolation", "nothing to fold"],
)
def test_usage_counts_noise_factors_and_calibration(circuit, resilience, factor_count):
    layer = build_layer(
        circuit, "IZ", backend=qphn.Simulator(100, make_noise_model(0.1), resilience=resilience)
    )
    layer(torch.rand(4, 1)).sum().backward()
    circuit_count = (4 * factor_count + 1) + (2 * 4 * factor_count + 1)
    assert layer.backend.usage == (circuit_count, 100 * circuit_count)


@pytest.mark.parametrize("resilience", [1, 2])
def test_mitigated_values_match_runtime_local_mode(resilience):
    exact, inputs = build_layer(qphn.reuploading(2, layers=3), ["IZ", "ZZ"]), torch.rand(4, 2).double() * 6
    simulated = qphn.with_backend(exact, qphn.Simulator(noise="fake_manila", resilience=resilience))
    runtime = qphn.with_backend(exact, qphn.Runtime("fake_manila", 20_000, resilience=resilience, seed=0))
    with torch.no_grad():
        scores = (runtime(inputs) - simulated(inputs)) / qphn.standard_error(simulated, inputs, 20_000)
    assert scores.abs().max() < 4


def test_resilience_rejects_readout_without_signal():
    with pytest.raises(ValueError, match=r"probability 0\.5"):
        build_layer(
            BELL_CIRCUIT, backend=qphn.Simulator(noise=qphn.studies.noise_model(readout=0.5), resilience=1)
        )


@pytest.mark.parametrize("option", [{"resilience": 3}, {"noise_scale": -1}, {"optimization_level": 4}])
def test_backend_names_invalid_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        qphn.Simulator(**option)
