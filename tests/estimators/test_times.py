import numpy as np
import pandas as pd
import pytest

from qphn import PHNRegressor
from qphn.estimators.times import generate_future_dates, parse_duration


def test_parse_duration_converts_to_days():
    durations = ["2y", "36 H", pd.Timedelta(weeks=2), np.float64(2.5), "864ms"]
    expected = [730.485, 1.5, 14, 2.5, 1e-5]
    assert [parse_duration(duration, is_date=True) for duration in durations] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("last", "step", "horizon", "expected"),
    [
        ("2020-12-01", 31, "1y", pd.date_range("2021", periods=12, freq="MS")),
        ("2020-11-30", 30, "3mo", pd.date_range("2020-12", periods=3, freq="ME")),
        ("2020-01-01", 365, "2y", pd.date_range("2021", periods=2, freq="YS")),
        ("2020-12-31 23:00", 1 / 24, "2d", pd.date_range("2021", periods=48, freq="h")),
    ],
)
def test_generate_future_dates_follows_calendar(last, step, horizon, expected):
    days = pd.Timestamp(last).timestamp() / 86400
    assert list(generate_future_dates(days, step, horizon)) == list(expected)


@pytest.mark.parametrize("horizon", ["1e9y", "9000y", "1h"])
def test_generate_future_dates_rejects_horizon_out_of_bounds(horizon):
    with pytest.raises(ValueError, match="cannot look"):
        generate_future_dates(0, 7, horizon)


@pytest.mark.parametrize("spacing", ["2500us", "250us", "100ns", "7s", "13h", "400D"])
@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_ahead_continues_spacing_of_dates(spacing, time_zone):
    times = pd.date_range("2024-03-05 21:17:09.5", periods=40, freq=spacing, tz=time_zone, unit="ns")
    regressor = PHNRegressor(mlp=False, max_periods=0).fit(pd.DataFrame({"t": times[:30]}), np.arange(30.0))
    future = regressor.ahead(10 * pd.Timedelta(spacing))
    assert list(future.t) == list(times[30:])
    assert regressor.predict(future) == pytest.approx(14.5)


@pytest.mark.parametrize(("start", "step"), [(1.7e9, 250e-6), (0, 0.1), (1950, 1)])
def test_ahead_continues_spacing_of_numbers(start, step):
    times = start + step * np.arange(110)
    future = (
        PHNRegressor(mlp=False, max_periods=0).fit(times[:100, None], np.arange(100.0)).ahead(10.5 * step)
    )
    np.testing.assert_allclose(future[0], times[100:], rtol=0, atol=step / 200)
