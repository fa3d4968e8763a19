"""The search for significant frequencies.

1. A greedy fit of a few sinusoids recognizes noiseless data.
2. Calendar periods are tested. If none passes, the greedy sinusoids are pruned until all are significant,
   which finds sinusoids that mask each other.
3. Significant peaks are added one at a time, each with its harmonics.
4. In long series, further peaks are added in batches.

All free frequencies are refined jointly after each addition.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray

from qphn.estimators.harmonic.periodogram import estimate_nyquist_frequencies
from qphn.estimators.harmonic.products import find_sidebands
from qphn.estimators.harmonic.significance import MAX_TREND_CYCLES, SignificanceTests
from qphn.estimators.harmonic.sinusoids import (
    RESOLUTION_CYCLES,
    HarmonicFit,
    HarmonicSeries,
    count_cycles,
    fit_sinusoids,
    is_distinct,
    list_frequencies,
    refine_frequencies,
    select_sinusoids,
)
from qphn.estimators.rows import sample_rows

EXACT_FIT_TOLERANCE = 1e-11  # relative to the variance
MIN_AMPLITUDE = 1e-6  # relative to the standard deviation
GREEDY_SINUSOID_LIMIT = 8
GREEDY_ROW_LIMIT = 1000
SEQUENTIAL_SINUSOID_LIMIT = 16
F_TEST_ROW_LIMIT = 1000
BATCH_SIZE = 16
MIN_BATCH_VARIANCE_FRACTION = 1e-3  # of the residual
MAX_CORRELATION = 0.9999  # between two searched columns
MULTIPLES = np.arange(1, 13)
# Single-trial significance levels.
CALENDAR_ALPHA = 0.004
HARMONIC_ALPHA = 0.002
FIXED_HARMONIC_ALPHA = 0.1


def find_harmonic_series(
    x: ndarray,
    y: ndarray,
    *,
    time_index: int | None,
    required_frequencies: Sequence[ndarray] = (),
    calendar_frequencies: Sequence[ndarray] = (),
    max_sinusoids: int = SEQUENTIAL_SINUSOID_LIMIT,
) -> list[HarmonicSeries]:
    """Return the significant sinusoids in ``y``, grouped by fundamental.

    Args:
        x: Scaled features, with shape ``(row_count, column_count)``.
        y: One standardized target.
        time_index: The column by which the rows are sorted, if it is a time.
        required_frequencies: Fundamentals that are used without a test. They come first in the result.
        calendar_frequencies: Fundamentals that are tested with no correction for a search.
        max_sinusoids: The limit on sinusoids, harmonics included.
    """
    nyquist, rows = estimate_nyquist_frequencies(x), sample_rows(len(y))
    x, y = x[rows], y[rows]
    is_time_ordered = time_index is not None
    nyquist = _drop_collinear_columns(x, nyquist, time_index, [*required_frequencies, *calendar_frequencies])
    tests = SignificanceTests(x, nyquist, is_time_ordered=is_time_ordered)
    required = [HarmonicSeries(frequency, is_fixed=True) for frequency in required_frequencies]
    max_sinusoids = min(max_sinusoids, (len(y) - x.shape[1]) // 4)
    greedy, is_exact = _fit_greedily(tests, y, required, min(max_sinusoids, GREEDY_SINUSOID_LIMIT))
    if is_exact:
        return greedy

    search = _Search(tests, y, required, max_sinusoids)
    for frequency in calendar_frequencies:
        search.add_calendar_frequency(frequency)
    search.add_harmonics()
    # For time-ordered data, reaching GREEDY_SINUSOID_LIMIT indicates an unmodeled trend.
    if len(search.series) == len(required) and not (is_time_ordered and len(greedy) >= GREEDY_SINUSOID_LIMIT):
        search.add_significant_subset(greedy[len(required) :])
        search.add_harmonics()
    while any(map(search.add_calendar_frequency, calendar_frequencies)) or search.add_peak():
        search.add_harmonics()
    while search.sinusoid_count >= SEQUENTIAL_SINUSOID_LIMIT and search.add_peak_batch():
        pass
    if search.series and 1 < x.shape[1] < len(y) / 20:
        search.refine_detrended()
    amplitudes = fit_sinusoids(x, y, list_frequencies(search.series, x.shape[1])).sinusoids.amplitudes
    return select_sinusoids(search.series, (abs(amplitudes) > MIN_AMPLITUDE) | bool(required))


def _drop_collinear_columns(
    x: ndarray, nyquist: dict[int, float], time_index: int | None, fixed_frequencies: Sequence[ndarray]
) -> dict[int, float]:
    """Retain one of each set of collinear columns, since a frequency could be split between them at will.

    The time takes precedence, then columns with ``fixed_frequencies``, then the first column.
    """
    if len(nyquist) < 2:
        return nyquist
    columns = x - x.mean(axis=0)
    gram = columns.T @ columns
    is_collinear = gram**2 > MAX_CORRELATION**2 * np.outer(gram.diagonal(), gram.diagonal())
    retained: list[int] = []
    for index in sorted(nyquist, key=lambda j: (j != time_index, not any(f[j] for f in fixed_frequencies))):
        if not is_collinear[index, retained].any():
            retained.append(index)
    return {index: nyquist[index] for index in sorted(retained)}


def _fit_greedily(
    tests: SignificanceTests, y: ndarray, series: list[HarmonicSeries], max_sinusoids: int
) -> tuple[list[HarmonicSeries], bool]:
    """Repeatedly add the highest peak. Return the series, and whether they reproduce ``y`` exactly."""
    x = tests.x
    rows = np.random.default_rng(0).permutation(len(y))[:GREEDY_ROW_LIMIT]
    fit = fit_sinusoids(x, y, list_frequencies(series, x.shape[1]))
    previous_loss = np.inf
    while fit.loss > EXACT_FIT_TOLERANCE * len(y):
        peak = tests.find_highest_peak(fit.residual) if len(series) < max_sinusoids else None
        if peak is None or peak[1] < 0.03 * fit.loss:
            return series, False
        extended = [*series, HarmonicSeries(peak[0])]
        if _count_parameters(extended, x.shape[1]) > len(y) - 3:  # it could interpolate any target
            return series, False
        series = refine_frequencies(x[rows], y[rows], extended)[0]
        previous_loss, fit = fit.loss, fit_sinusoids(x, y, list_frequencies(series, x.shape[1]))
    is_fixed = np.array([each.is_fixed for each in series], dtype=bool)
    series = select_sinusoids(series, is_fixed | (abs(fit.sinusoids.amplitudes) > MIN_AMPLITUDE))
    # Slow sinusoids approximate any smooth curve, but then the loss falls gradually, not in one step.
    is_exact = fit.loss < 1e-5 * previous_loss and all(count_cycles(s.fundamental) > 0.2 for s in series)
    return [_zero_small_components(each, 1e-6) for each in series], is_exact


def _count_parameters(series: Sequence[HarmonicSeries], column_count: int) -> int:
    """Count the affine coefficients, the amplitudes and the free components of the fundamentals."""
    free_count = sum(int(np.count_nonzero(each.fundamental)) for each in series if not each.is_fixed)
    return column_count + 1 + 2 * sum(len(each.multiples) for each in series) + free_count


def _zero_small_components(series: HarmonicSeries, min_cycles: float) -> HarmonicSeries:
    """Zero the fundamental's components below ``min_cycles``, except for the largest."""
    magnitudes = abs(series.fundamental)
    return replace(
        series, fundamental=series.fundamental * (magnitudes >= np.minimum(min_cycles, magnitudes.max()))
    )


def _find_adjacent_frequencies(frequencies: ndarray, index: int) -> ndarray:
    """Return the indices of the parallel frequencies linked to ``index`` by gaps of at most three cycles.

    A trend's Fourier series has that form, and each term is significant once the others are subtracted.
    """
    norms = np.linalg.norm(frequencies, axis=1)
    parallel = np.flatnonzero(abs(frequencies @ frequencies[index]) > 0.99 * norms * norms[index])
    parallel = parallel[norms[parallel].argsort()]
    clusters = np.split(parallel, np.flatnonzero(np.diff(norms[parallel]) > 3) + 1)
    return next(cluster for cluster in clusters if index in cluster)


class _Search:
    """The accepted series, and their residual on the target with its outliers clipped."""

    series: list[HarmonicSeries]
    residual: ndarray
    _peaks: ndarray | None

    def __init__(
        self, tests: SignificanceTests, y: ndarray, series: list[HarmonicSeries], max_sinusoids: int
    ) -> None:
        self.tests, self.x, self.y, self.max_sinusoids = tests, tests.x, y, max_sinusoids
        self.clipped_y = y
        self._accept_fit(series, fit_sinusoids(self.x, y, list_frequencies(series, self.x.shape[1])))

    @property
    def sinusoid_count(self) -> int:
        return sum(len(each.multiples) for each in self.series)

    @property
    def remaining_capacity(self) -> int:
        return self.max_sinusoids - self.sinusoid_count

    @property
    def peaks(self) -> ndarray:
        """The significant frequencies in ``residual``, strongest first."""
        if self._peaks is None:
            self._peaks = self.tests.find_significant_peaks(self.residual)[0]
        return self._peaks

    def add_calendar_frequency(self, frequency: ndarray) -> bool:
        """Add ``frequency`` if it or one of its first harmonics is significant."""
        cycles = count_cycles(frequency)
        if self.remaining_capacity <= 0 or cycles < 0.7 or not _is_new_frequency(frequency, self.series):
            return False
        multiples = MULTIPLES[: 4 if cycles >= 2 else 1]
        p_values = self.tests.compute_p_values(self.residual, multiples[:, None] * frequency)
        return any(
            self._add_if_significant(HarmonicSeries(frequency, (multiple,), is_fixed=True))
            for multiple in multiples[p_values < CALENDAR_ALPHA / multiples].tolist()
            if _is_new_frequency(multiple * frequency, self.series)
        )

    def add_peak(self) -> bool:
        """Add the strongest new peak that is still significant after refinement."""
        if self.sinusoid_count >= min(self.max_sinusoids, SEQUENTIAL_SINUSOID_LIMIT):
            return False
        peaks = [peak for peak in self.peaks if _is_new_frequency(peak, self.series, 1)]
        return any(self._add_if_significant(HarmonicSeries(peak)) for peak in peaks[:3])

    def add_peak_batch(self) -> bool:
        """Add several well-separated peaks with one refinement. Product terms model the sidebands."""
        if self.remaining_capacity <= 0:
            return False
        frequencies, power = self.tests.find_significant_peaks(self.residual, 4 * BATCH_SIZE, min_distance=3)
        is_strong = 2 * power > MIN_BATCH_VARIANCE_FRACTION * np.sum(self.residual**2)
        fixed_series = [each for each in self.series if each.is_fixed]
        sidebands = find_sidebands(fixed_series, self.x.shape[1]).frequencies
        batch = [
            HarmonicSeries(frequency)
            for frequency in frequencies[is_strong & (count_cycles(frequencies) > MAX_TREND_CYCLES)]
            if _is_new_frequency(frequency, self.series, 0.8) and is_distinct(frequency, sidebands, 1)
        ][: min(BATCH_SIZE, self.remaining_capacity)]
        if batch:
            self._accept_fit(*self._refine_series([*self.series, *batch], max_steps=2))
        return len(batch) > 1

    def add_harmonics(self) -> None:
        """Add the significant multiples of each fundamental, by increasing p-value."""
        while self.remaining_capacity > 0:
            series = list(self.series)
            candidates = [
                candidate for index in range(len(series)) for candidate in self._test_harmonics(index)
            ]
            if not candidates:
                return
            for _, index, multiple in sorted(candidates)[: self.remaining_capacity]:
                if _is_new_frequency(multiple * series[index].fundamental, series):
                    series[index] = replace(series[index], multiples=(*series[index].multiples, multiple))
            self._accept_fit(*self._refine_series(series))

    def add_significant_subset(self, candidates: list[HarmonicSeries]) -> None:
        """Drop the weakest insignificant candidate until all are significant, and add those."""
        candidates = [_zero_small_components(each, 0.15) for each in candidates]
        while candidates:
            series, fit = self._refine_series([*self.series, *candidates], max_steps=2)
            candidates = series[len(self.series) :]
            order = abs(fit.sinusoids.amplitudes[self.sinusoid_count :]).argsort()
            insignificant = (i for i in order if not self._is_significant(series, fit, len(self.series) + i))
            if (weakest := next(insignificant, None)) is None:
                self._accept_fit(series, fit)
                return
            del candidates[weakest]

    def refine_detrended(self) -> None:
        """Refine again after subtracting a cubic in each feature, which has so far counted as noise."""
        design = np.column_stack([np.ones(len(self.x)), self.x, self.x**2, self.x**3])
        cubic = design @ np.linalg.lstsq(design, self.residual)[0]
        rho = self.tests.estimate_rho(self.residual - cubic)
        self.series = refine_frequencies(self.x, self.clipped_y - cubic, self.series, rho, max_steps=5)[0]

    def _test_harmonics(self, index: int) -> list[tuple[float, int, int]]:
        """Return the p-value, ``index`` and multiple of each new significant harmonic of a series."""
        series = self.series[index]
        harmonics = {
            multiple: multiple * series.fundamental
            for multiple in MULTIPLES[: None if count_cycles(series.fundamental) >= 1.5 else 2].tolist()
            if _is_new_frequency(multiple * series.fundamental, self.series)
        }
        if not series.is_fixed:  # a peak close to a multiple, but not on it, is a separate fundamental
            harmonics = {
                multiple: frequency
                for multiple, frequency in harmonics.items()
                if is_distinct(frequency, self.peaks, 2) or not is_distinct(frequency, self.peaks, 0.25)
            }
        harmonics = {
            m: frequency for m, frequency in harmonics.items() if self.tests.is_searchable(frequency)
        }
        if not harmonics:
            return []
        p_values = self.tests.compute_p_values(self.residual, np.array(list(harmonics.values())))
        return [
            (p_value, index, multiple)
            for p_value, multiple in zip(p_values, harmonics, strict=True)
            if p_value < (FIXED_HARMONIC_ALPHA if series.is_fixed and multiple <= 6 else HARMONIC_ALPHA)
        ]

    def _add_if_significant(self, candidate: HarmonicSeries) -> bool:
        series, fit = self._refine_series([*self.series, candidate])
        if is_significant := self._is_significant(series, fit, len(series) - 1):
            self._accept_fit(series, fit)
        return is_significant

    def _is_significant(self, series: list[HarmonicSeries], fit: HarmonicFit, index: int) -> bool:
        """Test ``series[index]``, which has one sinusoid, given the ``fit`` of all series."""
        row = sum(len(each.multiples) for each in series[:index])
        frequencies, amplitudes = fit.sinusoids.frequencies, fit.sinusoids.amplitudes
        frequency, is_fixed = frequencies[row], series[index].is_fixed
        if not is_distinct(frequency, np.delete(frequencies, row, axis=0)):
            return False
        if not is_fixed:
            term = (fit.phasors[:, row] * amplitudes[row]).real
            if not self.tests.exceeds_background(fit.residual, term, frequency):
                return False
            if len(self.y) <= F_TEST_ROW_LIMIT and not self._passes_f_test(series, fit, index, frequency):
                return False
        cluster = np.array([row]) if is_fixed else _find_adjacent_frequencies(frequencies, row)
        line = self.x @ frequency * (fit.slopes @ frequency) / (frequency @ frequency)
        partial_residual = fit.residual + line + (fit.phasors[:, cluster] @ amplitudes[cluster]).real
        return self.tests.improves_on_trend(partial_residual, frequencies[cluster], is_fixed=is_fixed)

    def _passes_f_test(
        self, series: list[HarmonicSeries], fit: HarmonicFit, index: int, frequency: ndarray
    ) -> bool:
        _, reduced_fit = self._refine_series(series[:index] + series[index + 1 :], max_steps=1)
        degrees_of_freedom = len(self.y) - _count_parameters(series, self.x.shape[1])
        return self.tests.passes_f_test(frequency, reduced_fit.loss / (fit.loss + 1e-30), degrees_of_freedom)

    def _refine_series(
        self, series: list[HarmonicSeries], max_steps: int = 10
    ) -> tuple[list[HarmonicSeries], HarmonicFit]:
        rho = self.tests.estimate_rho(self.residual)
        return refine_frequencies(self.x, self.clipped_y, series, rho, max_steps=max_steps)

    def _accept_fit(self, series: list[HarmonicSeries], fit: HarmonicFit) -> None:
        residual = fit.residual + self.y - self.clipped_y
        residual -= np.median(residual)
        bound = 3 * np.quantile(abs(residual), 0.95) or np.inf
        self.series, self.residual, self._peaks = series, residual.clip(-bound, bound), None
        self.clipped_y = self.y - residual + self.residual


def _is_new_frequency(
    frequency: ndarray, series: Sequence[HarmonicSeries], min_distance: float = RESOLUTION_CYCLES
) -> bool:
    return is_distinct(frequency, list_frequencies(series, len(frequency)), min_distance)
