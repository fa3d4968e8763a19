import copy

import numpy as np
import pytest
import torch
from torch import nn

import qphn
from qphn.backends.base import Backend


@pytest.fixture
def circuit_runs(monkeypatch):
    runs, record_usage = [], Backend.record_usage
    monkeypatch.setattr(
        Backend,
        "record_usage",
        lambda self, usage: runs.append(usage.circuit_count) or record_usage(self, usage),
    )
    return runs


def test_recalibrate_corrects_readout_error_on_copy(cosine_phn, x, y, circuit_runs):
    noisy = qphn.with_backend(cosine_phn, qphn.Simulator(noise=qphn.studies.noise_model(readout=0.1)))
    before = copy.deepcopy(cosine_phn.state_dict())
    refitted = qphn.recalibrate(noisy, x, y)
    assert circuit_runs == [60]
    assert refitted.quantum_weight.item() == pytest.approx(2 / 0.8)
    np.testing.assert_allclose(refitted(torch.tensor(x)).detach(), y, atol=1e-9)
    torch.testing.assert_close(cosine_phn.state_dict(), before, rtol=0, atol=0)
    assert refitted.quantum.weight.item() == 0
    assert set(refitted.parameters()).isdisjoint(cosine_phn.parameters())
    assert all(weight.requires_grad for weight in refitted.parameters())


def test_recalibrate_with_readings_runs_no_circuit(cosine_phn, x, y, circuit_runs):
    refitted = qphn.recalibrate(cosine_phn, x, y, readings=0.8 * np.cos(x[:, 0]) + 0.04)
    assert circuit_runs == []
    assert refitted.quantum_weight.item() == pytest.approx(2.5, abs=0.01)
    assert (refitted.classical_weight * refitted.classical.bias).item() == pytest.approx(-0.1, abs=0.01)


def test_recalibrate_applies_modules_after_layer(circuit_runs):
    layer = qphn.QuantumLayer(qphn.reuploading(3, 1), ["IIZ", "IZI", "ZII"])
    model = qphn.PHN(
        nn.Sequential(layer, nn.Linear(3, 2, bias=False)), qphn.mlp(2, 4, 2), quantum_features=[1]
    )
    x = torch.randn(30, 2)
    y, readings = model(x), layer(x[:, 1:]) / 2
    circuit_runs.clear()
    refitted = qphn.recalibrate(model, x, y, readings=readings, epochs=0)
    assert circuit_runs == []
    assert refitted.quantum_weight.tolist() == pytest.approx([2, 2], abs=1e-4)
    assert isinstance(refitted.quantum[0], qphn.QuantumLayer)


def test_recalibrate_discards_training_that_raises_loss(cosine_phn, x, y):
    refitted = qphn.recalibrate(cosine_phn, x, y, readings=np.cos(x) + 0.01, lr=50, epochs=1)
    assert refitted.classical.bias.item() == 0


@pytest.mark.parametrize(
    ("readings", "message"), [(np.zeros((60, 2)), r"shape \(60, 1\)"), (np.full(60, np.nan), "NaN")]
)
def test_recalibrate_rejects_invalid_readings(cosine_phn, x, y, readings, message):
    with pytest.raises(ValueError, match=message):
        qphn.recalibrate(cosine_phn, x, y, readings=readings)


def test_recalibrate_trains_only_weights_after_circuit(cosine_phn, x, circuit_runs):
    model = nn.Sequential(nn.Linear(1, 1), cosine_phn.quantum, nn.Linear(1, 1)).double()
    y = model(torch.tensor(x)).detach() + 0.05
    refitted = qphn.recalibrate(model, x, y)
    assert circuit_runs == [60, 60]
    torch.testing.assert_close(refitted[:2].state_dict(), model[:2].state_dict(), rtol=0, atol=0)
    np.testing.assert_allclose(refitted(torch.tensor(x)).detach(), y, atol=5e-3)
    assert all(parameter.requires_grad for parameter in refitted.parameters())
