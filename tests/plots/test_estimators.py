import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from qphn import PHNRegressor, plots

NAME = r"$\cost$"  # not valid mathtext
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({NAME: RANDOM.permutation(200)})
Y = pd.Series(2 * np.sin(X[NAME] / 2) + X[NAME] / 50 + RANDOM.normal(size=200) / 5, name=NAME)


@pytest.fixture(scope="module")
def regressor():
    return PHNRegressor().fit(X, Y)


def draw_lines(plot, *arguments):
    ax = Figure().add_subplot()
    assert plot(*arguments, ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert NAME in ax.get_ylabel()
    return [line.get_xydata() for line in ax.lines]


def test_parts_and_residuals_sum_to_data(regressor):
    data, predicted = draw_lines(plots.predictions, regressor, X, Y)
    quantum, classical = draw_lines(plots.parts, regressor, X)
    errors, _ = draw_lines(plots.residuals, regressor, X, Y)
    np.testing.assert_array_equal(data, np.column_stack([X, Y])[np.argsort(X[NAME])])
    np.testing.assert_allclose(quantum[:, 1] + classical[:, 1] + Y.mean(), predicted[:, 1])
    np.testing.assert_allclose(predicted[:, 1] + errors[:, 1], data[:, 1])


def test_periodogram_marks_sinusoid_at_peak(regressor):
    spectrum, (marker,) = draw_lines(plots.periodogram, regressor, X, Y)
    assert spectrum[spectrum[:, 1].argmax()] == pytest.approx([4 * np.pi, 2], rel=0.05)
    assert marker == pytest.approx([4 * np.pi, 2], rel=0.05)


def test_parts_without_time_follows_strongest_sinusoid():
    x = RANDOM.uniform(0, 10, (200, 2))
    y = pd.Series(np.sin(2 * x[:, 0] - 2 * x[:, 1]), name=NAME)
    quantum, _ = draw_lines(plots.parts, PHNRegressor().fit(x, y), x)
    np.testing.assert_allclose(quantum[:, 1], np.sin(2 * quantum[:, 0]), atol=1e-6)
