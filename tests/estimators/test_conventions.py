import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qphn import PHNClassifier, PHNRegressor


@parametrize_with_checks([PHNRegressor(), PHNClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_pipeline_selects_circuit():
    random = np.random.default_rng(0)
    x = random.uniform(0, 100, (150, 1))
    y = np.sin(2 * x[:, 0]) + 0.1 * random.normal(size=150)
    pipeline = make_pipeline(StandardScaler(), PHNRegressor(trend="mean"))
    search = GridSearchCV(pipeline, {"phnregressor__max_periods": [0, 4]}, cv=KFold(2)).fit(x, y)
    assert search.best_params_ == {"phnregressor__max_periods": 4}
    assert search.best_score_ == pytest.approx(1 - 0.01 / 0.51, abs=0.02)
