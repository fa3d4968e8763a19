"""What a layer measures: Pauli sums, outcome probabilities, or sums of projectors."""

import functools
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList, SparseObservable, SparsePauliOp
from scipy.sparse import coo_array, csr_array

from qphn._utils.validation import check_integer
from qphn.circuits.observables import ObservableLike, PauliSums, PauliTerm, convert_observables

MAX_OUTCOME_QUBITS = 24
MAX_PAULI_COEFFICIENTS = 1 << 22
# A term with more projectors than this is evaluated on outcome probabilities, not as 2ᵏ Pauli strings.
_MAX_EXPANDED_PROJECTORS = 6
# For each letter of a `SparseObservable`, its measurement basis and its value on the outcomes 0 and 1.
_LETTERS = {
    **{axis: (axis, (1, -1)) for axis in "XYZ"},
    **{letter: (axis, (1, 0)) for letter, axis in zip("+r0", "XYZ", strict=True)},
    **{letter: (axis, (0, 1)) for letter, axis in zip("-l1", "XYZ", strict=True)},
}

type MeasurementLike = ObservableLike | Sequence[ObservableLike] | PauliList | Probabilities | None


@dataclass(frozen=True, eq=False)
class Probabilities:
    """Outcome probabilities, as a ``QuantumLayer``'s outputs in place of observables.

    Args:
        qubits: The measured qubits, at most 24. The first is an outcome's lowest bit, as in Qiskit. The
            default is all of the circuit's.
        interpret: A function from an outcome, as an integer, to the index of the output that its probability
            is added to; or the table of its results. It is called once for each outcome, when the layer is
            built.
        output_count: The number of outputs, or their shape if ``interpret`` returns tuples. The default is
            the number of outcomes, or one more than the largest result of ``interpret``.
    """

    qubits: Sequence[int] | None = None
    interpret: Callable[[int], int | tuple[int, ...]] | Sequence[int] | np.ndarray | None = None
    output_count: int | tuple[int, ...] | None = None


class OutcomeGroup(NamedTuple):
    """Outputs that are linear in the outcome probabilities of one basis.

    Attributes:
        basis: The axis of each measured qubit. The first is an outcome's lowest bit.
        weights: A matrix of shape ``(outcome_count, output_count)``, or ``None`` for the identity.
    """

    basis: dict[int, str]
    weights: csr_array | None


class Measurement(ABC):
    """A layer's outputs, as functions of the final state.

    Attributes:
        num_qubits: The circuit's number of qubits.
        output_shape: The shape of one row's outputs. Executables return them flattened.
        outcome_groups: The outputs as sums over these groups; empty if they are evaluated as Pauli sums.
    """

    num_qubits: int
    output_shape: tuple[int, ...]
    outcome_groups: Sequence[OutcomeGroup] = ()

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return plain data and arrays, from which ``restore_measurement`` rebuilds the measurement."""

    @property
    def output_count(self) -> int:
        """The number of outputs in a row."""
        return math.prod(self.output_shape)

    @functools.cached_property
    def sums(self) -> PauliSums:
        """The outputs as Pauli sums, which for m measured qubits have up to 2ᵐ terms."""
        term_rows: dict[PauliTerm, np.ndarray] = {}
        for basis, weights in self.outcome_groups:
            if self.output_count << len(basis) > MAX_PAULI_COEFFICIENTS:
                raise ValueError(
                    f"{self.output_count:,} outputs on {len(basis)} measured qubits need Pauli observables "
                    f"here, with over {MAX_PAULI_COEFFICIENTS:,} coefficients: measure fewer qubits, merge "
                    "outcomes with interpret, or use a simulator without resilience"
                )
            matrix = np.eye(1 << len(basis)) if weights is None else weights.toarray()
            for bit in range(len(basis)):  # the Walsh-Hadamard transform
                zero, one = matrix.reshape(-1, 2, self.output_count << bit).swapaxes(0, 1)
                matrix = np.stack([zero + one, zero - one], axis=1).reshape(matrix.shape) / 2
            for mask in np.flatnonzero(matrix.any(axis=1)).tolist():
                term = tuple(sorted(pauli for bit, pauli in enumerate(basis.items()) if mask >> bit & 1))
                term_rows[term] = term_rows.get(term, 0) + matrix[mask]
        return PauliSums.from_matrix(
            list(term_rows), np.reshape(list(term_rows.values()), (-1, self.output_count))
        )

    @functools.cached_property
    def observables(self) -> list[SparsePauliOp]:
        """One Hermitian operator for each output, as ``Backend.compile`` takes them."""
        terms = [
            ("".join(axis for _, axis in term), [qubit for qubit, _ in term], 1) for term in self.sums.terms
        ]
        paulis = SparsePauliOp.from_sparse_list(terms, self.num_qubits).paulis
        return [
            SparsePauliOp(paulis[column != 0], column[column != 0])
            if column.any()
            else SparsePauliOp("I" * self.num_qubits, 0)
            for column in self.sums.matrix(range(len(terms))).T
        ]

    @functools.cached_property
    def fingerprint(self) -> bytes:
        """A digest of the outputs' definitions."""
        digest = hashlib.sha256(str(self.output_shape).encode())
        for basis, weights in self.outcome_groups:
            digest.update(str(basis).encode())
            if weights is not None:
                for array in (*weights.nonzero(), weights.data):
                    digest.update(array.astype("<f4" if array.dtype.kind == "f" else "<i8").tobytes())
        return digest.digest()

    def has_few_terms(self, max_term_count: int) -> bool:
        """Return whether ``sums`` has at most ``max_term_count`` terms, without expanding a large one."""
        return all(
            min(self.output_count, 1 << len(basis)) <= max_term_count
            and self.output_count << len(basis) <= MAX_PAULI_COEFFICIENTS
            and (
                weights is None or max_term_count * weights.nnz >= 1 << len(basis)
            )  # sparse needs many terms
            for basis, weights in self.outcome_groups
        ) and (len(self.sums.terms) <= max_term_count)


class PauliMeasurement(Measurement):
    """The expectation values of Pauli sums."""

    def __init__(self, observables: list[SparsePauliOp]) -> None:
        self.observables, self.output_shape = observables, (len(observables),)
        self.num_qubits = observables[0].num_qubits

    @functools.cached_property
    def sums(self) -> PauliSums:
        return PauliSums.from_observables(self.observables)

    @functools.cached_property
    def fingerprint(self) -> bytes:
        terms = sorted(
            f"{term} {output} {coefficient:.9e}"
            for term, weights in zip(self.sums.terms, self.sums.weights, strict=True)
            for output, coefficient in weights.items()
        )
        return hashlib.sha256(f"{self.output_count} {terms}".encode()).digest()

    def to_dict(self) -> dict[str, Any]:
        return {
            "observables": [[(label, value.real) for label, value in o.to_list()] for o in self.observables]
        }


class ProbabilityMeasurement(Measurement):
    """Outcome probabilities, or their sums by a table.

    Attributes:
        qubits: The measured qubits.
        table: Each outcome's index in the flattened outputs, or ``None`` if the outputs are the outcomes.
    """

    def __init__(self, probabilities: Probabilities, num_qubits: int, default_qubits: Sequence[int]) -> None:
        qubits = default_qubits if probabilities.qubits is None else probabilities.qubits
        self.num_qubits = num_qubits
        self.qubits = [check_integer("a qubit", q, 0, num_qubits - 1) for q in qubits]
        if not 1 <= len(self.qubits) == len(set(self.qubits)) <= MAX_OUTCOME_QUBITS:
            raise ValueError(f"qubits must be 1 to {MAX_OUTCOME_QUBITS} different qubits, got {self.qubits}")
        outcomes = np.arange(1 << len(self.qubits))
        table, self.output_shape = _tabulate_outputs(probabilities, outcomes)
        is_identity = self.output_count == len(outcomes) and np.array_equal(table, outcomes)
        self.table, shape = None if is_identity else table, (len(outcomes), self.output_count)
        weights = None if is_identity else csr_array((np.ones(len(outcomes)), (outcomes, table)), shape=shape)
        self.outcome_groups = [OutcomeGroup(dict.fromkeys(self.qubits, "Z"), weights)]

    def get_output_index(self, outcome: int) -> int | tuple[int, ...]:
        """Return what ``interpret`` returned for ``outcome``."""
        index = outcome if self.table is None else int(self.table[outcome])
        return (
            index
            if len(self.output_shape) == 1
            else tuple(map(int, np.unravel_index(index, self.output_shape)))
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "probabilities": {"qubits": self.qubits, "table": self.table, "shape": list(self.output_shape)}
        }


class ProjectorMeasurement(Measurement):
    """The expectation values of ``SparseObservable`` sums, whose terms may hold many projectors."""

    def __init__(self, observables: Sequence[SparseObservable]) -> None:
        self.num_qubits, self.output_shape = observables[0].num_qubits, (len(observables),)
        self._terms = [observable.to_sparse_list() for observable in observables]
        bases: list[dict[int, str]] = []
        members: list[list[tuple[int, dict[int, str], float]]] = []
        for output, terms in enumerate(self._terms):
            for letters, qubits, coefficient in terms:
                if (
                    len(qubits) > MAX_OUTCOME_QUBITS
                    or coefficient.imag
                    or not math.isfinite(coefficient.real)
                ):
                    raise ValueError(
                        f"with projectors, each term needs a finite real coefficient and at most "
                        f"{MAX_OUTCOME_QUBITS} qubits; got {coefficient} on {len(qubits)} qubits"
                    )
                axes = {
                    qubit: _LETTERS[letter][0] for qubit, letter in zip(qubits, letters, strict=True)
                } or {0: "Z"}
                index = next(
                    (k for k, basis in enumerate(bases) if _can_share_basis(basis, axes)), len(bases)
                )
                if index == len(bases):
                    bases.append({})
                    members.append([])
                bases[index] |= axes
                members[index].append((output, dict(zip(qubits, letters, strict=True)), coefficient.real))
        self.outcome_groups = list(map(self._build_group, bases, members, strict=True))

    def _build_group(
        self, basis: dict[int, str], terms: list[tuple[int, dict[int, str], float]]
    ) -> OutcomeGroup:
        entries = []
        for output, letters, coefficient in terms:
            outcomes, values = np.zeros(1, dtype=np.int64), np.full(1, coefficient)
            for bit, qubit in enumerate(basis):
                factors = np.array(_LETTERS[letters[qubit]][1] if qubit in letters else (1, 1))
                outcomes = np.add.outer(np.flatnonzero(factors) << bit, outcomes).ravel()
                values = np.outer(factors[factors != 0], values).ravel()
            entries.append((values, outcomes, np.full_like(outcomes, output)))
        values, outcomes, outputs = map(np.concatenate, zip(*entries, strict=True))
        weights = coo_array((values, (outcomes, outputs)), shape=(1 << len(basis), self.output_count))
        return OutcomeGroup(basis, weights.tocsr())

    def to_dict(self) -> dict[str, Any]:
        terms = [[(letters, qubits, value.real) for letters, qubits, value in terms] for terms in self._terms]
        return {"projectors": {"num_qubits": self.num_qubits, "terms": terms}}


def create_measurement(observables: MeasurementLike, circuit: QuantumCircuit) -> Measurement:
    """Return the measurement that a layer's argument ``observables`` describes."""
    num_qubits = circuit.num_qubits
    qubits = circuit.layout.final_index_layout() if circuit.layout else range(num_qubits)
    if isinstance(observables, Probabilities):
        return ProbabilityMeasurement(observables, num_qubits, qubits)
    if observables is None:
        observables = SparsePauliOp.from_sparse_list([("Z" * len(qubits), qubits, 1)], num_qubits)
    items = list(observables) if isinstance(observables, list | tuple) else [observables]
    if not any(_has_wide_projector(item, num_qubits) for item in items):
        return PauliMeasurement(convert_observables(observables, num_qubits))
    return ProjectorMeasurement(
        [
            item
            if isinstance(item, SparseObservable) and item.num_qubits == num_qubits
            else SparseObservable(convert_observables(item, num_qubits)[0])
            for item in items
        ]
    )


def restore_measurement(description: Mapping[str, Any]) -> MeasurementLike:
    """Return the argument ``observables`` that reproduces the measurement whose ``to_dict`` this is."""
    if "projectors" in description:
        stored = description["projectors"]
        return [SparseObservable.from_sparse_list(terms, stored["num_qubits"]) for terms in stored["terms"]]
    if "probabilities" in description:
        stored = description["probabilities"]
        return Probabilities(stored["qubits"], stored["table"], tuple(stored["shape"]))
    return [SparsePauliOp.from_list(terms) for terms in description["observables"]]


def _tabulate_outputs(
    probabilities: Probabilities, outcomes: np.ndarray
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return each outcome's index in the flattened outputs, and the outputs' shape."""
    interpret, count = probabilities.interpret, probabilities.output_count
    if callable(interpret):
        table = np.array([interpret(outcome) for outcome in outcomes.tolist()])
    else:
        table = outcomes if interpret is None else np.array(interpret)
    if table.dtype.kind not in "iub" or table.ndim not in (1, 2) or len(table) != len(outcomes):
        raise ValueError(
            f"interpret must give an integer or a tuple of integers for each of {len(outcomes)} outcomes, "
            f"got {table.dtype} values of shape {table.shape}"
        )
    indices = table.astype(np.int64).reshape(len(outcomes), -1)
    sizes = indices.max(axis=0) + 1 if count is None else np.atleast_1d(count)
    shape = tuple(check_integer("output_count", size, 1, 1 << MAX_OUTCOME_QUBITS) for size in sizes.tolist())
    index_shape = (math.prod(shape),) if table.ndim == 1 else shape
    if (
        indices.shape[1] != len(index_shape)
        or (outside := ((indices < 0) | (indices >= index_shape)).any(axis=1)).any()
    ):
        outcome = 0 if indices.shape[1] != len(index_shape) else int(outside.argmax())
        raise ValueError(
            f"outcome {outcome} has the index {table[outcome].tolist()}, outside output_count={count}"
        )
    return np.asarray(np.ravel_multi_index(tuple(indices.T), index_shape)), shape


def _has_wide_projector(observable: object, num_qubits: int) -> bool:
    return (
        isinstance(observable, SparseObservable)
        and observable.num_qubits == num_qubits
        and any(
            sum(letter not in "XYZ" for letter in letters) > _MAX_EXPANDED_PROJECTORS
            for letters, _, _ in observable.to_sparse_list()
        )
    )


def _can_share_basis(basis: Mapping[int, str], axes: Mapping[int, str]) -> bool:
    """Return whether a term fits a basis, and needs no more qubits than the wider of the two has."""
    return basis.items() <= axes.items() or axes.items() <= basis.items()
