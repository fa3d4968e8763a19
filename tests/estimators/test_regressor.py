import numpy as np
import pandas as pd
import pytest
import torch
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import LinearRegression

import qphn
from qphn import PHNRegressor

TIMES = np.arange(240.0)[:, None]


def generate_noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def compute_paper_1d_target(x):
    return np.sin(x) + 0.05 * np.sin(8 * x) + 0.03 * np.sin(16 * x) + 0.01 * np.sin(32 * x)


def compute_mse(regressor, x, y):
    return np.mean((regressor.predict(x) - y) ** 2)


@pytest.fixture(scope="module")
def irregular_series():
    """Unevenly sampled hours, with a period of 12.42 on a trend, and the fitted regressor."""
    t = np.random.default_rng(1).uniform(100, 600, (400, 1))
    y = 3 * np.cos(2 * np.pi * t[:, 0] / 12.42 + 0.7) + 0.01 * t[:, 0] + 0.3 * generate_noise(400)
    return t, y, PHNRegressor().fit(t, y)


@pytest.mark.parametrize(
    ("target", "start"),
    [
        (compute_paper_1d_target, 0),
        (compute_paper_1d_target, 50),
        (lambda x: 0.2 * np.sin(x) + np.sin(8 * x), 0),
    ],
    ids=["1d", "extrapolation", "high frequency"],
)
def test_fit_solves_noiseless_paper_tasks(target, start):
    x, test = np.linspace(-np.pi, np.pi, 100)[start:, None], np.linspace(-np.pi, np.pi, 333)[:, None]
    assert compute_mse(PHNRegressor().fit(x, target(x[:, 0])), test, target(test[:, 0])) < 1e-15


def test_predict_extrapolates_half_period_with_small_noise():
    x = np.linspace(0.03, np.pi, 50)[:, None]
    regressor = PHNRegressor().fit(x, compute_paper_1d_target(x[:, 0]) + 0.001 * generate_noise(50))
    assert (
        compute_mse(regressor, -x, compute_paper_1d_target(-x[:, 0])) < 0.008
    )  # the paper's best, by a circuit given the period


def test_period_table_recovers_generating_sinusoid(irregular_series):
    t, y, regressor = irregular_series
    (sinusoid,) = regressor.period_table().itertuples()
    share = np.var(3 * np.cos(2 * np.pi * t / 12.42 + 0.7)) / y.var()
    assert (sinusoid.period, sinusoid.amplitude, sinusoid.share) == pytest.approx((12.42, 3, share), rel=0.03)
    assert sinusoid.phase == pytest.approx(0.7, abs=0.1)
    formula = sinusoid.amplitude * np.cos(2 * np.pi * t / sinusoid.period + sinusoid.phase)
    np.testing.assert_allclose(regressor.branches(t).quantum, formula, atol=1e-9)


def test_predict_matches_statevector_and_aer(irregular_series):
    t, _, regressor = irregular_series
    model, inputs = regressor.model_, regressor.model_inputs(t[:3])
    qnn = model.quantum.neural_network
    for row, prediction in zip(inputs, regressor.predict(t[:3]), strict=True):
        values = [*row, *model.quantum.weight.tolist()]
        bound = qnn.circuit.assign_parameters(
            dict(zip([*qnn.input_params, *qnn.weight_params], values, strict=True))
        )
        quantum = model.quantum_weight.item() * Statevector(bound).expectation_value(qnn.observables[0]).real
        outputs = quantum + model.classical(torch.tensor(row)).item()
        assert regressor.from_model_outputs([[outputs]]).item() == pytest.approx(prediction, abs=1e-9)
    aer_outputs = qphn.with_backend(model, qphn.Aer())(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(regressor.from_model_outputs(aer_outputs)[:, 0], regressor.predict(t[:3]))


def test_fit_ignores_row_order_and_preserves_torch_generator(irregular_series):
    t, y, regressor = irregular_series
    state = torch.get_rng_state()
    np.testing.assert_array_equal(PHNRegressor().fit(t[::-1], y[::-1]).predict(t), regressor.predict(t))
    assert torch.equal(torch.get_rng_state(), state)


def test_fit_detects_period_despite_outliers():
    y = np.sin(TIMES[:, 0]) + 0.2 * generate_noise(240)
    y[[20, 90, 200]] += [80, -60, 100]
    assert PHNRegressor().fit(TIMES, y).periods_ == pytest.approx([2 * np.pi], rel=0.002)


@pytest.mark.parametrize("curve", [np.square, np.exp, np.abs, np.sign, np.zeros_like, np.positive])
def test_fit_on_aperiodic_curve_uses_only_mlp(curve):
    x = np.linspace(-2, 2, 200)
    regressor = PHNRegressor().fit(x[:, None], curve(x) + 0.01 * generate_noise(200))
    assert regressor.periods_.size == 0
    assert not regressor.branches(x[:, None]).quantum.any()
    assert compute_mse(regressor, x[:, None], curve(x)) < 0.01  # a step is smoothed over a row or two


def test_fit_detects_frequencies_along_two_features():
    x = np.random.default_rng(0).uniform(0, 10, (900, 3))
    y = np.sin(x[:, 0] + x[:, 1]) + 0.5 * np.cos(2 * x[:, 0] - 4 * x[:, 1]) + abs(x[:, 2] - 5) / 3
    regressor = PHNRegressor().fit(x[:600], y[:600] + 0.05 * generate_noise(600))
    np.testing.assert_allclose(2 * np.pi * regressor.frequencies_, [[1, 1, 0], [2, -4, 0]], atol=0.02)
    assert regressor.period_table()["feature"][1] == "x0 − 2 x1"
    assert compute_mse(regressor, x[600:], y[600:]) < 0.01


def test_fit_detects_periods_per_output():
    y = pd.DataFrame({"a": np.sin(TIMES[:, 0] / 2), "b": 5 + 100 * np.cos(TIMES[:, 0] / 3), "c": TIMES[:, 0]})
    regressor = PHNRegressor().fit(TIMES[:200], y[:200])
    assert list(regressor.period_table()["output"]) == ["a", "b"]
    assert regressor.periods_ == pytest.approx([4 * np.pi, 6 * np.pi])
    np.testing.assert_allclose(regressor.predict(TIMES[200:]), y[200:], atol=1e-5)


def test_fit_uses_required_period_longer_than_data():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=300)})
    y = np.sin(2 * np.pi * np.arange(300) / 365.2425) + 0.5 * generate_noise(300)
    assert PHNRegressor(periods="1y").fit(days, y).periods_ == pytest.approx([365.2425])


@pytest.mark.parametrize(
    ("trend", "expected"), [("auto", 50), ("linear", 50), ("level", 23.9), ("mean", 11.95)]
)
def test_predict_follows_trend_option(trend, expected):
    regressor = PHNRegressor(trend=trend, nonnegative=False).fit(
        TIMES, TIMES[:, 0] / 10 + np.sin(np.pi * TIMES[:, 0] / 5) + 0.05 * generate_noise(240)
    )
    assert regressor.predict([[500]]) == pytest.approx(expected, abs=0.5)
    assert regressor.predict([[-260]]) == pytest.approx(23.9 - expected, abs=0.5)


def test_fit_with_dates_and_numeric_feature():
    table = pd.DataFrame({"price": generate_noise(240, 1), "day": pd.date_range("2020", periods=240)})
    y = np.sin(2 * np.pi * TIMES[:, 0] / 7) + TIMES[:, 0] / 50 - 2 * table["price"]
    regressor = PHNRegressor().fit(table[:200], y[:200] + 0.1 * generate_noise(200))
    assert regressor.periods_ == pytest.approx([7])
    assert compute_mse(regressor, table[200:], y[200:]) < 0.01


def test_fit_on_aperiodic_tables():
    x, y = load_diabetes(return_X_y=True)
    regressor = PHNRegressor().fit(x[:350], y[:350])
    assert compute_mse(regressor, x[350:], y[350:]) < 1.1 * compute_mse(
        LinearRegression().fit(x[:350], y[:350]), x[350:], y[350:]
    )
    x, y = make_friedman1(1500, noise=1, random_state=0)
    assert (
        compute_mse(PHNRegressor().fit(x[:1000], y[:1000]), x[1000:], y[1000:]) < 2.2
    )  # a linear model leaves 7


def test_fit_on_50_rows_of_diabetes_matches_linear_regression():
    x, y = load_diabetes(return_X_y=True)
    reference_mse = compute_mse(LinearRegression().fit(x[:50], y[:50]), x[50:], y[50:])
    assert compute_mse(PHNRegressor().fit(x[:50], y[:50]), x[50:], y[50:]) < 1.1 * reference_mse


def test_predict_clips_target_that_was_never_negative():
    y = np.maximum(np.sin(TIMES[:, 0] / 2) + 0.1 * generate_noise(240), 0) * (1 - TIMES[:, 0] / 300)
    future = TIMES + 240
    regressor, unclipped = (PHNRegressor(nonnegative=option).fit(TIMES, y) for option in ("auto", False))
    assert unclipped.predict(future).min() < 0
    np.testing.assert_array_equal(regressor.predict(future), unclipped.predict(future).clip(0))
    np.testing.assert_allclose(
        np.add(*regressor.branches(future))[:, 0], regressor.predict(future), atol=1e-12
    )
    assert regressor.predict_interval(future)[0].min() == 0


def test_predict_does_not_clip_noiseless_half_cycle():
    x = np.linspace(0.1, 3, 50)[:, None]
    np.testing.assert_allclose(
        PHNRegressor().fit(x, np.sin(x[:, 0])).predict(-x), -np.sin(x[:, 0]), atol=1e-6
    )


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_predict_interval_matches_noise_quantiles(irregular_series, coverage):
    t, _, regressor = irregular_series
    lower, upper = regressor.predict_interval(t, coverage)
    np.testing.assert_allclose((upper - lower) / 2, 0.3 * {0.5: 0.674, 0.9: 1.645}[coverage], rtol=0.15)


def test_predict_interval_widens_beyond_random_walk():
    lower, upper = (
        PHNRegressor().fit(TIMES, generate_noise(240).cumsum()).predict_interval([[100], [245], [300]])
    )
    assert (np.diff(upper - lower) > 1).all()


@pytest.mark.parametrize(
    ("options", "features", "message"),
    [
        ({"trend": "up"}, 1, "trend must be one of"),
        ({"trend": "linear"}, 2, "trend needs a time"),
        ({"periods": 7}, 2, "which feature"),
        ({"periods": {"z": 7}}, 2, "no feature 'z'"),
        ({"periods": -7}, 1, "not a length"),
        ({"periods": "1y"}, 1, "needs a column of dates"),
        ({"periods": 1e9}, 1, "under a tenth"),
        ({"periods": 1e-9}, 1, "too short"),
        ({"periods": [5, 7], "max_periods": 1}, 1, "raise max_periods"),
        ({"max_periods": -1}, 1, "max_periods must be"),
        ({"circuit": qphn.reuploading(2, 2)}, 1, "has 2 inputs"),
    ],
)
def test_fit_rejects_invalid_options(options, features, message):
    with pytest.raises(ValueError, match=message):
        PHNRegressor(**options).fit(generate_noise((40, features)) * 20, generate_noise(40))
