import numpy as np
import pytest
import torch

import qphn
from qphn.paper import datasets, models


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (models.quantum, 3),
        (models.classical, 769),
        (models.phn, 774),
        (models.quantum_then_classical, 772),
        (models.classical_then_quantum, 772),
        (models.two_circuits, 8),
    ],
)
def test_1d_models_have_paper_parameter_counts(build, count):
    model = build()
    assert sum(weight.numel() for weight in model.parameters()) == count
    assert model(torch.zeros(5, 1)).shape == (5, 1)


def test_1d_circuit_matches_closed_form():
    layer, x = models.quantum(), torch.linspace(-3, 3, 7)[:, None]
    a, b, _ = layer.weight
    torch.testing.assert_close(layer(x), b.cos() * x.cos() - a.sin() * b.sin() * x.sin())


def test_2d_circuit_fits_low_frequency_terms():
    data, layer = datasets.two_dimensional(), models.quantum(2)
    basis = np.sin(data.x @ np.array([(1, 0), (0, 1), (1, 1), (1, -1)]).T)
    slow = basis @ np.linalg.lstsq(basis, data.y)[0]
    assert qphn.fit(layer, data.x, slow, 3000).loss[-1] < 1e-3 * slow.var()
    assert models.phn(2).classical[0].out_features == 128
