import numpy as np
import pytest

from qphn.estimators.trend.gaussian_process import GaussianProcessTrend


@pytest.mark.parametrize("slope", [0, 5])
def test_predict_continues_noisy_line(slope):
    times = np.linspace(0, 1, 300)
    y = 2 + slope * times + 0.1 * np.random.default_rng(0).normal(size=300)
    assert GaussianProcessTrend(times).predict(y, np.array([1.3])) == pytest.approx(2 + 1.3 * slope, abs=0.1)
