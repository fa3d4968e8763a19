"""Observables as real sums of Pauli strings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Pauli, PauliList, SparseObservable, SparsePauliOp

# A Pauli string without its identities: pairs of a qubit and "X", "Y" or "Z", ordered by qubit.
type PauliTerm = tuple[tuple[int, str], ...]
type ObservableLike = str | Pauli | SparsePauliOp | SparseObservable | Mapping[str, float]


@dataclass(frozen=True)
class PauliSums:
    """Several observables over one list of distinct Pauli strings.

    Attributes:
        terms: The strings. The empty one is the identity.
        weights: For each string, its coefficient in each output that contains it.
        num_outputs: The number of observables.
    """

    terms: tuple[PauliTerm, ...]
    weights: tuple[dict[int, float], ...]
    num_outputs: int

    @classmethod
    def from_observables(cls, observables: Sequence[SparsePauliOp]) -> Self:
        """Collect the terms of Hermitian operators."""
        term_weights: dict[PauliTerm, dict[int, float]] = {}
        for output, observable in enumerate(observables):
            for letters, qubits, coefficient in observable.to_sparse_list():
                if coefficient:
                    weights = term_weights.setdefault(tuple(sorted(zip(qubits, letters, strict=True))), {})
                    weights[output] = weights.get(output, 0.0) + coefficient.real
        return cls(tuple(term_weights), tuple(term_weights.values()), len(observables))

    @classmethod
    def from_matrix(cls, terms: Sequence[PauliTerm], coefficients: np.ndarray) -> Self:
        """Build the sums from coefficients of shape ``(term_count, output_count)``."""
        weights = tuple({int(k): float(row[k]) for k in np.flatnonzero(row)} for row in coefficients)
        return cls(tuple(terms), weights, coefficients.shape[1])

    @property
    def measured_indices(self) -> list[int]:
        """The indices of the terms other than the identity."""
        return [index for index, term in enumerate(self.terms) if term]

    @property
    def constant(self) -> np.ndarray:
        """The identity's coefficient in each output."""
        return self.matrix([index for index, term in enumerate(self.terms) if not term]).sum(axis=0)

    def matrix(self, term_indices: Sequence[int]) -> np.ndarray:
        """Return the coefficients of the given terms, with shape ``(term_count, output_count)``."""
        matrix = np.zeros((len(term_indices), self.num_outputs))
        for row, index in zip(matrix, term_indices, strict=True):
            row[list(self.weights[index])] = list(self.weights[index].values())
        return matrix

    def group_commuting_terms(self) -> list[list[int]]:
        """Return the indices of groups of terms that commute qubit by qubit, and so can share shots.

        Longer terms come first, and each joins the first group that it fits. Memory is linear in the terms.
        """
        groups: list[list[int]] = []
        # Bit g of `axis_groups[qubit][axis]` is set if group g measures that qubit along that axis.
        axis_groups = {qubit: dict.fromkeys("XYZ", 0) for term in self.terms for qubit, _ in term}
        for index in sorted(self.measured_indices, key=lambda index: -len(self.terms[index])):
            conflicts = 0
            for qubit, axis in self.terms[index]:
                for other_axis in "XYZ".replace(axis, ""):
                    conflicts |= axis_groups[qubit][other_axis]
            group_index = (~conflicts & (conflicts + 1)).bit_length() - 1
            if group_index == len(groups):
                groups.append([])
            groups[group_index].append(index)
            for qubit, axis in self.terms[index]:
                axis_groups[qubit][axis] |= 1 << group_index
        return [sorted(group) for group in groups]


def convert_observables(
    observables: ObservableLike | Sequence[ObservableLike] | PauliList, num_qubits: int
) -> list[SparsePauliOp]:
    """Return one Hermitian operator for each output, from one observable or a list of them."""
    is_list = isinstance(observables, Sequence | PauliList) and not isinstance(observables, str)
    operators = [
        _convert_observable(item, num_qubits) for item in (observables if is_list else [observables])
    ]
    if not operators:
        raise ValueError("observables is empty: give at least one")
    return operators


def _convert_observable(observable: object, num_qubits: int) -> SparsePauliOp:
    try:
        if isinstance(observable, SparseObservable):
            operator = SparsePauliOp.from_sparse_observable(observable)
        elif isinstance(observable, Mapping):
            operator = SparsePauliOp.from_list(observable.items())
        else:
            operator = SparsePauliOp(observable)
        coefficients = operator.coeffs.astype(complex)
    except (QiskitError, TypeError) as error:
        raise ValueError(
            f"the observable {observable!r} is not a Pauli string such as 'IZ', or a fixed sum of them"
        ) from error
    if operator.num_qubits != num_qubits:
        raise ValueError(
            f"the observable {operator.paulis[0]} acts on {operator.num_qubits} qubits, "
            f"but the circuit has {num_qubits}"
        )
    operator = SparsePauliOp(operator.paulis, coefficients).simplify(atol=0, rtol=0)
    if (
        not np.isfinite(coefficients).all()
        or np.abs(operator.coeffs.imag).max() > 1e-12 * np.abs(coefficients).max()
    ):
        raise ValueError(
            f"an observable must be Hermitian, with finite real coefficients; got {operator.coeffs}"
        )
    return SparsePauliOp(operator.paulis, operator.coeffs.real)
