"""Forecast rules that repeat the last year.

With only a few years of data, an annual pattern is often not significant against a random walk, or is too
sharp for a few harmonics. These rules let backtests use it all the same. They resolve the pattern for
``RESOLVED_YEAR_COUNT`` years, and give its mean from there. Times and ``year`` are in the same unit.
"""

import numpy as np
from numpy import ndarray

MIN_YEAR_COUNT, MAX_YEAR_COUNT = 1.2, 5  # of data
RESOLVED_YEAR_COUNT = 2
STEPS_PER_YEAR = 73


def has_annual_history(distinct_times: ndarray, year: float) -> bool:
    """Return whether the times span a few years, and are at most about a week apart."""
    is_dense = np.median(np.diff(distinct_times)) < year / 45
    return bool(is_dense and MIN_YEAR_COUNT < np.ptp(distinct_times) / year < MAX_YEAR_COUNT)


def list_annual_steps(year: float) -> ndarray:
    """Return the horizons at which the rules resolve the pattern, and one beyond."""
    return np.arange(1, RESOLVED_YEAR_COUNT * STEPS_PER_YEAR + 2) * year / STEPS_PER_YEAR


def forecast_last_year(times: ndarray, y: ndarray, future_times: ndarray, year: float) -> ndarray:
    """Return the smoothed values on the same dates of the last year."""
    year_counts = _count_years(times, future_times, year)
    repeated = _average_window(times, y, future_times - year_counts * year, year)
    return np.where(year_counts <= RESOLVED_YEAR_COUNT, repeated, y[times > times[-1] - year].mean())


def forecast_last_year_with_growth(times: ndarray, y: ndarray, future_times: ndarray, year: float) -> ndarray:
    """Add the mean year-on-year change of the last six months to ``forecast_last_year``."""
    is_recent = times >= max(times[-1] - year / 2, times[0] + year)
    changes = y[is_recent] - _average_window(times, y, times[is_recent] - year, year)
    growth = changes.sum() / max(len(changes), 1)
    return forecast_last_year(times, y, future_times, year) + growth * _count_years(times, future_times, year)


def forecast_annual_sinusoid(times: ndarray, y: ndarray, future_times: ndarray, year: float) -> ndarray:
    """Return the least-squares fit of a line and an annual sinusoid."""

    def build_design(t: ndarray) -> ndarray:
        phasors = np.exp(2j * np.pi * t / year) * (t - times[-1] <= RESOLVED_YEAR_COUNT * year)
        return np.column_stack([np.ones(len(t)), t, phasors.real, phasors.imag])

    return build_design(future_times) @ np.linalg.lstsq(build_design(times), y)[0]


RULES = {
    "last_year": forecast_last_year,
    "last_year_with_growth": forecast_last_year_with_growth,
    "annual_sinusoid": forecast_annual_sinusoid,
}


def _count_years(times: ndarray, future_times: ndarray, year: float) -> ndarray:
    return np.ceil((future_times - times[-1]) / year).clip(1)


def _average_window(times: ndarray, y: ndarray, centers: ndarray, year: float) -> ndarray:
    """Return the mean of ``y`` within one step of each center, or interpolate if no row is there."""
    centers, radius = centers.clip(times[0], times[-1]), year / STEPS_PER_YEAR
    starts, ends = np.searchsorted(times, centers - radius), np.searchsorted(times, centers + radius, "right")
    sums = np.append(0, np.cumsum(y))
    return np.where(
        ends > starts, (sums[ends] - sums[starts]) / (ends - starts).clip(1), np.interp(centers, times, y)
    )
