"""Splitting a batch of rows so that intermediate arrays stay small."""

from collections.abc import Callable, Iterator

import numpy as np

from qphn.execution.angles import Angles

_MAX_BATCH_SIZE = 1 << 22  # float64 values


def split_finite_rows(angles: Angles, size: int) -> Iterator[slice | np.ndarray]:
    """Yield indices of batches of the finite rows, given that each row needs ``size`` values."""
    is_finite = np.isfinite(angles.per_row).all() and np.isfinite(angles.shared).all()
    rows = None if is_finite else np.flatnonzero(angles.find_finite_rows())
    step = max(1, _MAX_BATCH_SIZE // max(1, size))
    for start in range(0, angles.row_count if rows is None else len(rows), step):
        yield slice(start, start + step) if rows is None else rows[start : start + step]


def run_in_batches(
    run: Callable[[Angles], np.ndarray], angles: Angles, output_count: int, *, size: int
) -> np.ndarray:
    """Return ``run`` of each batch of ``split_finite_rows``, and NaN for the rows that are not finite."""
    values = np.full((angles.row_count, output_count), np.nan)
    for rows in split_finite_rows(angles, size):
        values[rows] = run(angles.select_rows(rows))
    return values
