import numpy as np
import pandas as pd
import pytest

from qphn import PHNRegressor
from qphn.estimators.trend.extrapolation import extrapolate_trend
from qphn.estimators.trend.smoothing import fit_smooth_curve

TIMES = np.linspace(-0.5, 0.5, 500)
NOISE = 0.02 * np.random.default_rng(0).normal(size=500)


@pytest.mark.parametrize(
    ("y", "expected"),
    [(TIMES, 0.75), (np.abs(TIMES + 0.3), 1.05), (np.minimum(TIMES, -0.1), -0.1)],
    ids=["line", "new slope", "plateau"],
)
def test_extrapolate_trend_follows_slope_only_where_it_persists(y, expected):
    curve = extrapolate_trend(TIMES, y + NOISE, fit_smooth_curve(TIMES, y + NOISE), "auto").curve
    assert curve(np.array([0.75])) == pytest.approx(expected, abs=0.03)


def test_predict_repeats_annual_dip_seen_in_under_two_years():
    dates = pd.date_range("2023-05", "2025-08")
    expected = (
        100 + np.arange(len(dates)) / 50 - 30 * np.exp(-(((dates.day_of_year.to_numpy() - 220) / 15) ** 2))
    )
    X, y = pd.DataFrame({"date": dates}), expected + np.random.default_rng(0).normal(size=len(dates))
    regressor = PHNRegressor(max_periods=0).fit(X[:660], y[:660])
    np.testing.assert_allclose(regressor.predict(X[660:]), expected[660:], atol=5)
