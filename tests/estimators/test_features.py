import numpy as np
import pandas as pd
import pytest

from qphn import PHNClassifier, PHNRegressor
from qphn.estimators.adapter import ModelAdapter
from qphn.estimators.features import Feature

DATES = pd.Series(pd.to_datetime(["1970-01-02", "2000-01-01"]))
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("column", "has_time_zone"),
    [
        (DATES, False),
        (DATES.dt.date, False),
        (DATES.astype(str), False),
        (DATES.dt.to_period("D"), False),
        (DATES.dt.tz_localize("UTC").dt.tz_convert("CET"), True),
        (pd.Series(["1970-01-02T02:00+02:00", "2000-01-01 00:00:00Z"]), True),
    ],
    ids=["datetime64", "date", "text", "period", "time zone", "offsets"],
)
def test_convert_column_returns_days_since_first_date(column, has_time_zone):
    feature = Feature.from_column(column)
    assert feature == Feature("date", origin=1, has_time_zone=has_time_zone)
    assert feature.convert_column(column, "time").tolist() == [0, 10956]


def test_predict_rejects_numbers_for_dates():
    dates = np.arange("2020-01-01", "2020-01-07", dtype="datetime64[D]")
    with pytest.raises(ValueError, match="must hold dates"):
        PHNRegressor().fit(dates, np.arange(6.0)).predict([[3.0]])


@pytest.mark.parametrize("estimator_type", [PHNRegressor, PHNClassifier])
@pytest.mark.parametrize("zones", [("Asia/Tokyo", None), (None, "UTC")])
def test_predict_rejects_time_zone_mismatch(estimator_type, zones):
    train, test = (pd.DataFrame({"t": pd.date_range("2020", periods=6, freq="h", tz=zone)}) for zone in zones)
    estimator = estimator_type().fit(train, np.arange(6) % 2)
    with pytest.raises(ValueError, match=r"'t' had (a|no) time zone in the fit"):
        estimator.predict(test)


@pytest.mark.parametrize("dtype", ["category", "str", "object"])
def test_fit_uses_booleans_and_categories(dtype):
    X = pd.DataFrame(
        {
            "color": pd.Series(RANDOM.choice(["red", "green", "blue"], 120), dtype=dtype),
            "size": RANDOM.uniform(size=120),
            "is_new": RANDOM.uniform(size=120) < 0.5,
        }
    )
    expected = X.color.astype(str).map({"red": 0, "green": 5, "blue": -2}) + X["size"] - 3 * X.is_new
    regressor = PHNRegressor().fit(X[:100], expected[:100] + 0.01 * RANDOM.normal(size=100))
    np.testing.assert_allclose(regressor.predict(X[100:]), expected[100:], atol=0.02)
    assert list(ModelAdapter.from_model(regressor).column_types.values()) == ["category", "number", "boolean"]
    assert PHNClassifier().fit(X[:100], X.color[:100] == "green").predict(X[100:]).tolist() == list(
        X.color[100:] == "green"
    )
    with pytest.raises(ValueError, match="'color' has the unknown level 'pink'"):
        regressor.predict(X.assign(color="pink"))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"id{index}" for index in range(20)], "'x' has 20 distinct labels"),
        (["a", "b", "a", None] * 5, "'x' is missing in row 3"),
        (["2020-01-01 10:00", "2020-01-01 11:00Z"] * 10, "'x' mixes times with and without"),
    ],
)
def test_fit_rejects_unusable_text(column, message):
    with pytest.raises(ValueError, match=message):
        PHNRegressor().fit(pd.DataFrame({"x": column}), np.arange(20.0))


def test_fit_on_long_format_gives_each_series_its_trend_and_interval():
    days, stores = np.arange(224).repeat(3), np.tile([0, 1, 2], 224)
    X = pd.DataFrame(
        {"day": pd.Timestamp("2024") + pd.to_timedelta(days, "D"), "store": np.array([*"abc"])[stores]}
    )
    expected = np.choose(stores, [50 + 0.2 * days, 90 - 0.1 * days, 20]) + 4 * np.sin(2 * np.pi * days / 7)
    noise_scale = np.array([0.3, 0.3, 1.5])
    regressor = PHNRegressor().fit(
        X[:630], (expected + noise_scale[stores] * np.random.default_rng(0).normal(size=672))[:630]
    )
    future = regressor.ahead("2w")
    assert future.astype(str).equals(X[630:].astype(str).reset_index(drop=True))
    np.testing.assert_allclose(regressor.predict(future), expected[630:], atol=1)
    lower, upper = regressor.predict_interval(X[:3])
    np.testing.assert_allclose((upper - lower) / 2, 1.645 * noise_scale, rtol=0.3)
