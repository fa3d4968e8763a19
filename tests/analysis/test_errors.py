import math

import pytest
import torch
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorEstimator
from torch import nn

import qphn
from tests.reference import build_circuit, build_layer, make_tensor


def test_standard_error_scales_with_the_mixing_weight():
    model = qphn.PHN(build_layer(build_circuit(1, ("ry", Parameter("x"), 0))), nn.Linear(1, 1).double())
    model.quantum_weight.data[:] = -3
    x = [0, math.pi / 6, math.pi / 2]
    assert qphn.standard_error(model, x, 100)[:, 0].tolist() == pytest.approx([0, 0.15, 0.3], abs=1e-12)
    assert qphn.shots_for(model, x, 0.3) == 100
    assert qphn.shots_for(model, x, 0.299) == 101
    with pytest.raises(ValueError, match="shots="):
        qphn.standard_error(model, x)
    with pytest.raises(ValueError, match="positive"):
        qphn.shots_for(model, x, 0)


@pytest.mark.parametrize("noise", [None, "fake_manila"])
def test_standard_error_has_nominal_coverage(noise):
    quantum = nn.Sequential(build_layer(qphn.reuploading(2), ["IZ", "ZI", "ZZ", "XI"]), nn.Linear(4, 1))
    model, x = qphn.PHN(quantum, nn.Linear(2, 1)).double(), torch.rand(5000, 2).double() * 3
    exact, sampled = (qphn.with_backend(model, qphn.Simulator(shots, noise, seed=0)) for shots in (None, 500))
    scores = ((sampled(x) - exact(x)) / qphn.standard_error(sampled, x)).abs()
    assert (scores < 1).double().mean().item() == pytest.approx(0.6827, abs=0.026)  # 4 standard errors
    assert (scores < 1.96).double().mean().item() == pytest.approx(0.95, abs=0.012)


class PatchModel(nn.Module):
    """Applies a layer to each of a row's three values, in one call or in three, and sums with weights."""

    def __init__(self, order):
        super().__init__()
        self.layer, self.order = make_cosine_layer(), order

    def forward(self, x):
        if self.order == "row-major":
            values = self.layer(x[..., None])[..., 0]
        elif self.order == "patch-major":
            values = self.layer(x.T.reshape(-1, 1)).reshape(3, -1).T
        else:
            values = torch.cat([self.layer(column[:, None]) for column in x.T], dim=1)
        return values @ make_tensor([[1.0], [2.0], [-3.0]])


def make_cosine_layer(backend=None):
    return build_layer(build_circuit(1, ("ry", Parameter("x"), 0)), backend=backend)


def test_standard_error_keeps_leading_axes():
    x = torch.rand(8, 3, 1).double()
    torch.testing.assert_close(qphn.standard_error(make_cosine_layer(), x, 100), x.sin() / 10)


@pytest.mark.parametrize("order", ["row-major", "patch-major", "separate calls"])
def test_standard_error_sums_over_patches(order):
    x = torch.rand(5, 3).double()
    expected = (x.sin().square() @ make_tensor([[1.0], [4.0], [9.0]])).sqrt() / 10
    torch.testing.assert_close(qphn.standard_error(PatchModel(order), x, 100), expected)


def test_standard_error_of_a_value_that_all_rows_share():
    class BroadcastModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = build_layer(build_circuit(1, ("ry", Parameter("w"), 0)), weights=[0.7])

        def forward(self, x):
            return x * self.layer()

    x = torch.rand(4, 1).double()
    torch.testing.assert_close(qphn.standard_error(BroadcastModel(), x, 100), x * math.sin(0.7) / 10)


def test_standard_error_of_layers_in_series_uses_each_shot_count():
    model = nn.Sequential(make_cosine_layer(qphn.Simulator(100)), make_cosine_layer(qphn.Aer(400)))
    x = torch.rand(4, 1).double()
    expected = x.cos().sin() * (x.sin().square() / 100 + 1 / 400).sqrt()
    torch.testing.assert_close(qphn.standard_error(model, x), expected)
    assert [layer.backend.usage for layer in model] == [(0, 0), (0, 0)]


def test_standard_error_assumes_noiseless_sampling_on_a_primitive():
    layer = make_cosine_layer(qphn.Primitive(StatevectorEstimator()))
    assert qphn.standard_error(layer, [1.0], 100).item() == pytest.approx(math.sin(1) / 10)
