"""A circuit's exact Fourier series."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from torch import nn
lazy import pandas as pd

from qphn.analysis.fourier_grid import FourierGrid
from qphn.circuits.cones import find_light_cones, group_light_cones, merge_cones
from qphn.circuits.gates import is_unbound
from qphn.circuits.observables import PauliSums
from qphn.execution.interface import Executable
from qphn.nn.layer import find_quantum_layers
from qphn.simulation.planning.partition import CircuitPartition
lazy from qphn.simulation.cpu.engine import ExactExpectations

MAX_NODES = 1 << 22


@dataclass(frozen=True)
class Spectrum:
    r"""The series :math:`q_m(x) = \sum_k c_{km} \exp(i \, \omega_k \cdot x)`, without its vanishing terms.

    Attributes:
        frequencies: The angular frequencies ω, of both signs and sorted, with shape ``(term_count,
            input_count)``.
        coefficients: The complex coefficients c, with shape ``(term_count, output_count)``.
    """

    frequencies: np.ndarray
    coefficients: np.ndarray

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Evaluate the series at inputs of shape ``(..., input_count)``."""
        return (np.exp(1j * np.asarray(x) @ self.frequencies.T) @ self.coefficients).real

    def to_frame(self) -> pd.DataFrame:
        """Return the series as terms amplitude · cos(ω·x + phase), with a row for each output and ω ≥ 0."""
        signs = np.array([np.sign(next(iter(row[row != 0]), 0)) for row in self.frequencies])
        phasors = (self.coefficients * (1 + signs[:, None]))[signs >= 0]
        input_count = self.frequencies.shape[1]
        names = ["frequency"] if input_count == 1 else [f"frequency_{i}" for i in range(input_count)]
        table = pd.DataFrame(np.tile(self.frequencies[signs >= 0], (phasors.shape[1], 1)), columns=names)
        table.insert(0, "output", np.repeat(range(phasors.shape[1]), len(phasors)))
        return table.assign(amplitude=np.abs(phasors.T).ravel(), phase=np.angle(phasors.T).ravel())

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20, index=False, float_format="{:.4g}".format)


def spectrum(model: nn.Module) -> Spectrum:
    """Return the Fourier series of a noiseless circuit at its current weights, whatever its backend.

    Args:
        model: A ``QuantumLayer``, or a model with exactly one. The series is in the layer's own inputs.

    Raises:
        ValueError: If an angle is not affine in the inputs, or there are over 2²² frequencies.
    """
    layers = find_quantum_layers(model)
    if len(layers) != 1:
        raise ValueError(f"spectrum needs one QuantumLayer, but the model has {len(layers)}")
    qnn = layers[0].neural_network
    sums, gates = qnn.measurement.sums, qnn.lowered_circuit.gates
    frequencies, coefficients = [np.empty((0, qnn.num_inputs))], [np.empty((0, sums.num_outputs), complex)]
    cones = [merge_cones(components) for components in find_light_cones(gates, sums.terms)]
    for cone, members in group_light_cones(cones, allow_single_group=False):
        params = (value for gate in cone.extract_gates(gates)[0] for value in gate.operation.params)
        angle_mask = np.isin(
            range(len(qnn.angle_map.parameter_indices)), [p.index for p in params if is_unbound(p)]
        )
        grid = FourierGrid(qnn.angle_map, layers[0].weight, angle_mask)
        cone_sums = PauliSums.from_matrix([sums.terms[k] for k in members], sums.matrix(members))
        orders, values = _transform_grid(
            ExactExpectations(CircuitPartition(gates, cone_sums)), grid, len(angle_mask)
        )
        frequencies.append(orders @ grid.base_frequencies)
        coefficients.append(values)
    return _merge_terms(np.concatenate(frequencies), np.concatenate(coefficients))


def _transform_grid(
    executable: Executable, grid: FourierGrid, angle_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run every node; return each Fourier term's multiples of the base frequencies, and its coefficients."""
    if grid.node_count * executable.num_outputs > MAX_NODES:
        raise ValueError(
            f"this circuit has up to {grid.node_count} frequencies for each of {executable.num_outputs} "
            f"outputs, and the limit is {MAX_NODES} in all: use fewer features or layers"
        )
    nodes = grid.get_node_indices()
    batches = np.array_split(nodes, 1 + grid.node_count * angle_count // MAX_NODES)
    values = np.concatenate([executable.run(grid.compute_angles(batch)) for batch in batches])
    series = np.fft.fftn(values.reshape(*grid.shape, -1), axes=range(len(grid.shape)), norm="forward")
    sizes = np.array(grid.shape, dtype=np.int32)
    return (nodes + sizes // 2) % sizes - sizes // 2, series.reshape(grid.node_count, -1)


def _merge_terms(frequencies: np.ndarray, coefficients: np.ndarray) -> Spectrum:
    """Sum the terms whose frequencies differ only by rounding, and drop the negligible ones."""
    scale = np.abs(frequencies).max(axis=0, initial=1e-300)
    threshold = 1e-14 * np.abs(coefficients).max(axis=0, initial=0)
    is_significant = (np.abs(coefficients) > threshold).any(axis=1)
    frequencies, coefficients = frequencies[is_significant], coefficients[is_significant]
    keys = np.round(frequencies / scale, 13) + 0.0
    _, first_indices, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    sums = np.zeros((len(first_indices), coefficients.shape[1]), complex)
    np.add.at(sums, inverse, coefficients)
    is_nonzero = (np.abs(sums) > threshold).any(axis=1)
    return Spectrum(
        np.where(keys[first_indices] == 0, 0.0, frequencies[first_indices])[is_nonzero], sums[is_nonzero]
    )
