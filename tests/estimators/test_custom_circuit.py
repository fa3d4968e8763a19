import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

import qphn
from qphn import PHNClassifier, PHNRegressor

RANDOM = np.random.default_rng(0)


def build_circuit(function_name):
    (x,), circuit = ParameterVector("x", 1), QuantumCircuit(1)
    circuit.ry((1 / x if function_name == "reciprocal" else getattr(x, function_name)()) + Parameter("w"), 0)
    return circuit


def test_regressor_trains_custom_circuit_at_detected_period():
    times = RANDOM.uniform(100, 600, (400, 1))
    y = 3 * np.cos(2 * np.pi * times[:, 0] / 12.42 + 0.7) + 0.01 * times[:, 0] + 0.3 * RANDOM.normal(size=400)
    circuit = qphn.reuploading(1, 1, layers=1)
    regressor = PHNRegressor(circuit=circuit).fit(times, y)
    assert regressor.model_.quantum.circuit == circuit
    assert regressor.amplitudes_ == pytest.approx([3], rel=0.03)
    assert np.mean((regressor.predict(times) - y) ** 2) < 0.11


@pytest.mark.parametrize(
    ("function_name", "low", "high"), [("arccos", -1, 1), ("log", 0.1, 30), ("reciprocal", 0.2, 2)]
)
def test_regressor_passes_unscaled_features_to_restricted_angle(function_name, low, high):
    x = np.linspace(low, high, 60)[:, None]
    expected = 2 * np.cos(getattr(np, function_name)(x[:, 0]) + 1) + 5 + x[:, 0] / high
    regressor = PHNRegressor(circuit=build_circuit(function_name), time=None).fit(x, expected)
    np.testing.assert_array_equal(regressor.model_inputs(x), x)
    np.testing.assert_allclose(regressor.predict(x), expected, atol=0.1)


def test_classifier_with_restricted_angle_rejects_only_rows_outside_domain():
    x = np.linspace(0.1, 30, 60)[:, None]
    classifier = PHNClassifier(circuit=build_circuit("log")).fit(x, x[:, 0] > 10)
    assert classifier.predict([[3], [25]]).tolist() == [False, True]
    with pytest.raises(ValueError, match=r"row 1 of X, \[-2.0\], is outside the circuit's domain"):
        classifier.predict_proba([[3], [-2]])


def test_fit_rejects_features_outside_domain():
    with pytest.raises(ValueError, match=r"not finite on features from \[0.0\] to \[9.0\]"):
        PHNRegressor(circuit=build_circuit("arccos")).fit(np.arange(10.0)[:, None], np.arange(10.0))
