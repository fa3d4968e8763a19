"""From the outcome probabilities of unconnected subcircuits to the few distributions that are sampled."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from qphn.execution.deduplication import find_distinct_rows
from qphn.execution.memory import check_outcome_memory

MAX_DENSE_MATRIX_SIZE = 1 << 12
_BITS_PER_PRODUCT = 4
# NumPy's binomial is faster than its multinomial for each row, but slower for each call.
_MIN_BINOMIAL_ROW_COUNT = 1000


@dataclass(frozen=True)
class OutcomeDistribution:
    """The distribution of one shot's contribution to the outputs, over subcircuits that share terms.

    Outcomes that no term distinguishes are merged as each subcircuit is added, so Z on 100 unconnected qubits
    has 2 outcomes, not 2¹⁰⁰.

    Attributes:
        merge_matrices: For each subcircuit's index, the 0/1 matrix that maps pairs of an earlier outcome and
            one of its own to merged outcomes; ``None`` if it would be the identity.
        values: The contribution of each final outcome, with shape ``(outcome_count, output_count)``.
    """

    merge_matrices: dict[int, np.ndarray | csr_array | None]
    values: np.ndarray

    @property
    def size(self) -> int:
        """The largest number of outcomes that it holds at once."""
        return max([len(self.values), *(m.shape[0] for m in self.merge_matrices.values() if m is not None)])

    def compute_probabilities(self, subcircuit_probabilities: Sequence[np.ndarray]) -> np.ndarray:
        """Return the probabilities of the final outcomes, with shape ``(row_count, outcome_count)``."""
        merged: np.ndarray | None = None
        for index, matrix in self.merge_matrices.items():
            joint = subcircuit_probabilities[index]
            if merged is not None:
                joint = (merged[:, :, None] * joint[:, None]).reshape(len(joint), -1)
            merged = joint if matrix is None else joint @ matrix
        merged = np.maximum(merged, 0)  # type: ignore[arg-type]  # rounding leaves values such as -1e-17
        merged /= merged @ self._ones  # much faster than sum() over short rows
        return merged

    @functools.cached_property
    def _ones(self) -> np.ndarray:
        return np.ones((len(self.values), 1))


def sample_counts(probabilities: np.ndarray, shots: int | np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return, as floats, how often each outcome (column) occurs in the ``shots`` of each row."""
    if probabilities.shape[1] != 2 or len(probabilities) < _MIN_BINOMIAL_ROW_COUNT:
        return rng.multinomial(shots, probabilities).astype(float)
    counts = np.empty(probabilities.shape)
    counts[:, 0] = rng.binomial(shots, probabilities[:, 0])
    counts[:, 1] = shots - counts[:, 0]
    return counts


def convert_to_merge_matrix(merged_indices: np.ndarray) -> np.ndarray | csr_array:
    """Return the 0/1 matrix that maps outcome k to ``merged_indices[k]``. A small one is dense."""
    matrix = csr_array((np.ones(len(merged_indices)), (np.arange(len(merged_indices)), merged_indices)))
    return matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= MAX_DENSE_MATRIX_SIZE else matrix


def compute_signs(masks: np.ndarray) -> np.ndarray:
    """Return each term's value, ±1, at each outcome, with shape ``(outcome_count, term_count)``."""
    outcomes = np.arange(1 << int(masks.max()).bit_length())
    return np.stack([1 - 2 * (np.bitwise_count(outcomes & mask) & 1).view(np.int8) for mask in masks], axis=1)


def build_distributions(masks: Mapping[int, np.ndarray], weights: np.ndarray) -> list[OutcomeDistribution]:
    """Return the independent distributions of a group of commuting terms.

    Args:
        masks: For each subcircuit's index, the bits of its outcome whose parity each term takes.
        weights: The terms' coefficients, with shape ``(term_count, output_count)``.
    """
    if not masks:
        return []
    indices, has_term = np.array(list(masks)), np.array(list(masks.values())) > 0
    count, labels = connected_components(has_term @ has_term.T, directed=False)
    distributions = []
    for label in range(count):
        terms = has_term[labels == label].any(axis=0)
        linked_indices = indices[labels == label].tolist()
        values, merge_matrices = np.ones((1, terms.sum()), dtype=np.int8), {}
        for index in linked_indices:
            bit_count = (len(values) - 1).bit_length() + int(masks[index].max()).bit_length()
            check_outcome_memory(bit_count, copies=int(terms.sum()) + weights.shape[1])
            signs = compute_signs(masks[index][terms])
            values = (values[:, None] * signs).reshape(-1, signs.shape[1])
            values, merge_matrices[index] = _merge_equal_rows(
                values @ weights[terms] if index == linked_indices[-1] else values
            )
        distributions.append(OutcomeDistribution(merge_matrices, values))
    return distributions


def apply_bit_matrices(probabilities: np.ndarray, matrices: Mapping[int, np.ndarray]) -> np.ndarray:
    """Apply ``matrices[k]`` to outcome bit k of ``probabilities``, of shape ``(row_count, 2ᵐ)``."""
    return compile_bit_matrices(matrices)(probabilities)


def compile_bit_matrices(matrices: Mapping[int, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Return ``apply_bit_matrices`` for fixed ``matrices``, as one matrix product for every few bits."""
    bit_count, products = max(matrices, default=-1) + 1, {}
    for start in range(0, bit_count, _BITS_PER_PRODUCT):
        bits = range(start, min(start + _BITS_PER_PRODUCT, bit_count))
        products[start] = functools.reduce(np.kron, [matrices.get(bit, np.eye(2)) for bit in reversed(bits)])
    return functools.partial(_apply_products, products)


def _apply_products(products: Mapping[int, np.ndarray], probabilities: np.ndarray) -> np.ndarray:
    result = probabilities
    for start, matrix in products.items():
        if start:
            result = matrix.T @ result.reshape(-1, len(matrix), 1 << start)
        else:
            result = result.reshape(-1, len(matrix)) @ matrix
    return result.reshape(probabilities.shape)


def _merge_equal_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | csr_array | None]:
    """Return the distinct rows, and the matrix that sums the probabilities of any equal ones."""
    indices, inverse = find_distinct_rows(rows)
    return (rows, None) if len(indices) == len(rows) else (rows[indices], convert_to_merge_matrix(inverse))
