import math

import numpy as np
import pytest

from qphn._utils.validation import check_integer


@pytest.mark.parametrize("value", [3, 3.0, np.int32(3), np.float32(3)])
def test_check_integer_converts_whole_numbers(value):
    actual = check_integer("epochs", value)
    assert (actual, type(actual)) == (3, int)


@pytest.mark.parametrize("value", [0, 2.5, True, "3", None, math.nan, math.inf, 11])
def test_check_integer_names_the_parameter_and_the_value(value):
    with pytest.raises(ValueError, match=f"epochs must be .* got {value!r}"):
        check_integer("epochs", value, maximum=10)
