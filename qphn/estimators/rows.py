"""Operations on training rows: deduplication, ordering, subsampling and validation splits."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

MIN_ROW_COUNT = 5
BATCH_SIZE = 4096
MAX_SAMPLE_SIZE = 2**16
MAX_FOLD_SIZE = 1000
FOLD_COUNT = 5
TIME_BLOCK_COUNT = 50


def order_rows(x: ndarray, y: ndarray, time_index: int | None, random: np.random.RandomState) -> ndarray:
    """Return the indices of the rows to fit: sorted by time, else shuffled, whatever their input order.

    Copies of a row are dropped, since they would count as independent evidence and leak across folds.

    Args:
        x: Features, with shape ``(row_count, feature_count)``.
        y: Targets, with shape ``(row_count, output_count)``.
        time_index: The column of ``x`` to sort by.
        random: The generator for the shuffle.
    """
    order = np.lexsort([*y.T, *x.T])
    order = random.permutation(order[_select_originals(x[order], y[order])])
    return order if time_index is None else order[x[order, time_index].argsort(kind="stable")]


def sample_rows(row_count: int) -> ndarray | slice:
    """Return an index of at most ``MAX_SAMPLE_SIZE`` random rows, in their original order."""
    if row_count <= MAX_SAMPLE_SIZE:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(row_count, MAX_SAMPLE_SIZE, replace=False))


def map_batches(function: Callable[[ndarray], ndarray], x: ndarray) -> ndarray:
    """Apply ``function`` to ``BATCH_SIZE`` rows at a time.

    The result is preallocated: a list of small results between large temporaries would fragment the heap.
    """
    first = function(x[:BATCH_SIZE])
    result = np.empty((len(x), *first.shape[1:]), first.dtype)
    result[:BATCH_SIZE] = first
    for start in range(BATCH_SIZE, len(x), BATCH_SIZE):
        result[start : start + BATCH_SIZE] = function(x[start : start + BATCH_SIZE])
    return result


def split_random_folds(row_count: int, random: np.random.RandomState) -> list[ndarray]:
    """Return disjoint sets of row indices, each a fifth of the rows and at most ``MAX_FOLD_SIZE``."""
    return [fold[:MAX_FOLD_SIZE] for fold in np.array_split(random.permutation(row_count), FOLD_COUNT)]


def select_time_blocks(row_count: int) -> ndarray:
    """Return a fifth of the row indices in contiguous blocks, so that autocorrelation leaks little."""
    block_indices = np.arange(row_count) * TIME_BLOCK_COUNT // row_count
    return np.flatnonzero(block_indices % FOLD_COUNT == FOLD_COUNT - 1)


def _select_originals(x: ndarray, y: ndarray) -> ndarray:
    """Return the indices of the sorted rows that are not copies."""
    starts_x = np.append(True, (x[1:] != x[:-1]).any(axis=1))
    starts = np.flatnonzero(starts_x | np.append(True, (y[1:] != y[:-1]).any(axis=1)))
    if not MIN_ROW_COUNT <= len(starts) < len(x):
        return np.arange(len(x))
    if len(starts) in (starts_x.sum(), len(np.unique(y[starts], axis=0))):
        return starts
    # Here x and y both repeat on their own, so equal rows can be independent observations of discrete data.
    return np.arange(0, len(x), np.gcd.reduce(np.diff(starts, append=len(x))))
