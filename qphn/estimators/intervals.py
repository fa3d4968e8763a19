r"""Prediction intervals from held-out residuals.

Within the data, the half-width is a quantile of the absolute residuals. At a horizon :math:`h` beyond it,
it is a quantile of the standardized backtest errors, times

.. math:: \sigma(h) = \sqrt{a + b h + c h^2}
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import nnls

COVERAGE_LEVELS = np.linspace(0, 1, 1001)
# The backtests share one history and also weight the forecast rules, so future errors grow faster than
# theirs. This factor on b and c brings random walks and real series near their nominal coverage.
VARIANCE_INFLATION = 3


class IntervalCalibration(NamedTuple):
    """The interval widths of one output.

    Attributes:
        quantiles: Half-widths at ``COVERAGE_LEVELS``: one row within the data, and one beyond it for σ = 1.
        variance_coefficients: a, b and c.
    """

    quantiles: ndarray
    variance_coefficients: ndarray

    def compute_half_widths(self, horizons: ndarray, coverage: float) -> ndarray:
        """Return the half-widths at ``horizons``, in ranges of the data. Within the data they are ≤ 0."""
        within, beyond = (np.interp(coverage, COVERAGE_LEVELS, row) for row in self.quantiles)
        sigma = np.sqrt(np.polyval(self.variance_coefficients[::-1], abs(horizons)))
        return np.where(horizons > 0, np.maximum(within, beyond * sigma), within)


def calibrate_intervals(residuals: ndarray, horizons: ndarray, errors: ndarray) -> IntervalCalibration:
    """Calibrate on held-out ``residuals``, and on the backtest ``errors`` at ``horizons``, if any."""
    if not len(errors):
        return IntervalCalibration(np.array([_compute_quantiles(residuals)] * 2), np.array([1.0, 0, 0]))
    powers = horizons[:, None] ** np.arange(3)
    noise_variance = np.mean(residuals**2) + 1e-30
    coefficients = nnls(powers, errors**2 - noise_variance)[0] + [noise_variance, 0, 0]
    quantiles = [_compute_quantiles(residuals), _compute_quantiles(errors / np.sqrt(powers @ coefficients))]
    return IntervalCalibration(
        np.array(quantiles), coefficients * [1, VARIANCE_INFLATION, VARIANCE_INFLATION]
    )


def _compute_quantiles(errors: ndarray) -> ndarray:
    """Use Weibull's positions: rank k of n errors exceeds a new error with probability k / (n + 1)."""
    return np.quantile(abs(errors), COVERAGE_LEVELS, method="weibull")
