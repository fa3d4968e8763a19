import numpy as np

from qphn.estimators.relu_network import build_piecewise_linear_network
from qphn.estimators.trend.smoothing import Curve


def test_build_piecewise_linear_network_interpolates_extrapolates_and_gates():
    curve = Curve(np.array([0.0, 1, 3]), np.array([5.0, 7, 1]))
    network = build_piecewise_linear_network(curve, np.array([0.0, 1]), gate=np.array([-0.5, 0]))
    times = [-1, 0.5, 2, 4]
    np.testing.assert_allclose(network(np.column_stack([[-0.5] * 4, times]))[:, 0], [3, 6, 4, -2])
    np.testing.assert_array_equal(network(np.column_stack([[0.5] * 4, times])), 0)
