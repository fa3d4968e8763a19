import numpy as np
import pytest
from scipy.optimize import curve_fit

from qphn.estimators.harmonic.sinusoids import HarmonicSeries, refine_frequencies


def test_refine_frequencies_matches_curve_fit():
    def evaluate_model(t, f, a, b, c, d, slope, offset):
        angle = 2 * np.pi * f * t
        harmonic = c * np.cos(2 * angle) + d * np.sin(2 * angle)
        return a * np.cos(angle) + b * np.sin(angle) + harmonic + slope * t + offset

    random = np.random.default_rng(0)
    times, parameters = random.uniform(-0.5, 0.5, 300), [9.3, 1, 2, 0.5, -1, 3, 4]
    y = evaluate_model(times, *parameters) + random.normal(size=300) / 5
    (series,), fit = refine_frequencies(times[:, None], y, [HarmonicSeries(np.array([9.1]), (1, 2))])
    f, a, b, c, d, *_ = curve_fit(evaluate_model, times, y, parameters)[0]
    assert series.fundamental == pytest.approx([f], abs=1e-4)
    assert fit.sinusoids.amplitudes == pytest.approx([a - 1j * b, c - 1j * d], abs=1e-3)
