import numpy as np
import pandas as pd
import pytest

from qphn import PHNRegressor

MONTHS = np.arange(144)
X = pd.DataFrame({"month": pd.date_range("2000", periods=144, freq="MS")})
LEVEL, SEASON = 100 + 3 * MONTHS, np.sin(2 * np.pi * MONTHS / 12)


@pytest.mark.parametrize(
    ("amplitude", "has_envelope"), [(0.2 * LEVEL, True), (50, False)], ids=["multiplicative", "additive"]
)
def test_fit_selects_season_type(amplitude, has_envelope):
    expected = LEVEL + amplitude * SEASON
    y = expected + 3 * np.random.default_rng(0).normal(size=144)
    regressor = PHNRegressor().fit(X[:120], y[:120])
    assert regressor.has_envelope_.tolist() == [has_envelope]
    np.testing.assert_allclose(regressor.predict(X[120:]), expected[120:], rtol=0.02)
