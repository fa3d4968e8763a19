import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import qphn


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("estimator_type", [qphn.PHNRegressor, qphn.PHNClassifier])
def test_fit_uses_one_blas_thread_and_restores_the_count(estimator_type):
    counts_in_fit = set()

    class RecordingFeatures:
        def __array__(self, dtype=None, copy=None):
            counts_in_fit.update(get_blas_thread_counts())
            return np.linspace(0, 30, 60)[:, None]

    with threadpool_limits(2, "blas"):
        expected = get_blas_thread_counts()
        estimator_type(max_periods=1).fit(RecordingFeatures(), np.arange(60) // 6 % 2)
        assert get_blas_thread_counts() == expected
    assert counts_in_fit == {1}
