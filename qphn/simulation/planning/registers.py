"""What a contraction remembers of the measured bits that it has absorbed.

The boundary tensor has one *slice* for each state of a register. A measurement has two tensors, and the
register says which of them leads from which slice to which. Registers are immutable.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from qphn.execution.deduplication import find_distinct_rows

_FIXED_POINT_BITS = 61


class Transitions(NamedTuple):
    """For each k, the measurement's tensor ``variants[k]`` maps slice ``sources[k]`` to ``targets[k]``."""

    sources: np.ndarray
    variants: np.ndarray
    targets: np.ndarray


class Register(ABC):
    """The slices of a boundary."""

    @property
    @abstractmethod
    def slice_count(self) -> int:
        """The number of slices."""

    @property
    @abstractmethod
    def output_slices(self) -> np.ndarray:
        """The slice that holds each output, once all bits are absorbed."""

    @abstractmethod
    def get_outcome_weights(self, bit: int) -> np.ndarray:
        """Return the weights of reading 0 and 1 (columns) in each tensor (rows) of a measurement.

        With a single row, the measurement does not change the slices.
        """

    @abstractmethod
    def absorb_bit(self, bit: int) -> tuple[Self, Transitions]:
        """Return the register after a measurement that has two tensors, and the transitions to it."""


@dataclass(frozen=True)
class ParityRegister(Register):
    """The outputs are the means of parities. A slice is their common restriction to the absorbed bits.

    Attributes:
        parities: For each parity, the outcome bits that it includes, as a boolean array.
        slices: The slice of each parity.
    """

    parities: np.ndarray
    slices: np.ndarray

    @classmethod
    def from_parities(cls, parities: np.ndarray) -> Self:
        """Return the register before any bit."""
        return cls(parities, np.zeros(len(parities), dtype=int))

    @property
    def slice_count(self) -> int:
        return int(self.slices.max()) + 1

    @property
    def output_slices(self) -> np.ndarray:
        return self.slices

    def get_outcome_weights(self, bit: int) -> np.ndarray:
        is_included = self.parities[:, bit]
        return np.array([[1.0, 1.0], [1.0, -1.0]])[np.array([~is_included.all(), is_included.any()])]

    def absorb_bit(self, bit: int) -> tuple[Self, Transitions]:
        keys, slices = np.unique(2 * self.slices + self.parities[:, bit], return_inverse=True)
        return replace(self, slices=slices), Transitions(keys // 2, keys % 2, np.arange(len(keys)))


@dataclass(frozen=True)
class SumRegister(Register):
    """The outputs are the probabilities of the distinct values that weighted sums of parities take.

    A slice is a partial sum of the complete terms, and a sign for each incomplete one. The mean of Z on n
    qubits then needs n + 1 slices, where its parities would need 2ⁿ. Sums are in fixed point, so equal ones
    are merged whatever their order.

    Attributes:
        pending_bits: For each term, the outcome bits that it includes and that are not absorbed yet.
        weights: The terms' coefficients in fixed point, with shape ``(term_count, output_count)``.
        units: For each output, the value of 1 in fixed point.
        sums: Each slice's partial sums.
        is_odd: For each slice and incomplete term, the parity of the term's absorbed bits.
    """

    pending_bits: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    sums: np.ndarray
    is_odd: np.ndarray

    @classmethod
    def from_terms(cls, parities: np.ndarray, weights: np.ndarray) -> Self:
        """Return the register before any bit. A term without bits is ignored."""
        units = np.ldexp(1.0, np.maximum(np.frexp(np.abs(weights).sum(axis=0))[1], -900) - _FIXED_POINT_BITS)
        sums, is_odd = np.zeros((1, len(units)), dtype=int), np.zeros((1, len(parities)), dtype=bool)
        return cls(parities, np.rint(weights / units).astype(int), units, sums, is_odd)

    @property
    def slice_count(self) -> int:
        return len(self.sums)

    @property
    def output_slices(self) -> np.ndarray:
        return np.arange(self.slice_count)

    @property
    def values(self) -> np.ndarray:
        """The sums of each slice, with shape ``(slice_count, output_count)``."""
        return self.sums * self.units

    def get_outcome_weights(self, bit: int) -> np.ndarray:
        return np.eye(2)

    def absorb_bit(self, bit: int) -> tuple[Self, Transitions]:
        pending_bits, is_included = self.pending_bits.copy(), self.pending_bits[:, bit]
        pending_bits[:, bit] = False
        is_complete = is_included & ~pending_bits.any(axis=1)
        is_odd = np.concatenate([self.is_odd, self.is_odd ^ is_included])
        sums = np.tile(self.sums, (2, 1)) + (1 - 2 * is_odd[:, is_complete]) @ self.weights[is_complete]
        is_odd[:, is_complete] = False
        indices, targets = find_distinct_rows(np.hstack([sums.view(np.uint8), np.packbits(is_odd, axis=1)]))
        variants, sources = np.divmod(np.arange(len(sums)), self.slice_count)
        register = replace(self, pending_bits=pending_bits, sums=sums[indices], is_odd=is_odd[indices])
        return register, Transitions(sources, variants, targets)
