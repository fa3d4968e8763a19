"""A backend that always selects the CUDA engine, and comparisons of its results with the CPU engine's."""

import torch

import qphn
from qphn.circuits.observables import PauliSums
from qphn.execution.interface import Backend
from qphn.simulation.cuda.layout import TileOptions
from qphn.simulation.planning.partition import CircuitPartition
lazy from qphn.simulation.cuda.engine import TILE_OPTIONS, CudaExpectations

TOLERANCES = {torch.float32: 3e-5, torch.float64: 1e-12}


def get_small_tile_options(device):
    """Return tiles of 32 amplitudes or, since a real warp has 32 lanes, of 256."""
    return TileOptions(5, 2, 1, lane_bits=1) if device.type == "cpu" else TileOptions(8, 2, 1)


class KernelBackend(Backend):
    """Runs the kernels on ``device``, which is the CPU in the interpreter; by default with the real tiles."""

    def __init__(self, device, tile_options=None):
        self.device, self.tile_options = device, tile_options

    def compile(self, circuit, observables):
        partition = CircuitPartition(circuit.gates, PauliSums.from_observables(observables))
        options = dict.fromkeys(TILE_OPTIONS, self.tile_options) if self.tile_options else TILE_OPTIONS
        return CudaExpectations(partition, self.device, options)


def make_layer_pair(circuit, observables, backend, device, dtype=torch.float64):
    """Return a layer on ``backend``, and one with equal weights on the CPU engine in float64."""
    layer = qphn.QuantumLayer(circuit, observables, backend=backend, dtype=dtype)
    reference = qphn.QuantumLayer(circuit, observables, initial_weights=layer.weight, dtype=torch.float64)
    return layer.to(device), reference


def compute_values_and_gradients(layer, x):
    """Return the values, and the gradients of a fixed weighted mean of them by inputs and weights."""
    x = x.detach().to(layer.weight).requires_grad_()
    values = layer(x)
    grad_outputs = torch.arange(values.numel(), dtype=torch.float64).cos().view_as(values) / max(1, len(x))
    return values.detach(), *torch.autograd.grad(values, [x, layer.weight], grad_outputs.to(values))


def assert_matches_reference(layer, reference, row_count):
    """Compare the values and gradients on random rows, and return those rows and the layer's values."""
    x = 4 * torch.rand(row_count, layer.neural_network.num_inputs) - 2
    results, tolerance = compute_values_and_gradients(layer, x), TOLERANCES[layer.weight.dtype]
    for actual, expected in zip(results, compute_values_and_gradients(reference, x), strict=True):
        assert (actual.device, actual.dtype) == (layer.weight.device, layer.weight.dtype)
        torch.testing.assert_close(actual.double().cpu(), expected, rtol=tolerance, atol=tolerance)
    return x, results[0].cpu()
