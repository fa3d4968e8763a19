"""Hypothesis tests for sinusoids.

A sinusoid must exceed its neighbors in the periodogram of the whitened residual. A trend or a random walk
can pass that test at low frequencies, so a slow sinusoid must also explain the data better than a
Gaussian process or a polynomial does.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from numpy import ndarray
from numpy.polynomial.legendre import legvander

from qphn.estimators.harmonic.periodogram import FrequencyGrid, build_grids
from qphn.estimators.harmonic.sinusoids import (
    compute_autocorrelation,
    compute_phasors,
    count_cycles,
    whiten_noise,
)
from qphn.estimators.trend.gaussian_process import BIN_COUNT, GaussianProcessTrend

FALSE_ALARM_PROBABILITY = 0.02  # over the whole search
MAX_TREND_CYCLES = BIN_COUNT / 4  # the Gaussian process cannot resolve faster sinusoids
MIN_CYCLES = 0.4
# Thresholds on twice the log likelihood ratio against the trend, per sinusoid.
FIXED_THRESHOLD, SEARCHED_THRESHOLD = 8.0, 14.0
UNDER_TWO_CYCLES_PENALTY = 8.0


class SignificanceTests:
    """Tests for sinusoids over the rows ``x``.

    Args:
        x: Scaled features, with shape ``(row_count, column_count)``.
        nyquist: The highest frequency to search along each column, by index.
        is_time_ordered: Whether consecutive rows are consecutive in time, so that noise may be AR(1).
    """

    def __init__(self, x: ndarray, nyquist: Mapping[int, float], *, is_time_ordered: bool) -> None:
        self.x, self.is_time_ordered = x, is_time_ordered
        self._grids = {grid.columns: grid for grid in build_grids(x, nyquist)}
        self._dimensions = [len(columns) for columns in self._grids]
        self._trends: dict[tuple[float, ...], GaussianProcessTrend] = {}

    def estimate_rho(self, residual: ndarray) -> float:
        """Return the AR(1) coefficient of the noise."""
        return compute_autocorrelation(residual) if self.is_time_ordered else 0.0

    def is_searchable(self, frequency: ndarray) -> bool:
        """Return whether the sampling resolves ``frequency``."""
        grid = self._get_grid(frequency)
        return grid is not None and grid.contains_frequency(frequency)

    def find_highest_peak(self, residual: ndarray) -> tuple[ndarray, float] | None:
        """Return the highest peak's frequency and power, or ``None`` if white noise would reach it."""
        peaks = []
        for grid in self._grids.values():
            threshold = min(np.log(self._count_trials(grid) / FALSE_ALARM_PROBABILITY), len(residual) / 8)
            highest = islice(grid.iterate_peaks(grid.compute_power(residual)), 1)
            peaks += [peak for peak in highest if peak[1] > residual.var() * threshold]
        return max(peaks, key=lambda peak: peak[1], default=None)

    def find_significant_peaks(
        self, residual: ndarray, max_count: int = 8, min_distance: float = 1
    ) -> tuple[ndarray, ndarray]:
        """Test the ``max_count`` highest peaks of each grid that are ``min_distance`` cycles apart.

        Returns:
            The significant frequencies and their power in ``residual``, by decreasing power.
        """
        whitened = _center_and_whiten(residual, self.estimate_rho(residual))
        peaks = [
            frequency
            for grid in self._grids.values()
            for frequency in self._iterate_significant_peaks(grid, whitened, max_count, min_distance)
        ]
        frequencies = np.reshape(peaks, (-1, self.x.shape[1]))
        power = self._compute_exact_power(residual, frequencies)
        order = np.argsort(-power, kind="stable")
        return frequencies[order], power[order]

    def compute_p_values(
        self, residual: ndarray, frequencies: ndarray, term: ndarray | float = 0.0
    ) -> ndarray:
        """Return the single-trial p-value of the power at each of ``frequencies``, which are parallel.

        A fitted ``term`` counts toward the peaks but not their background, into which gaps would leak it.
        """
        grid = self._get_grid(frequencies[0])
        if grid is None:
            return np.ones(len(frequencies))
        rho = self.estimate_rho(residual + term)
        heights = self._compute_exact_power(_center_and_whiten(residual + term, rho), frequencies)
        power = grid.compute_power(_center_and_whiten(residual, rho))
        return np.array(
            [
                grid.compute_p_value(power, frequency, height) if grid.contains_frequency(frequency) else 1.0
                for frequency, height in zip(frequencies, heights, strict=True)
            ]
        )

    def exceeds_background(self, residual: ndarray, term: ndarray, frequency: ndarray) -> bool:
        """Test a searched sinusoid against its neighbors. Under two cycles it has none, and passes."""
        grid = self._get_grid(frequency)
        if grid is None or count_cycles(frequency) < 2:
            return grid is not None and bool(count_cycles(frequency) > MIN_CYCLES)
        (p_value,) = self.compute_p_values(residual, frequency[None], term)
        return p_value * self._count_trials(grid) < FALSE_ALARM_PROBABILITY

    def passes_f_test(self, frequency: ndarray, loss_ratio: float, degrees_of_freedom: int) -> bool:
        r"""Test a searched sinusoid by the loss without it over the loss with it.

        With few rows, a fit shrinks its own residual, so the periodogram's background is too low. Under white
        noise, two coefficients give a ratio above :math:`r` with probability :math:`r^{-\nu / 2}`.
        By Rice's formula, refining the frequency multiplies the trials by :math:`\sqrt z` for each
        column, where :math:`z = \nu (r - 1) / 2`.
        """
        grid = self._get_grid(frequency)
        if grid is None or degrees_of_freedom < 4 or loss_ratio <= 1:
            return False
        log_refinement = len(grid.columns) / 2 * np.log1p(degrees_of_freedom * (loss_ratio - 1) / 2)
        log_trials = np.log(self._count_trials(grid) / 2) + log_refinement
        return log_trials - degrees_of_freedom / 2 * np.log(loss_ratio) < np.log(FALSE_ALARM_PROBABILITY)

    def improves_on_trend(self, y: ndarray, frequencies: ndarray, *, is_fixed: bool) -> bool:
        """Return whether parallel sinusoids jointly explain ``y`` better than a trend along them does."""
        cycles = count_cycles(frequencies).min()
        if cycles > MAX_TREND_CYCLES:
            return True
        trend, angles = self._get_trend(frequencies[0]), 2 * np.pi * self.x @ frequencies.T
        columns = np.column_stack([np.cos(angles), np.sin(angles)])
        threshold = len(frequencies) * (FIXED_THRESHOLD if is_fixed else SEARCHED_THRESHOLD)
        threshold += UNDER_TWO_CYCLES_PENALTY * (cycles < 2)
        if cycles < 1.5 and not is_fixed:
            # With no repetition observed, at most two sinusoids must explain all of the smooth component.
            polynomials = legvander(angles[:, 0] / abs(angles[:, 0]).max(), 9)
            design = np.hstack([polynomials[:, :2], columns])
            if len(frequencies) > 2 or _reduces_residual(polynomials[:, 2:], design, y):
                return False
            equal_size_polynomial = polynomials[:, 1 : 3 * len(frequencies) + 2]
            threshold = max(threshold, trend.compute_log_likelihood_ratio(y, equal_size_polynomial))
        return trend.compute_log_likelihood_ratio(y, columns) > threshold

    def _iterate_significant_peaks(
        self, grid: FrequencyGrid, whitened: ndarray, max_count: int, min_distance: float
    ) -> Iterator[ndarray]:
        power = grid.compute_power(whitened)
        for frequency, height in islice(grid.iterate_peaks(power, min_distance), max_count):
            p_value = grid.compute_p_value(power, frequency, height)
            if p_value * self._count_trials(grid) < FALSE_ALARM_PROBABILITY:
                yield frequency
            elif len(self._grids) > 1:
                return

    def _count_trials(self, grid: FrequencyGrid) -> float:
        """Return the Bonferroni factor. Each dimension gets an equal share, and oversampling doubles it."""
        grid_count = self._dimensions.count(len(grid.columns)) * len(set(self._dimensions))
        return 2 * grid.frequency_count * grid_count

    def _get_grid(self, frequency: ndarray) -> FrequencyGrid | None:
        return self._grids.get(tuple(np.flatnonzero(frequency).tolist()))

    def _compute_exact_power(self, values: ndarray, frequencies: ndarray) -> ndarray:
        sums = values @ compute_phasors(self.x, frequencies).view(float)
        return abs(sums.view(complex)) ** 2 / len(values)

    def _get_trend(self, frequency: ndarray) -> GaussianProcessTrend:
        direction = frequency / frequency[abs(frequency).argmax()]
        key = tuple(direction.round(2))
        if key not in self._trends:
            self._trends[key] = GaussianProcessTrend(self.x @ direction)
        return self._trends[key]


def _center_and_whiten(residual: ndarray, rho: float) -> ndarray:
    whitened = whiten_noise(residual - residual.mean(), rho)
    return whitened - whitened.mean()


def _reduces_residual(extra_columns: ndarray, design: ndarray, y: ndarray) -> bool:
    """Return whether adding ``extra_columns`` to ``design`` passes an F-test at about 0.1%."""
    extended = np.hstack([design, extra_columns])
    before, after = (np.sum((y - each @ np.linalg.lstsq(each, y)[0]) ** 2) for each in (design, extended))
    return (before - after) / extra_columns.shape[1] * (len(y) - extended.shape[1]) > 3.5 * after
