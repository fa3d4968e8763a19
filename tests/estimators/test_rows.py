import numpy as np
import pytest

from qphn import PHNClassifier, PHNRegressor
from qphn.estimators.rows import order_rows

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("feature_count", [1, 3])
@pytest.mark.parametrize("repeats", [5, RANDOM.integers(1, 8, 60)], ids=["uniform", "uneven"])
def test_regressor_fit_ignores_copies_of_rows(feature_count, repeats):
    x, y = RANDOM.uniform(size=(60, feature_count)), RANDOM.normal(size=60)
    actual = PHNRegressor().fit(x.repeat(repeats, axis=0), y.repeat(repeats)).predict_interval(x)
    np.testing.assert_allclose(actual, PHNRegressor().fit(x, y).predict_interval(x))


def test_classifier_fit_ignores_copies_of_rows():
    x, y = RANDOM.uniform(size=(60, 2)), RANDOM.integers(2, size=60)
    actual = PHNClassifier().fit(x.repeat(5, axis=0), y.repeat(5)).predict_proba(x)
    np.testing.assert_allclose(actual, PHNClassifier().fit(x, y).predict_proba(x))


@pytest.mark.parametrize("repeats", [1, 3])
def test_order_rows_retains_frequencies_of_discrete_data(repeats):
    x = RANDOM.integers(7, size=(500, 1)).astype(float)
    y = RANDOM.exponential(size=(500, 1)) * (RANDOM.uniform(size=(500, 1)) < 0.3)
    repeated_y = y.repeat(repeats, axis=0)
    order = order_rows(x.repeat(repeats, axis=0), repeated_y, None, np.random.RandomState(0))
    assert sorted(repeated_y[order, 0]) == sorted(y[:, 0])
