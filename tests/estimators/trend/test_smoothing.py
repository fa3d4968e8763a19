import numpy as np

from qphn.estimators.trend.smoothing import fit_smooth_curve


def test_fit_smooth_curve_removes_90_percent_of_noise_variance():
    random = np.random.default_rng(0)
    times = random.uniform(-0.5, 0.5, 300)
    knots, values = fit_smooth_curve(times, np.tanh(10 * times) + 0.2 * random.normal(size=300))
    assert np.mean((values - np.tanh(10 * knots)) ** 2) < 0.1 * 0.2**2
