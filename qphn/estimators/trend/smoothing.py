r"""A penalized piecewise linear fit along one feature.

.. math:: \min_g \sum_i (y_i - g(t_i))^2 + \lambda \int g''(t)^2 \, dt

Generalized cross-validation (GCV) selects λ. The largest candidate gives a straight line.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import linalg
from scipy.interpolate import BSpline

MAX_KNOTS = 256
GCV_PENALTY = 1.2  # the cost of one degree of freedom; plain GCV undersmooths


class Curve(NamedTuple):
    """A piecewise linear function, which is constant beyond its ``knots``."""

    knots: ndarray
    values: ndarray

    def __call__(self, times: ndarray) -> ndarray:
        return np.interp(times, self.knots, self.values)


def fit_smooth_curve(times: ndarray, y: ndarray, max_knots: int = MAX_KNOTS) -> Curve:
    """Return the smoothed ``y``, with knots at the quantiles of the distinct ``times``."""
    if not len(times):  # a short series of a long-format table can be absent from a subset of the rows
        return Curve(np.zeros(1), np.zeros(1))
    distinct_times = np.unique(times)
    knot_indices = np.linspace(0, len(distinct_times) - 1, min(max_knots, len(distinct_times)))
    knots = distinct_times[knot_indices.round().astype(int)]
    if len(knots) < 3:
        return Curve(knots, np.array([y[times == knot].mean() for knot in knots]))
    design = BSpline.design_matrix(times, np.pad(knots, 1, mode="edge"), 1)
    gram = (design.T @ design).toarray()
    gaps = np.maximum(np.diff(knots), 0.01 * np.median(np.diff(knots)))
    slope_changes = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0)
    roughness = slope_changes.T @ (slope_changes / (gaps[1:] + gaps[:-1])[:, None])
    roughness *= np.median(gram.diagonal()) / np.median(roughness.diagonal())

    # In the basis that diagonalizes both matrices, each λ costs one division.
    eigenvalues, basis = linalg.eigh(roughness, gram + roughness)
    eigenvalues = np.concatenate([[0, 0], eigenvalues[2:].clip(0, 1 - 1e-12)])
    scores = basis.T @ (design.T @ y)
    unpenalized = scores / (1 - eigenvalues)
    shrinkage = (1 - eigenvalues) / (1 - eigenvalues + np.logspace(-4, 10, 57)[:, None] * eigenvalues)
    squares = np.sum((y - design @ (basis @ unpenalized)) ** 2) + (1 - shrinkage) ** 2 @ (
        scores * unpenalized
    )
    degrees_of_freedom = len(y) - GCV_PENALTY * shrinkage.sum(axis=1)
    best = np.argmin(np.where(degrees_of_freedom > 0, squares / degrees_of_freedom**2, np.inf))
    return Curve(knots, basis @ (shrinkage[best] * unpenalized))
