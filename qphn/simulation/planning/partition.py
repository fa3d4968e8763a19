"""Splitting expectation values into small simulations, and combining their results."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qphn.circuits.cones import LightCone, find_light_cones, group_light_cones
from qphn.circuits.gates import BasisGate, Gate, decompose_gate
from qphn.circuits.observables import PauliSums, PauliTerm
from qphn.circuits.structure import find_effective_gate_angles


class ObservableTerm(NamedTuple):
    """A Pauli string, whose value times ``coefficient`` is added to a column of the results."""

    term: PauliTerm
    column: int
    coefficient: float


@dataclass(frozen=True)
class Subcircuit:
    """The gates of one simulation, and the terms that are evaluated on its final state."""

    gates: list[Gate]
    num_qubits: int
    terms: list[ObservableTerm]

    @functools.cached_property
    def basis_gates(self) -> list[BasisGate]:
        """The gates, as rotations and CX."""
        return [basis_gate for gate in self.gates for basis_gate in decompose_gate(gate)]


@dataclass(frozen=True)
class MeasuredSubcircuit:
    """Connected qubits, some of which are measured. ``measured[0]`` gives an outcome's lowest bit."""

    gates: list[Gate]
    num_qubits: int
    measured: list[int]

    @property
    def noisy(self) -> bool:
        """Whether it holds a channel, and so needs a density matrix."""
        return any(gate.operation.name == "superop" for gate in self.gates)

    def find_effective_angles(self, angle_count: int) -> np.ndarray:
        """Return a boolean mask of the lowered circuit's angles that can change the outcomes."""
        return find_effective_gate_angles(
            self.gates, [tuple((qubit, "Z") for qubit in self.measured)], angle_count
        )


class CircuitPartition:
    """The simulations that some observables need: only their light cones, with unconnected qubits apart.

    Together the subcircuits fill a matrix with a row for each input row. Its first columns are the outputs,
    without the terms that span several unconnected components. Each further column is one factor of such a
    term.

    Attributes:
        subcircuits: The simulations.
        num_outputs: The number of observables.
        num_columns: The number of columns of that matrix.
        factor_slices: For each term that is a product, the columns of its factors.
        product_weights: Those terms' coefficients, with shape ``(product_count, output_count)``.
    """

    def __init__(self, gates: Sequence[Gate], sums: PauliSums) -> None:
        self.num_outputs = self.num_columns = sums.num_outputs
        cones: list[LightCone] = []
        cone_terms: list[tuple[PauliTerm, dict[int, float]]] = []
        factor_columns: dict[int, range] = {}
        for k, (term, components) in enumerate(
            zip(sums.terms, find_light_cones(gates, sums.terms), strict=True)
        ):
            cones += components
            if len(components) == 1:
                cone_terms.append((term, sums.weights[k]))
                continue
            factor_columns[k] = range(self.num_columns, self.num_columns + len(components))
            self.num_columns += len(components)
            for column, cone in zip(factor_columns[k], components, strict=True):
                cone_terms.append((tuple(pauli for pauli in term if pauli[0] in cone.qubits), {column: 1.0}))
        self.factor_slices = [slice(columns.start, columns.stop) for columns in factor_columns.values()]
        self.product_weights = sums.matrix(list(factor_columns))
        self.subcircuits = []
        for cone, members in group_light_cones(cones):
            subcircuit_gates, new_indices = cone.extract_gates(gates)
            terms = [
                ObservableTerm(tuple((new_indices[qubit], axis) for qubit, axis in term), column, coefficient)
                for term, columns in (cone_terms[k] for k in members)
                for column, coefficient in columns.items()
            ]
            self.subcircuits.append(Subcircuit(subcircuit_gates, len(new_indices), terms))

    def outputs(self, columns: np.ndarray) -> np.ndarray:
        """Return the expectation values, given the matrix ``columns`` that the subcircuits filled."""
        if not self.factor_slices:
            return columns
        products = np.stack([columns[:, factors].prod(axis=1) for factors in self.factor_slices], axis=1)
        return columns[:, : self.num_outputs] + products @ self.product_weights

    def pullback(self, columns: np.ndarray, grad_outputs: np.ndarray) -> np.ndarray:
        """Return the gradient of ``(grad_outputs * outputs(columns)).sum()`` by ``columns``."""
        gradient = np.empty_like(columns)
        gradient[:, : self.num_outputs] = grad_outputs
        for factors, weights in zip(self.factor_slices, self.product_weights, strict=True):
            factor_gradient, values = gradient[:, factors], columns[:, factors]
            factor_gradient[:] = (grad_outputs @ weights)[:, None]
            factor_gradient[:, 1:] *= np.cumprod(values[:, :-1], axis=1)
            factor_gradient[:, :-1] *= np.cumprod(values[:, :0:-1], axis=1)[:, ::-1]
        return gradient
