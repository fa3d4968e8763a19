import numpy as np
import pandas as pd
import pytest
import torch
from qiskit.quantum_info import Statevector

import qphn
from qphn import PHNRegressor

DAYS = np.arange(24 * 7 * 10) / 24
X = pd.DataFrame({"time": pd.date_range("1970", periods=len(DAYS), freq="h")})
DAILY, WEEKLY = np.cos(2 * np.pi * DAYS + 1), np.cos(2 * np.pi * DAYS / 7 - 2)
NOISE = 0.1 * np.random.default_rng(0).normal(size=len(DAYS))
TRAIN, TEST = slice(24 * 7 * 8), slice(24 * 7 * 8, None)


@pytest.fixture(scope="module")
def regressor():
    return PHNRegressor(max_periods=2).fit(X[TRAIN], (3 * DAILY + WEEKLY + 2 * DAILY * WEEKLY + NOISE)[TRAIN])


def test_product_table_recovers_modulation_on_two_qubits(regressor):
    assert regressor.model_.quantum.circuit.num_qubits == 2
    (product,) = regressor.product_table().itertuples()
    assert (product.period, product.other_period, product.amplitude) == pytest.approx((1, 7, 2), rel=0.02)
    assert product.share == pytest.approx(1 / (4.5 + 0.5 + 1), rel=0.05)
    expected = (3 * DAILY + WEEKLY + 2 * DAILY * WEEKLY)[TEST]
    np.testing.assert_allclose(regressor.branches(X[TEST]).quantum[:, 0], expected, atol=0.05)


def test_fit_without_modulation_selects_no_product():
    assert PHNRegressor().fit(X, 3 * DAILY + WEEKLY + NOISE).product_table().empty


def test_model_with_products_and_envelope_matches_statevector_and_aer():
    level = 10 + DAYS / 3
    y = level * (1 + 0.3 * DAILY + 0.1 * WEEKLY + 0.1 * DAILY * WEEKLY) + NOISE
    regressor = PHNRegressor(max_periods=3).fit(X[TRAIN], y[TRAIN])
    assert regressor.has_envelope_.all() and len(regressor.product_table())
    assert np.sqrt(np.mean((regressor.predict(X[TEST]) - y[TEST]) ** 2)) < 0.1 * y[TEST].std()

    rows, model = X[::400], regressor.model_
    inputs, qnn = torch.tensor(regressor.model_inputs(rows)), model.quantum.neural_network
    parameters = [*qnn.input_params, *qnn.weight_params]
    for row, expected in zip(inputs, regressor.branches(rows).quantum[:, 0], strict=True):
        values = [*row[model.quantum_features].tolist(), *model.quantum.weight.tolist()]
        state = Statevector(qnn.circuit.assign_parameters(dict(zip(parameters, values, strict=True))))
        actual = state.expectation_value(qnn.observables[0]).real * model.quantum_weight.item()
        assert actual * regressor.output_scale_[0] == pytest.approx(expected, abs=1e-9)
    for backend, tolerance in (qphn.Aer(), 1e-9), (qphn.Simulator(shots=10**6, seed=0), 0.2):
        outputs = qphn.with_backend(model, backend)(inputs).detach()
        np.testing.assert_allclose(
            regressor.from_model_outputs(outputs)[:, 0], regressor.predict(rows), atol=tolerance
        )


def test_fit_learns_interaction_of_phase_and_feature():
    features = X.assign(sun=np.random.default_rng(1).uniform(-1, 1, len(X)))
    y = DAILY + DAILY.clip(0) * features.sun + NOISE
    regressor = PHNRegressor().fit(features[TRAIN], y[TRAIN])
    assert (
        np.mean((regressor.predict(features[TEST]) - y[TEST]) ** 2) < 0.015
    )  # an additive model leaves 0.06
