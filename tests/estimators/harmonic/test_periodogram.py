import numpy as np
import pytest

from qphn.estimators.harmonic.periodogram import build_grids, estimate_nyquist_frequencies


def test_iterate_peaks_matches_direct_fourier_sum():
    random = np.random.default_rng(0)
    x = random.uniform(-0.5, 0.5, (300, 2))
    y = np.cos(2 * np.pi * x @ [-7, 12]) + random.normal(size=300) / 2
    grid = build_grids(x, estimate_nyquist_frequencies(x))[-1]
    frequency, power = next(grid.iterate_peaks(grid.compute_power(y)))
    assert frequency == pytest.approx([-7, 12], abs=0.3)
    assert power == pytest.approx(abs(y @ np.exp(2j * np.pi * x @ frequency)) ** 2 / 300, rel=0.05)
