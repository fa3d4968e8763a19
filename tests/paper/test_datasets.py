from math import pi, sin

import numpy as np
import pytest

from qphn.paper import datasets


def compute_2d_target(a, b):
    slow = sin(a) + sin(b) + 0.8 * sin(a + b) + 0.3 * sin(a - b)
    return slow + 0.09 * sin(8 * a + 4 * b) + 0.05 * sin(16 * a - 12 * b) + 0.04 * sin(12 * a + 8 * b)


def compute_1d_target(x):
    return sin(x) + 0.05 * sin(8 * x) + 0.03 * sin(16 * x) + 0.01 * sin(32 * x)


@pytest.mark.parametrize(
    ("data", "formula", "rows", "input_limit"),
    [
        (datasets.one_dimensional(), compute_1d_target, [100], pi),
        (datasets.extrapolation(), compute_1d_target, [50, 50], pi),
        (datasets.two_dimensional(), compute_2d_target, [100, 10_000], pi),
        (datasets.high_frequency(), lambda x: 0.2 * sin(x) + sin(8 * x), [100], pi),
        (datasets.high_frequency(stretch=8), lambda x: 0.2 * sin(x / 8) + sin(x), [100], 8 * pi),
    ],
)
def test_datasets_match_scaled_formula(data, formula, rows, input_limit):
    splits = [(data.x, data.y), *([data.test] if data.test else [])]
    assert [len(x) for x, _ in splits] == rows
    x, y = map(np.concatenate, zip(*splits, strict=True))
    assert (x.min(), x.max()) == pytest.approx((-input_limit, input_limit))
    raw = np.array([[formula(*point)] for point in x])
    np.testing.assert_allclose(y, raw / raw.max(), atol=1e-12)  # each formula is odd


def test_extrapolation_never_trains_on_negative_inputs():
    data = datasets.extrapolation()
    assert data.x.min() > 0 > data.test[0].max()
