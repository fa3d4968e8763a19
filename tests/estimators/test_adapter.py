import subprocess
import sys

import numpy as np
import torch

from qphn import PHNRegressor
from qphn.estimators.adapter import ModelAdapter


def test_adapter_over_module_does_not_import_sklearn():
    code = """
import sys, torch
from qphn.estimators.adapter import ModelAdapter
adapter = ModelAdapter.from_model(torch.nn.Linear(1, 1))
print(adapter.classes, adapter.column_types, adapter.convert_outputs([[2]]), "sklearn.base" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None {} [[2]] False\n"


def test_convert_branches_matches_estimator_where_predictions_are_clipped():
    x = np.arange(120.0)[:, None]
    regressor = PHNRegressor().fit(x[:60], 80 - x[:60, 0] + 5 * np.sin(x[:60, 0]))
    adapter = ModelAdapter.from_model(regressor)
    with torch.no_grad():
        quantum, classical = adapter.convert_branches(*adapter.module.branches(adapter.convert_inputs(x)))
    np.testing.assert_allclose(quantum, 5 * np.sin(x), atol=1e-6)
    np.testing.assert_allclose(quantum + classical, np.maximum(80 - x + 5 * np.sin(x), 0), atol=1e-6)
