import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import SparsePauliOp

import qphn
from qphn.analysis.fourier_grid import FourierGrid
from tests.reference import build_circuit, build_layer, compute_statevector_values

x, w = Parameter("x"), Parameter("w")


def test_spectrum_matches_closed_form():
    layer = build_layer(build_circuit(1, ("ry", w * x + 0.4, 0)), SparsePauliOp(["Z", "I"], [3, 1]), [2.5])
    series = qphn.spectrum(qphn.with_backend(layer, qphn.Aer(shots=1)))
    assert series.frequencies.tolist() == [[-2.5], [0], [2.5]]
    np.testing.assert_allclose(series.coefficients[:, 0], [1.5 * np.exp(-0.4j), 1, 1.5 * np.exp(0.4j)])
    np.testing.assert_allclose(series.to_frame(), [[0, 0, 1, 0], [0, 2.5, 3, 0.4]], atol=1e-14)


@pytest.mark.parametrize("scaling", ["fixed", "exponential", "trainable"])
def test_spectrum_matches_statevector_far_from_the_origin(scaling):
    circuit = qphn.reuploading(2, 2, 2, scaling=scaling)
    xs = np.random.default_rng(0).uniform(-50, 50, (5, 2))
    a, b = circuit.parameters[-2:]
    circuit.crx(a - np.sqrt(2) * b, 0, 1)
    layer = build_layer(circuit, ["IZ", "XY"])
    series = qphn.spectrum(layer)
    np.testing.assert_allclose(series(xs), compute_statevector_values(layer, xs), atol=1e-10)
    assert len(np.unique(series.frequencies.round(9), axis=0)) == len(series.frequencies)


def test_spectrum_has_one_frequency_for_each_unconnected_qubit():
    scales = np.sqrt(np.arange(2, 42))
    circuit = build_circuit(40, *[("ry", scale * x, q) for q, scale in enumerate(scales)])
    observable = SparsePauliOp.from_sparse_list([("Z", [q], q + 1) for q in range(40)], 40)
    table = qphn.spectrum(build_layer(circuit, observable)).to_frame()
    np.testing.assert_allclose(table[["frequency", "amplitude"]], np.c_[scales, range(1, 41)])


def test_spectrum_without_inputs_is_constant():
    series = qphn.spectrum(build_layer(build_circuit(1, ("ry", w, 0)), weights=[1]))
    np.testing.assert_allclose(series.coefficients, [[np.cos(1)]])


@pytest.mark.parametrize("angle", [x.arccos(), x * x, 1 / x, x * Parameter("y"), w * x.sin()])
def test_spectrum_rejects_non_affine_angles(angle):
    layer = build_layer(
        build_circuit(1, ("ry", angle, 0)), input_params=[p for p in angle.parameters if p != w]
    )
    with pytest.raises(ValueError, match="not affine"):
        qphn.spectrum(layer)


def test_spectrum_rejects_too_many_frequencies():
    circuit = build_circuit(1, *[(("rx", "ry")[k % 2], p, 0) for k, p in enumerate(ParameterVector("x", 50))])
    with pytest.raises(ValueError, match="limit"):
        qphn.spectrum(build_layer(circuit))


def test_fourier_grid_interpolates_the_circuit_exactly():
    layer = build_layer(qphn.reuploading(2, 2, 2), "IZ")
    inputs = np.random.default_rng(0).uniform(-9, 9, (6, 2))
    grid = FourierGrid(layer.neural_network.angle_map, layer.weight)
    node_values = layer.neural_network.executable.run(grid.compute_angles())
    assert grid.shape == [5, 5]
    interpolated = grid.compute_interpolation_weights(inputs) @ node_values
    np.testing.assert_allclose(interpolated, compute_statevector_values(layer, inputs), atol=1e-12)
