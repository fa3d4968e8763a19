"""The trend beyond the data, where an MLP's extrapolation would be arbitrary.

Several rules forecast the trend, from holding the level to following the recent slope in full. Each is
backtested from several origins, and their errors set the weights of a blend.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.special import softmax

from qphn.estimators.trend import annual
from qphn.estimators.trend.gaussian_process import BIN_COUNT, GaussianProcessTrend
from qphn.estimators.trend.smoothing import Curve

BACKTEST_ORIGINS = np.linspace(0.6, 0.95, 6)  # as fractions of the distinct times
BACKTEST_FRACTION = 0.25  # of the rows
WEIGHT_EXPONENT = 6  # a rule's weight is proportional to its backtest MSE ** -WEIGHT_EXPONENT
FULL_WEIGHT_SAMPLE_COUNT = 400  # with fewer distinct times, the exponent shrinks in proportion
MAX_HORIZON = 5.0  # in ranges of the data; the trend is linear from there
MIN_DISTINCT_TIMES = 8

# For each value of the option ``trend``, the prior weight of each rule in ``_History.apply_rule``.
TREND_PRIORS: dict[str, dict[str, float]] = {
    "auto": {"gaussian_process": 4, "mean": 1, "recent_line": 1, "level": 0.3},
    "linear": {"line": 1},
    "level": {"level": 1},
    "mean": {"mean": 1},
}
ANNUAL_PRIORS = {"last_year": 2, "last_year_with_growth": 4, "annual_sinusoid": 2}


@dataclass(frozen=True)
class TrendExtrapolation:
    """The extended ``curve``, and the blend's backtest ``errors`` at their ``horizons``."""

    curve: Curve
    horizons: ndarray
    errors: ndarray


@dataclass(frozen=True)
class _History:
    """Sorted times and their values, to forecast from the last time at ``steps``, which start at 0."""

    times: ndarray
    y: ndarray
    steps: ndarray
    year: float

    @cached_property
    def posterior_mean(self) -> ndarray:
        return GaussianProcessTrend(self.times).predict(self.y, self.times[-1] + self.steps)

    def apply_rule(self, name: str) -> ndarray:
        times, y, future_times = self.times, self.y, self.times[-1] + self.steps
        match name:
            case "mean":
                return np.full(len(future_times), y.mean())
            case "level":
                return np.full(len(future_times), self.posterior_mean[0])
            case "line":
                return np.polynomial.Polynomial.fit(times, y, 1)(future_times)
            case "recent_line":
                is_recent = times >= min(np.quantile(times, 0.75), np.unique(times)[-4])
                return np.polynomial.Polynomial.fit(times[is_recent], y[is_recent], 1)(future_times)
        if name in annual.RULES and np.ptp(times) > 0.9 * self.year:
            return annual.RULES[name](times, y, future_times, self.year)
        return self.posterior_mean  # also in place of an annual rule, in a backtest with too short a history


def iterate_backtests(times: ndarray) -> Iterator[tuple[slice, slice]]:
    """Yield the training and test rows of each backtest over sorted ``times``."""
    distinct_times = np.unique(times)
    for origin in BACKTEST_ORIGINS:
        start = np.searchsorted(times, distinct_times[int(origin * len(distinct_times)) - 1], side="right")
        yield slice(start), slice(start, start + int(BACKTEST_FRACTION * len(times)))


def extrapolate_trend(
    times: ndarray, y: ndarray, curve: Curve, trend: str, year: float = np.inf
) -> TrendExtrapolation:
    """Extend ``curve`` in both directions.

    Args:
        times: Sorted times, with at least ``MIN_DISTINCT_TIMES`` distinct values.
        y: The values that ``curve`` smooths.
        curve: The trend within the data.
        trend: A key of ``TREND_PRIORS``.
        year: The length of a year in the units of ``times``. The default disables the annual rules.
    """
    priors, distinct_times = TREND_PRIORS[trend], np.unique(times)
    steps = np.append(0, np.geomspace(max(np.median(np.diff(distinct_times)), 1e-6), MAX_HORIZON, 24))
    if trend == "auto" and annual.has_annual_history(distinct_times, year):
        priors, annual_steps = priors | ANNUAL_PRIORS, annual.list_annual_steps(year)
        before, after = steps[steps < 0.9 * annual_steps[0]], steps[steps > 1.1 * annual_steps[-1]]
        steps = np.concatenate([before, annual_steps, after])

    def apply_rules(times: ndarray, y: ndarray) -> list[ndarray]:
        return list(map(_History(times, y, steps, year).apply_rule, priors))

    horizons, errors = [], []
    for train, test in iterate_backtests(times):
        horizons.append(times[test] - times[train][-1])
        forecasts = apply_rules(times[train], y[train])
        errors.append(y[test] - np.array([np.interp(horizons[-1], steps, each) for each in forecasts]))
    mse = np.mean([np.mean(each**2, axis=1) for each in errors], axis=0)
    exponent = WEIGHT_EXPONENT * min(1, len(distinct_times) / FULL_WEIGHT_SAMPLE_COUNT)
    weights = softmax(np.log(list(priors.values())) - exponent * np.log(mse + 1e-30))

    def extrapolate_forward(times: ndarray, y: ndarray, last_value: float) -> ndarray:
        blend = weights @ apply_rules(times, y)
        # The offset from the curve's last value decays over one bin, which keeps the trend continuous.
        return (blend + (last_value - blend[0]) * (1 - steps * BIN_COUNT).clip(0))[1:]

    future = extrapolate_forward(times, y, curve.values[-1])
    past = extrapolate_forward(-times[::-1], y[::-1], curve.values[0])
    extended = Curve(
        np.concatenate([curve.knots[0] - steps[:0:-1], curve.knots, curve.knots[-1] + steps[1:]]),
        np.concatenate([past[::-1], curve.values, future]),
    )
    return TrendExtrapolation(extended, np.concatenate(horizons), weights @ np.hstack(errors))
