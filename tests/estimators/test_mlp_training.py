import numpy as np
import pytest
import torch
from torch.nn import functional

from qphn.estimators import mlp_training
from qphn.estimators.mlp_training import UNIT_COUNT, WEIGHT_DECAY


@pytest.mark.parametrize(
    ("loss", "reference_loss", "output_count"),
    [
        (
            mlp_training.compute_squared_error,
            lambda *pair, **options: functional.mse_loss(*pair, **options) / 2,
            2,
        ),
        (mlp_training.compute_cross_entropy, functional.binary_cross_entropy_with_logits, 1),
        (mlp_training.compute_cross_entropy, functional.cross_entropy, 3),
    ],
)
def test_compute_objective_matches_torch_autograd(loss, reference_loss, output_count):
    random = np.random.default_rng(0)
    inputs, base_outputs = random.normal(size=(1500, 4)), random.normal(size=(1500, output_count))
    y = np.eye(3)[random.integers(3, size=1500), :output_count]
    sizes = [4 * UNIT_COUNT, UNIT_COUNT * output_count, output_count]
    parameters = torch.tensor(random.normal(size=sum(sizes)) / 4, requires_grad=True)
    weights, readout, offset = parameters.split(sizes)
    outputs = (torch.tensor(inputs) @ weights.view(4, -1)).relu() @ readout.view(UNIT_COUNT, -1) + offset
    total = reference_loss(outputs + torch.tensor(base_outputs), torch.tensor(y), reduction="sum")
    expected = (total + WEIGHT_DECAY / 2 * parameters.square().sum()) / 1500
    expected.backward()
    value, gradient = mlp_training.compute_objective(
        parameters.detach().numpy(), inputs, y, base_outputs, loss
    )
    assert value == pytest.approx(expected.item(), rel=1e-6)
    np.testing.assert_allclose(gradient, parameters.grad, atol=1e-6)
