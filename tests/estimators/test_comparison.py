import numpy as np
import pandas as pd
import pytest

from qphn import PHNRegressor
from qphn.estimators.comparison import compare_with_baselines, find_leaking_features

RANDOM = np.random.default_rng(0)


def test_compare_with_baselines_scores_naive_forecasts_per_series():
    y = np.array([[10], [50]]) + np.tile([0, 1, 2, 3, 4, 9, 9], 15) + RANDOM.normal(size=(2, 105)) / 5
    X = pd.DataFrame(
        {"day": np.tile(pd.date_range("2024", periods=105), 2), "store": np.repeat([*"ab"], 105)}
    )
    comparison = compare_with_baselines(
        PHNRegressor(), X, pd.Series(y.ravel()), time="day", series_keys=["store"]
    )
    assert comparison.held_out.tolist() == 2 * ([False] * 84 + [True] * 21)
    assert (comparison.seasonal_period, comparison.best) == (pytest.approx(7), "phn")
    assert comparison.mse["naive"] == pytest.approx(np.mean((y[:, 84:] - y[:, 83:84]) ** 2))
    assert comparison.mse["seasonal_naive"] == pytest.approx(
        np.mean((y[:, 84:] - np.tile(y[:, 77:84], 3)) ** 2)
    )


def test_compare_with_baselines_holds_out_copies_together():
    X = pd.DataFrame(RANDOM.uniform(size=(30, 2)).repeat(3, axis=0))
    y = pd.Series(RANDOM.normal(size=30).repeat(3))
    comparison = compare_with_baselines(PHNRegressor(), X, y)
    assert sorted(comparison.held_out.reshape(30, 3).sum(axis=1)) == [0] * 24 + [3] * 6
    assert "seasonal_naive" not in comparison.mse


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a + c", ["a", "c"]),
        ("a - b + 7", ["a", "b"]),
        ("1.8 * b + 32", ["b"]),
        ("2 * a + 3 * b", []),
        ("sin(a) + b", []),
        ("3 * t", []),
        ("a + c + noise", []),
    ],
)
def test_find_leaking_features(formula, expected):
    X = pd.DataFrame(RANDOM.uniform(0, 100, (50, 3)), columns=[*"abc"]).assign(t=np.arange(50.0))
    y = X.assign(noise=RANDOM.normal(size=50)).eval(formula).round(2)
    assert find_leaking_features(X, y, time="t") == expected
