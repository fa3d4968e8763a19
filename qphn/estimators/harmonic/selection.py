"""The choice of the sinusoids that get a qubit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray

from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.harmonic.products import MAX_MODULATOR_MULTIPLE, find_sidebands, select_factor_series
from qphn.estimators.harmonic.sinusoids import (
    HarmonicSeries,
    count_cycles,
    is_distinct,
    list_frequencies,
    select_sinusoids,
)


def add_modulators(series: Sequence[HarmonicSeries], week_frequency: ndarray | None) -> list[HarmonicSeries]:
    """Return ``series`` with the slow fixed sinusoids that may matter only in products.

    Those are the week, if a faster period is fixed, and the first harmonics of each slower fixed series.
    """
    series = list(series)
    fixed_cycles = [count_cycles(each.fundamental) for each in series if each.is_fixed]
    if week_frequency is not None and 3 <= count_cycles(week_frequency) < max(fixed_cycles, default=0) / 2:
        fundamentals = np.array([each.fundamental for each in series])
        if is_distinct(week_frequency, fundamentals):
            series.append(HarmonicSeries(week_frequency, (), is_fixed=True))
    for index in select_factor_series(series)[1:]:
        modulator = series[index]
        if modulator.is_fixed and count_cycles(modulator.fundamental) >= 1.5:
            frequencies = list_frequencies(series, len(modulator.fundamental))
            multiples = range(1, MAX_MODULATOR_MULTIPLE + 1)
            missing = [m for m in multiples if is_distinct(m * modulator.fundamental, frequencies)]
            series[index] = replace(modulator, multiples=(*modulator.multiples, *missing))
    return [each for each in series if each.multiples]


def remove_sideband_sinusoids(
    series: Sequence[HarmonicSeries], column_count: int, required_count: int
) -> list[HarmonicSeries]:
    """Drop the sinusoids that a product of two fixed series can express, except for required fundamentals."""
    sidebands = find_sidebands([each for each in series if each.is_fixed], column_count).frequencies
    is_needed = [is_distinct(frequency, sidebands) for frequency in list_frequencies(series, column_count)]
    return select_sinusoids(series, np.array(is_needed, dtype=bool) | _mark_required(series, required_count))


def prune_sinusoids(model: HarmonicModel, x: ndarray, max_count: int, required_count: int) -> HarmonicModel:
    """Return ``model`` with only the ``max_count`` sinusoids that explain most variance.

    A sinusoid is credited with the variance of the sidebands that need its qubit. The fundamentals of the
    first ``required_count`` series are always retained.
    """
    sinusoids, pairs = model.sinusoids, model.sidebands.pairs
    variances, sideband_variances = np.split(model.evaluate_terms(x).var(axis=0), [len(sinusoids.amplitudes)])
    variances[_mark_required(model.series, required_count)] = np.inf
    is_retained = np.ones(len(variances), bool)
    for _ in range(len(variances) - max_count):
        active_variances = sideband_variances * is_retained[pairs].all(axis=1)
        scores = variances + np.bincount(pairs.ravel(), active_variances.repeat(2), len(variances))
        is_retained[np.where(is_retained, scores, np.inf).argmin()] = False
    return model.select_sinusoids(is_retained)


def _mark_required(series: Sequence[HarmonicSeries], required_count: int) -> ndarray:
    flags = [index < required_count and m == 1 for index, each in enumerate(series) for m in each.multiples]
    return np.array(flags, dtype=bool)
