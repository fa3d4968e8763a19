"""Testing whether two measurements of the same rows agree within shot noise."""

import numpy as np

MAX_GAP = 4.0  # standard errors; chance alone exceeds it in 1 comparison of 16,000


def compute_max_gap(differences: np.ndarray, covariance: np.ndarray, resolution: np.ndarray) -> float:
    """Return the largest of ``differences`` in standard errors.

    Args:
        differences: With shape ``(..., output_count)``.
        covariance: Theirs, with shape ``(..., output_count, output_count)``.
        resolution: The effect of one shot on each output. Shots that all agree have no spread, so no error is
            taken to be smaller.
    """
    errors = np.maximum(np.sqrt(covariance.diagonal(axis1=-2, axis2=-1)), resolution)
    return float((np.abs(differences) / np.where(errors > 0, errors, np.inf)).max())
