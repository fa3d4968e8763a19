import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from qphn import PHNRegressor
from qphn.plots import profiles

TIMES = pd.Series(pd.date_range("2021-01-06 05:00", periods=24 * 1100, freq="h"), name="time")
DAYS = np.arange(len(TIMES)) / 24
DAILY_CYCLE = 3 * np.cos(2 * np.pi * (TIMES.dt.hour - 14) / 24)


def test_compute_profile_removes_trend_and_starts_at_midnight():
    observed = DAILY_CYCLE + 0.5 * DAYS
    profile = profiles.compute_profile(TIMES, observed, observed.to_numpy() + 1, 1.00001, [1.00001])
    expected = 3 * np.cos(2 * np.pi * (np.arange(24) - 14) / 24)
    np.testing.assert_allclose(profile["observed"], expected, atol=0.02)
    np.testing.assert_allclose(profile["predicted"], expected + 1, atol=0.02)


def test_plot_profile_labels_weekdays():
    observed = (TIMES.dt.day_name() == "Saturday").astype(float)
    ax = profiles.plot_profile(TIMES, observed, observed.to_numpy(), 7, [1, 7], ax=Figure().add_subplot())
    phases, means = ax.lines[0].get_data()
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert {labels[int(phase * 7 + 1e-9)] for phase in phases[means > 0]} == {"Sat"}


def test_plot_overview_averages_out_short_periods():
    observed = DAILY_CYCLE + 10
    ax = profiles.plot_overview(TIMES, observed, observed.to_numpy(), [1, 365.25], ax=Figure().add_subplot())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.full(367, 10))


@pytest.mark.parametrize(("periods", "day_count"), [([1], 6), ([1, 7, 365.25], 14)])
def test_select_last_cycles_spans_short_periods(periods, day_count):
    assert profiles.select_last_cycles(TIMES, periods).sum() == pytest.approx(24 * day_count, abs=1)


def test_compute_feature_effect_recovers_slope():
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (200, 2)), columns=["a", "b"])
    regressor = PHNRegressor(max_periods=0).fit(X, 2 * X["a"] - X["b"])
    effect = profiles.compute_feature_effect(regressor, X, "b")
    np.testing.assert_allclose(np.diff(effect) / np.diff(effect.index), -1, atol=0.02)
