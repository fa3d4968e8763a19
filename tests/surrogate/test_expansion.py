import numpy as np
import pytest
import torch
from torch import nn

import qphn
from qphn.surrogate.expansion import LocalSurrogate
from qphn.surrogate.fitting import _execute_request
from qphn.surrogate.measurement import MeasurementOptions, measure_model


def measure_exactly(model, x, **options):
    requests = []

    def measure(batch):
        requests.extend(batch)
        return list(map(_execute_request, batch))

    return measure_model(model, x, measure, MeasurementOptions(**options)), requests


@pytest.mark.parametrize("nodes", ["never", "always"])
def test_surrogate_is_exact_along_each_weight(nodes):
    layer = qphn.QuantumLayer(qphn.reuploading(2, 2, 1), ["IZ", "XX"]).double()
    x = torch.randn(5, 2).double()
    surrogate = LocalSurrogate(layer, x, measure_exactly(layer, x, nodes=nodes, shifts="effective")[0].calls)
    for index in range(len(layer.weight)):
        layer.weight.data[index] += 2
        torch.testing.assert_close(surrogate.compute_outputs(), layer(x))
        layer.weight.data[index] -= 2


def test_gradient_of_patched_chained_and_repeated_layers_matches_autograd():
    patch_layer = qphn.QuantumLayer(qphn.reuploading(2))
    repeated = qphn.QuantumLayer(qphn.reuploading(2), ["IZ", "ZI"])
    model = nn.Sequential(
        nn.Linear(3, 4), nn.Unflatten(1, (2, 2)), patch_layer, nn.Flatten(), repeated, repeated
    ).double()
    x = torch.randn(4, 3).double()
    measurement, requests = measure_exactly(model, x, shifts="effective")
    assert [(r.layer_index, r.pass_index, r.angles.row_count) for r in requests] == [
        (0, 0, 8),
        (1, 1, 4),
        (1, 2, 4),
    ]
    outputs = LocalSurrogate(model, x, measurement.calls).compute_outputs(), model(x)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in outputs)
    )


@pytest.mark.parametrize("scaling", ["fixed", "exponential", "trainable"])
def test_interpolation_is_exact_under_device_noise(scaling):
    circuit = qphn.reuploading(2, 2, 2, scaling=scaling)
    layer = qphn.QuantumLayer(circuit, ["IZ", "XX"], backend=qphn.Simulator(noise="fake_manila")).double()
    x = 20 * torch.randn(30, 2).double()
    measurement, _ = measure_exactly(layer, x, nodes="always")
    torch.testing.assert_close(measurement.calls[0].values, layer(x).detach(), atol=1e-10, rtol=0)


def test_fit_in_rounds_trains_paper_model_on_sampled_simulator():
    data, backend = qphn.paper.datasets.one_dimensional(), qphn.Simulator(shots=1024, seed=0)
    model = qphn.paper.models.phn()
    rounds = qphn.surrogate.fit_in_rounds(qphn.with_backend(model, backend), data.x, data.y, 8)
    assert np.mean((model(torch.tensor(data.x).float()).detach().numpy() - data.y) ** 2) < 0.003
    # 3 nodes, each measured 8 times and shifted both ways in the 2 effective angles.
    assert rounds["shot_count"].iloc[-1] == backend.usage.shot_count == 8 * 3 * (8 + 4) * 1024
