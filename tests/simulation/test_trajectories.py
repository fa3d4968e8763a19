"""Aer's trajectory methods, against its density matrix. Seeded checks allow 5 standard errors."""

import math

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter
from qiskit_aer.noise import NoiseModel, ReadoutError, pauli_error

import qphn
from qphn.execution.angles import AngleTensors
from qphn.execution.estimate import ExecutionConfig
from qphn.simulation.aer import trajectories
from tests.reference import build_circuit, build_layer, make_tensor
from tests.simulation.noise_models import compile_executable, make_noise_model, make_z_observables

parametrize_methods = pytest.mark.parametrize("method", ["statevector", "matrix_product_state"])


@parametrize_methods
def test_execute_has_the_moments_of_the_density_matrix(method, monkeypatch):
    monkeypatch.setattr(trajectories, "_MAX_SHOTS_PER_JOB", 1000)
    circuit = build_circuit(4, ("ry", Parameter("w"), 3)).compose(qphn.reuploading(3, layers=1), range(3))
    circuit.cz(0, 2)
    noise = make_noise_model(channels=True, coherent=True, readout=True)
    observables, shots = ["IIIZ", "ZIZZ", "ZIII", "IXIY"], np.array([2500, 2000, 10])
    executable, angles = compile_executable(circuit, observables, qphn.Aer(1, noise, method=method))
    angles = AngleTensors([angles.groups[0][:3]], angles.parameter_indices)
    mean, covariance, _ = compile_executable(circuit, observables, qphn.Aer(1, noise))[0].compute_moments(
        angles
    )
    torch.testing.assert_close(executable.compute_moments(angles)[:2], (mean, covariance), rtol=0, atol=1e-9)

    angles.groups[0][2, 0] = math.nan
    estimate = executable.execute(angles, ExecutionConfig(shots, np.random.default_rng(0), covariance=True))
    assert estimate.usage == (6, 2 * 4510)
    assert estimate.values[2].isnan().all()
    torch.testing.assert_close(estimate.values[:2], mean[:2], rtol=0, atol=5 / math.sqrt(2000))
    scaled = estimate.covariance[:2] * make_tensor(shots[:2, None, None])
    torch.testing.assert_close(scaled, covariance[:2], rtol=0, atol=5 / math.sqrt(2000))


@parametrize_methods
def test_equal_rows_are_independent_and_a_seed_repeats_them(method):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([("IX", 0.5), ("II", 0.5)]), "cx")
    circuit = build_circuit(2, ("ry", Parameter("x"), 0), ("cx", 0, 1))

    def sample_rows(row_count):
        layer = build_layer(circuit, ["IZ", "ZI"], backend=qphn.Aer(50, noise, seed=1, method=method))
        return layer(torch.zeros(row_count, 1)).detach().numpy()

    values = sample_rows(150)
    assert (values[:, 1] == 1).all()
    assert values[:, 0].var() == pytest.approx(1 / 50, rel=5 * math.sqrt(2 / 150))
    assert abs(np.corrcoef(values[1:, 0], values[:-1, 0])[0, 1]) < 5 / math.sqrt(150)
    assert sample_rows(5).tolist() == values[:5].tolist()


def test_matrix_product_state_samples_each_of_70_entangled_qubits():
    noise = NoiseModel()
    noise.add_readout_error(ReadoutError([[0, 1], [1, 0]]), [69])
    noise.add_quantum_error(pauli_error([("XI", 0.25), ("II", 0.75)]), "cx", [0, 1])
    circuit = build_circuit(70, ("ry", Parameter("x"), 0), ("cx", range(69), range(1, 70)))
    observables = make_z_observables(70, *([qubit] for qubit in range(70)))
    with pytest.raises(ValueError, match=r"70 bits.*matrix_product_state"):
        build_layer(circuit, observables, backend=qphn.Simulator(200, noise))
    backend = qphn.Aer(200, noise, seed=0, method="matrix_product_state")
    values = build_layer(circuit, observables, backend=backend)(make_tensor([math.pi])).detach()
    assert values[0] == -1
    assert values[1:].tolist() == [values[1].item()] * 68 + [-values[1].item()]
    assert values[1].item() == pytest.approx(-0.5, abs=5 * math.sqrt(0.75 / 200))


def test_matrix_product_state_gives_exact_values_and_gradients_without_noise():
    circuit = build_circuit(40, ("ry", Parameter("w"), 0), ("cx", range(39), range(1, 40)))
    layer = build_layer(circuit, "X" * 40, [0.3], qphn.Aer(method="matrix_product_state"))
    (value := layer()).backward()
    assert (value.item(), layer.weight.grad.item()) == pytest.approx((math.sin(0.3), math.cos(0.3)), abs=1e-9)


def test_trajectories_support_mitigated_gradients():
    circuit = build_circuit(2, ("ry", Parameter("w"), 0), ("cx", 0, 1))
    exact = build_layer(circuit, "ZI", [1.0], qphn.Aer(noise="fake_manila", resilience=2))
    sampled = qphn.with_backend(exact, qphn.Aer(3000, "fake_manila", 0, resilience=2, method="statevector"))
    gradients = [torch.autograd.grad(layer(), exact.weight)[0] for layer in (sampled, exact)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0.1)


def test_method_is_validated_and_shown_unless_it_is_the_default():
    backend = qphn.Aer(10, method="statevector")
    assert repr(backend) == "Aer(shots=10, method=statevector)"
    assert backend.get_settings() == qphn.Aer(10).get_settings() | {"method": "statevector"}
    assert repr(qphn.Aer(10)) == "Aer(shots=10)"
    with pytest.raises(ValueError, match=r"method.*matrix_product_state.*mps"):
        qphn.Aer(method="mps")
