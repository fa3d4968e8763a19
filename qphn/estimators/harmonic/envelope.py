r"""A multiplicative season: one factor on all sinusoids that follows the level of the series.

.. math:: e(t) = (\text{level}(t) / \overline{\text{level}})^p

Backtests select the exponent, where 0 is an additive season.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.trend.extrapolation import iterate_backtests
from qphn.estimators.trend.smoothing import Curve

EXPONENTS = (0, 0.5, 1)
MIN_RELATIVE_GAIN = 0.02  # of the backtest loss, over the additive season
MIN_RELATIVE_LEVEL = 0.05
MAX_GROWTH = 2  # beyond the data, relative to the maximum within it
TRANSITION_LENGTH = 0.02  # from the fitted level to the extrapolated one, in ranges of the data
MAX_SATELLITE_DISTANCE_CYCLES = 6


@dataclass(frozen=True)
class LevelEnvelope:
    """The envelope e for the smoothed series ``level``."""

    level: Curve
    mean_level: float
    exponent: float

    @property
    def curve(self) -> Curve:
        """The envelope within the data."""
        return Curve(self.level.knots, self._convert_level(self.level.values))

    def extend_curve(self, trend: Curve, times: ndarray) -> Curve:
        """Return ``curve`` continued along ``trend``, which over ``times`` is the level plus a constant."""
        knots, values = self.curve
        levels = trend.values - trend(times).mean() + self.mean_level
        factors = self._convert_level(levels).clip(max=MAX_GROWTH * values.max())
        before = trend.knots < knots[0] - TRANSITION_LENGTH
        after = trend.knots > knots[-1] + TRANSITION_LENGTH
        return Curve(
            np.concatenate([trend.knots[before], knots, trend.knots[after]]),
            np.concatenate([factors[before], values, factors[after]]),
        )

    def _convert_level(self, levels: ndarray) -> ndarray:
        return (levels / self.mean_level).clip(MIN_RELATIVE_LEVEL) ** self.exponent


def mark_satellites(model: HarmonicModel) -> ndarray:
    """Return the mask of the searched sinusoids that lie close to a much stronger one.

    They are how an additive fit represents a changing amplitude.
    """
    frequencies, amplitudes = model.sinusoids.frequencies, abs(model.sinusoids.amplitudes)
    is_close = abs(frequencies[:, None] - frequencies).max(axis=2) < MAX_SATELLITE_DISTANCE_CYCLES
    is_searched = np.array([not each.is_fixed for each in model.series for _ in each.multiples])
    return is_searched & (is_close & (3 * amplitudes[:, None] < amplitudes)).any(axis=1)


def select_envelope(times: ndarray, y: ndarray, level: Curve, season: ndarray) -> LevelEnvelope | None:
    """Return the envelope under which the season's earlier amplitude best predicts its later amplitude.

    Args:
        times: Sorted times.
        y: The nonnegative target.
        level: The smoothed ``y``.
        season: The additive fit of the sinusoids, for each row.

    Returns:
        The envelope, or ``None`` for an additive season.
    """
    mean_level, detrended = float(level(times).mean()), y - level(times)
    if mean_level <= 0:
        return None
    envelopes = [LevelEnvelope(level, mean_level, exponent) for exponent in EXPONENTS]
    seasons = np.array([envelope.curve(times) * season for envelope in envelopes])
    losses = np.zeros(len(envelopes))
    for train, test in iterate_backtests(times):
        amplitudes = seasons[:, train] @ detrended[train] / (np.sum(seasons[:, train] ** 2, axis=1) + 1e-30)
        losses += np.mean((detrended[test] - amplitudes[:, None] * seasons[:, test]) ** 2, axis=1)
    return envelopes[losses.argmin()] if losses.min() < (1 - MIN_RELATIVE_GAIN) * losses[0] else None
