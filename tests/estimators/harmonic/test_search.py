import numpy as np
import pytest
from scipy.signal import lfilter

from qphn import PHNRegressor
from qphn.estimators.harmonic.search import find_harmonic_series


@pytest.mark.parametrize("rho", [0, 0.7, 1])
def test_find_harmonic_series_on_ar1_noise_has_few_false_alarms(rho):
    false_alarm_count = 0
    for seed in range(40):
        y = lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=100 if seed % 2 else 400))
        x = np.linspace(-0.5, 0.5, len(y))[:, None]
        false_alarm_count += bool(find_harmonic_series(x, y / y.std(), time_index=0))
    assert false_alarm_count <= 4


@pytest.mark.parametrize(("row_count", "feature_count"), [(20, 3), (30, 2), (50, 3), (70, 5)])
def test_fit_on_few_rows_of_white_noise_has_no_period_and_nominal_coverage(row_count, feature_count):
    false_alarm_count, coverages = 0, []
    for seed in range(10):
        random = np.random.default_rng(seed)
        x, y = random.uniform(size=(row_count + 300, feature_count)), random.normal(size=row_count + 300)
        regressor = PHNRegressor().fit(x[:row_count], y[:row_count])
        lower, upper = regressor.predict_interval(x[row_count:])
        false_alarm_count += len(regressor.periods_) > 0
        coverages.append(np.mean((lower <= y[row_count:]) & (y[row_count:] <= upper)))
    assert false_alarm_count <= 1
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.06)  # three standard errors at 20 rows


def test_fit_on_few_rows_detects_strong_sinusoid():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, (40, 2))
    regressor = PHNRegressor().fit(x, np.sin(3 * x[:, 0]) + x[:, 1] + 0.2 * random.normal(size=40))
    assert regressor.periods_ == pytest.approx([2 * np.pi / 3], rel=0.02)


@pytest.mark.parametrize(("time", "expected_feature", "expected_period"), [(1, "x1", 7), (None, "x0", 84)])
@pytest.mark.parametrize("noise_scale", [0, 0.3])
def test_fit_with_collinear_features_searches_only_one(time, expected_feature, expected_period, noise_scale):
    days = np.arange(200.0)
    y = np.sin(2 * np.pi * days / 7) + noise_scale * np.random.default_rng(0).normal(size=200)
    table = PHNRegressor(time=time).fit(np.column_stack([1000 + 12 * days, days]), y).period_table()
    assert table.feature.tolist() == [expected_feature]
    assert table.period[0] == pytest.approx(expected_period, rel=0.005)


def test_fit_on_nightly_observations_finds_period_above_daily_alias():
    random = np.random.default_rng(0)
    nights = random.choice(2000, 60, replace=False)[:, None] + random.uniform(0, 0.2, (60, 1))
    days = (nights + 0.012 * np.arange(4)).reshape(-1, 1)
    y = np.sin(2 * np.pi * days[:, 0] * 24 / 2.58) + 0.3 * random.normal(size=len(days))
    assert 24 * PHNRegressor().fit(days, y).periods_[0] == pytest.approx(2.58, rel=1e-4)


def test_fit_with_default_max_periods_finds_over_16_sinusoids():
    random = np.random.default_rng(0)
    times, frequencies = np.arange(4000.0)[:, None], np.sort(random.uniform(0.2, 0.39, 24))
    amplitudes = random.permutation(np.geomspace(1, 0.2, 24))
    y = np.cos(2 * np.pi * times * frequencies + np.arange(24)) @ amplitudes + 0.3 * random.normal(size=4000)
    regressor = PHNRegressor().fit(times[:3000], y[:3000])
    assert np.mean((regressor.predict(times[3000:]) - y[3000:]) ** 2) < 1.5 * 0.3**2
    limited = PHNRegressor(max_periods=5).fit(times[:3000], y[:3000])
    np.testing.assert_allclose(
        limited.frequencies_[:, 0], frequencies[np.argsort(-amplitudes)[:5]], atol=2e-5
    )
