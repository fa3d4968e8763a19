"""Finding equal rows."""

import numpy as np

from qphn.execution.angles import Angles


def find_distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first row of each value, and each row's position among those indices."""
    # Rows sort several times faster as bytes than with axis=0. Adding zero converts -0.0 to 0.0.
    keys = np.ascontiguousarray(rows + 0).view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def find_first_equal_rows(angles: Angles) -> np.ndarray:
    """Return, for each row, the index of the first row with the same angles."""
    columns = np.unique(angles.parameter_indices[angles.parameter_indices < angles.per_row.shape[1]])
    if not len(columns):
        return np.zeros(angles.row_count, dtype=np.intp)
    first_rows, groups = find_distinct_rows(angles.per_row[:, columns])
    return first_rows[groups]
