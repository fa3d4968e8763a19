import numpy as np
import pytest
import torch

import qphn
from qphn.analysis.fourier_grid import FourierGrid
from qphn.surrogate import interpolation
from tests.reference import build_layer, compute_statevector_values


@pytest.mark.parametrize("feature_count", [1, 2, 3])
def test_interpolate_nodes_gives_the_values_and_variances_of_the_rows(feature_count, monkeypatch):
    monkeypatch.setattr(interpolation, "_CHUNK_SIZE", 100)
    layer = build_layer(qphn.reuploading(3, feature_count, layers=2), ["IZX", "YII"])
    grid = FourierGrid(layer.neural_network.angle_map, layer.weight)
    inputs = np.random.default_rng(0).uniform(-9, 9, (7, feature_count))
    node_values = torch.from_numpy(layer.neural_network.executable.run(grid.compute_angles()))
    actual = interpolation.interpolate_nodes(grid, inputs, node_values)
    np.testing.assert_allclose(actual, compute_statevector_values(layer, inputs), atol=1e-12)
    # By Parseval's theorem, the squared weights of each row sum to 1.
    variances = torch.full((grid.node_count, 2, 2), 0.3, dtype=torch.float64)
    actual = interpolation.interpolate_nodes(grid, inputs, variances, power=2)
    np.testing.assert_allclose(actual, np.full((7, 2, 2), 0.3))
