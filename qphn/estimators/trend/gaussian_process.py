r"""A mixture of Gaussian processes for the aperiodic part of a series.

Each component is white noise plus a process with the variogram

.. math:: \gamma(d) = a \, (1 - e^{-d / \ell}) + b \, (d / m - 1 + e^{-d / m})

The first term is a mean-reverting level with length scale :math:`\ell`, and the second a mean-reverting
slope with length scale :math:`m`. Long scales give a random walk and a straight line.
"""

from itertools import product

import numpy as np
from numpy import ndarray
from scipy.linalg import null_space
from scipy.special import logsumexp, softmax

BIN_COUNT = 64
LEVEL_LENGTH_SCALES = (0.02, 0.1, 100.0)
SLOPE_LENGTH_SCALES = (0.3, 3.0, 100.0)
SLOPE_FRACTIONS = (0.5, 0.95, 0.998)
NOISE_RATIOS = np.logspace(-6, 2, 17)


class GaussianProcessTrend:
    """The mixture at some ``times``, which are averaged in bins of equally many distinct values."""

    def __init__(self, times: ndarray) -> None:
        distinct_times, indices = np.unique(times, return_inverse=True)
        self._bin_indices = indices * min(BIN_COUNT, len(distinct_times)) // len(distinct_times)
        self._bin_sizes = np.bincount(self._bin_indices)
        self._bin_times = self._average_bins(times)
        self._time_range = distinct_times[-1] - distinct_times[0]
        # The contrasts remove the unknown mean, and are scaled so that the bins' white noise stays white.
        roots = np.sqrt(self._bin_sizes / self._bin_sizes.mean())
        contrasts = roots[:, None] * null_space(roots[None])
        self._variograms = self._compute_variograms(self._bin_times)
        eigenvalues, eigenvectors = np.linalg.eigh(-contrasts.T @ self._variograms @ contrasts)
        self._basis = contrasts @ eigenvectors
        self._variances = eigenvalues.clip(0)[:, None, :] + NOISE_RATIOS[:, None]
        self._log_determinants = np.log(self._variances).sum(axis=-1)

    def predict(self, y: ndarray, times: ndarray) -> ndarray:
        """Return the posterior mean at ``times``, with components weighted by their marginal likelihood."""
        means = self._average_bins(y)
        scores = (means @ self._basis)[:, None, :]
        weights = softmax(self._compute_log_likelihoods(np.sum(scores**2 / self._variances, axis=-1)))
        weighted_scores = np.sum(weights[..., None] * scores / self._variances, axis=1)
        dual_coefficients = np.einsum("kbc,kc->kb", self._basis, weighted_scores)
        fitted, predicted = (
            -np.einsum("ktb,kb->t", variograms, dual_coefficients)
            for variograms in (self._variograms, self._compute_variograms(times))
        )
        return predicted + np.average(means - fitted, weights=self._bin_sizes)

    def compute_log_likelihood_ratio(self, y: ndarray, columns: ndarray) -> float:
        """Return twice the gain in log marginal likelihood from regressing ``y`` on ``columns``."""
        scores = np.array([self._average_bins(column) for column in (*columns.T, y)]) @ self._basis
        gram = np.einsum("kic,kjc,krc->krij", scores, scores, 1 / self._variances, optimize=True)
        moments, total = gram[..., :-1, -1:], gram[..., -1, -1]
        explained = (moments.mT @ np.linalg.pinv(gram[..., :-1, :-1], hermitian=True) @ moments)[..., 0, 0]
        with_columns, without_columns = map(self._compute_log_likelihoods, (total - explained, total))
        return 2 * (logsumexp(with_columns) - logsumexp(without_columns))

    def _average_bins(self, values: ndarray) -> ndarray:
        return np.bincount(self._bin_indices, values) / self._bin_sizes

    def _compute_log_likelihoods(self, squares: ndarray) -> ndarray:
        return -0.5 * (self._log_determinants + self._variances.shape[-1] * np.log(squares.clip(1e-24)))

    def _compute_variograms(self, times: ndarray) -> ndarray:
        """Return each component's variogram between ``times`` and the bins, normalized to 1 over the data."""
        d = abs(times[:, None] - self._bin_times) / self._time_range
        levels = [np.expm1(-d / scale) / np.expm1(-1 / scale) for scale in LEVEL_LENGTH_SCALES]
        slopes = [(d / m + np.expm1(-d / m)) / (1 / m + np.expm1(-1 / m)) for m in SLOPE_LENGTH_SCALES]
        mixtures = [
            (1 - b) * level + b * slope for level, slope, b in product(levels, slopes, SLOPE_FRACTIONS)
        ]
        return np.array(levels + slopes + mixtures)
