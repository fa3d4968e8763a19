"""Wide, shallow noisy circuits, which are contracted along the qubits, and the refusal of the rest."""

from unittest import mock

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, library
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qphn
from qphn.execution.estimate import ExecutionConfig
from qphn.simulation.cpu import pauli_engine
from qphn.simulation.cpu.simd import VECTOR_BYTES
from qphn.simulation.planning import contraction
from tests.reference import build_circuit, build_layer, make_tensor
from tests.simulation.noise_models import (
    assert_matches_aer,
    compile_executable,
    make_noise_model,
    make_z_observables,
)

NOISE = make_noise_model(channels=True, readout=True)


def make_ansatz(num_qubits, entanglement, reps=2):
    ansatz = library.real_amplitudes(num_qubits, entanglement, reps=reps)
    return build_circuit(num_qubits, ("rx", ParameterVector("x", 1)[0], 1)).compose(ansatz)


def make_parity_ladder(num_qubits):
    """Qubit k ends as the parity of those up to k, and depolarising shrinks it at each CX on the way."""
    rotations = [("ry", angle, q) for q, angle in enumerate(ParameterVector("x", num_qubits))]
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.002, 2), "cx")
    noise.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.05, 0.95]]))
    return build_circuit(num_qubits, *rotations, ("cx", range(num_qubits - 1), range(1, num_qubits))), noise


def compute_ladder_values(x):
    gate_counts = torch.arange(1, x.shape[1] + 1).clamp(max=x.shape[1] - 1).double()
    return 0.93 * x.cos().cumprod(dim=1) * 0.998**gate_counts + 0.03


@pytest.mark.parametrize("order_index", range(6))
def test_every_contraction_order_matches_aer(order_index):
    list_orders = contraction.list_orders
    with mock.patch.object(contraction, "list_orders", lambda network: [list_orders(network)[order_index]]):
        assert_matches_aer(make_ansatz(4, "sca"), ["IIIZ", "ZIZI", "IZZZ"], NOISE, row_count=1)


@pytest.mark.parametrize(("entanglement", "max_leg_count"), [("linear", 4), ("pairwise", 5), ("circular", 7)])
def test_find_contraction_keeps_the_boundary_small_on_60_qubits(entanglement, max_leg_count):
    with mock.patch.object(pauli_engine, "PauliTransferPlan", wraps=pauli_engine.PauliTransferPlan) as plan:
        compile_executable(make_ansatz(60, entanglement), "Z" * 60, qphn.Simulator(noise=NOISE))
    assert plan.call_args.args[1].max_size <= 4**max_leg_count


def test_exact_values_and_gradients_match_the_closed_form_on_100_qubits():
    circuit, noise = make_parity_ladder(100)
    observables = make_z_observables(100, *([qubit] for qubit in range(100)))
    x = make_tensor(np.random.default_rng(0).normal(0, 0.2, (11, 100)), grad=True)
    values = build_layer(circuit, observables, backend=qphn.Simulator(noise=noise))(x)
    expected = compute_ladder_values(x)
    torch.testing.assert_close(values, expected, rtol=0, atol=1e-11)
    gradients = [torch.autograd.grad(y, x, x.detach()) for y in (values, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)


def test_sampled_values_and_gradients_converge_on_100_qubits():
    circuit, noise = make_parity_ladder(100)
    backend = qphn.Simulator(10**14, noise, seed=0)
    x = make_tensor(np.random.default_rng(0).normal(0, 0.2, (3, 100)), grad=True)
    values = build_layer(circuit, make_z_observables(100, [40], [99]), backend=backend)(x)
    expected = compute_ladder_values(x)[:, [40, 99]]
    torch.testing.assert_close(values, expected, rtol=0, atol=1e-6)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), x) for y in (values, expected)), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize(
    "supports", [[[k] for k in range(40)], [[k, k + 1] for k in range(39)]], ids=["Z", "ZZ"]
)
def test_a_sum_over_40_qubits_is_sampled_from_its_distinct_values(supports):
    circuit, noise = make_parity_ladder(40)
    total = sum(make_z_observables(40, *supports)) / len(supports)
    executable, angles = compile_executable(circuit, [total], qphn.Simulator(1, noise))
    assert executable.engine.outcome_values[0].shape == (len(supports) + 1, 1)
    angles.groups[0].mul_(0.1)
    mean, covariance, _ = executable.compute_moments(angles)
    exact, _ = compile_executable(circuit, [total], qphn.Simulator(noise=noise))
    torch.testing.assert_close(mean, exact.execute(angles, ExecutionConfig()).values, rtol=0, atol=1e-12)
    assert ((covariance > 0) & (covariance < 1)).all()


def test_a_parity_of_100_qubits_is_sampled_without_noise():
    circuit, _ = make_parity_ladder(100)
    x = make_tensor(np.random.default_rng(0).normal(0, 0.2, (3, 100)))
    values = build_layer(circuit, "Z" * 100, backend=qphn.Simulator(10**14, seed=0))(x)
    torch.testing.assert_close(values[:, 0], x[:, 1::2].cos().prod(dim=1), rtol=0, atol=1e-6)


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer])
def test_refusal_of_a_deep_noisy_circuit_names_the_alternatives(backend):
    pattern = r"20 qubits.*density matrix.*shallower.*readout.*matrix_product_state.*statevector.*Runtime"
    with pytest.raises(ValueError, match=pattern):
        build_layer(make_ansatz(20, "full"), backend=backend(noise=NOISE))


def test_gradient_uses_parameter_shift_if_the_sweep_does_not_fit():
    with mock.patch.object(pauli_engine, "get_memory_limit", return_value=3 * VECTOR_BYTES * 4**3):
        layer = assert_matches_aer(make_ansatz(3, "circular", reps=3), "ZZZ", NOISE, row_count=1)
    assert layer.backend.usage.circuit_count > 2
