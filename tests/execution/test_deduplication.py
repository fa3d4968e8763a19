"""Finding the rows of a batch that have equal angles."""

import numpy as np
import pytest

from qphn.execution.angles import Angles
from qphn.execution.deduplication import find_first_equal_rows


@pytest.mark.parametrize(
    ("parameter_indices", "expected"),
    [([0, 1], [0, 1, 0, 3]), ([0, 2], [0, 1, 0, 1]), ([2], [0, 0, 0, 0])],
    ids=["both columns", "one column", "shared angles only"],
)
def test_rows_are_compared_by_the_values_that_the_circuit_reads(parameter_indices, expected):
    per_row = np.array([[0.0, 1.0], [2.0, 1.0], [-0.0, 1.0], [2.0, 3.0]])
    angles = Angles(per_row, np.array([0.5]), np.array(parameter_indices))
    assert find_first_equal_rows(angles).tolist() == expected
