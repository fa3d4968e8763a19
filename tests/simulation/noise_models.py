"""Noise models and compiled executables for the tests of noisy simulation."""

import numpy as np
import torch
from qiskit.circuit.library import RXGate, RZXGate
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    amplitude_damping_error,
    coherent_unitary_error,
    depolarizing_error,
)

import qphn
from qphn.execution.angles import AngleTensors
from qphn.execution.estimate import ExecutionConfig
from tests.reference import build_layer


def make_noise_model(*, channels=False, coherent=False, readout=False):
    """Return a model with asymmetric errors of the requested kinds."""
    model = NoiseModel()
    if channels:
        model.add_all_qubit_quantum_error(amplitude_damping_error(0.03), ["sx", "ry"])
        error = amplitude_damping_error(0.05).tensor(depolarizing_error(0.04, 1))
        model.add_all_qubit_quantum_error(error.compose(depolarizing_error(0.02, 2)), "cx")
    if coherent:
        model.add_all_qubit_quantum_error(coherent_unitary_error(RXGate(0.07).to_matrix()), "x")
        model.add_all_qubit_quantum_error(coherent_unitary_error(RZXGate(0.1).to_matrix()), "cz")
    if readout:
        model.add_all_qubit_readout_error(ReadoutError([[0.97, 0.03], [0.08, 0.92]]))
    return model


def make_z_observables(num_qubits, *supports):
    return [SparsePauliOp.from_sparse_list([("Z" * len(s), s, 1)], num_qubits) for s in supports]


def compile_executable(circuit, observables, backend):
    """Return the executable that serves the backend's shots, and 11 rows of random angles for it."""
    qnn = build_layer(circuit, observables, backend=backend).neural_network
    executable = backend.compile(qnn.lowered_circuit, qnn.observables)
    count = qnn.lowered_circuit.angle_count
    dense = torch.from_numpy(np.random.default_rng(0).uniform(-3, 3, (11, count)))
    return executable.select_method(ExecutionConfig(backend.shots)), AngleTensors([dense], np.arange(count))


def compute_values_and_gradients(layer, row_count):
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(row_count, layer.neural_network.num_inputs, generator=generator).double().requires_grad_()
    values = layer(x)
    grad_outputs = torch.randn(values.shape, generator=generator).double()
    return values.detach(), *torch.autograd.grad(values, [x, layer.weight], grad_outputs)


def assert_matches_aer(circuit, observables, noise, row_count=2, **options):
    layer = build_layer(circuit, observables, backend=qphn.Simulator(noise=noise, **options))
    reference = qphn.with_backend(layer, qphn.Aer(noise=noise, **options))
    results = [compute_values_and_gradients(each, row_count) for each in (layer, reference)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-9)
    return layer
