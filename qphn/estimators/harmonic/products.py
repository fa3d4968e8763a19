r"""Products of two sinusoids, such as a daily profile that changes with the weekday or the season.

A product contains the sidebands :math:`f_a \pm f_b`. With the phasors :math:`P` of two qubits, each is

.. math:: \mathrm{Re}\, c \, P_a P_b \quad \text{or} \quad \mathrm{Re}\, c \, P_a \bar P_b

so it needs a two-qubit observable, and no further qubit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Self

import numpy as np
from numpy import ndarray

from qphn.estimators.harmonic.sinusoids import (
    HarmonicSeries,
    compute_phasors,
    count_cycles,
    is_distinct,
    list_frequencies,
)

# Sampling with shots enumerates the joint outcomes of the qubits that products link, so the three
# constants below limit those qubits to 14.
MAX_FACTOR_SERIES = 3
MAX_CARRIER_MULTIPLE = 8
MAX_MODULATOR_MULTIPLE = 3
MAX_SIDEBANDS = 96
MIN_ROW_COUNT = 200
MIN_ROWS_PER_SIDEBAND = 20
FOLD_COUNT = 5
MIN_RELATIVE_GAIN = 0.01  # of the cross-validated loss
RIDGE_PENALTY = 1e-3  # per row, where a column's mean square is ½


@dataclass(frozen=True)
class Sidebands:
    """Product terms.

    Attributes:
        pairs: The indices of each term's two sinusoids, with shape ``(term_count, 2)``.
        signs: 1 for the sum of their frequencies, and −1 for the difference.
        frequencies: That sum or difference.
        amplitudes: The complex coefficients.
    """

    pairs: ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    signs: ndarray = field(default_factory=lambda: np.zeros(0, int))
    frequencies: ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    amplitudes: ndarray = field(default_factory=lambda: np.zeros(0, complex))

    def __len__(self) -> int:
        return len(self.signs)

    def __getitem__(self, indices: ndarray) -> Self:
        return type(self)(
            self.pairs[indices], self.signs[indices], self.frequencies[indices], self.amplitudes[indices]
        )

    def multiply_phasors(self, phasors: ndarray) -> ndarray:
        """Return each term's phasor from those of the sinusoids, with shape ``(row_count, term_count)``."""
        products = phasors.take(self.pairs[:, 1], axis=1)
        products.imag *= self.signs
        products *= phasors.take(self.pairs[:, 0], axis=1)
        return products


def select_factor_series(series: Sequence[HarmonicSeries]) -> list[int]:
    """Return the indices of the series that may interact, fastest first. Fixed series take precedence."""
    fixed = [index for index, each in enumerate(series) if each.is_fixed]
    indices = (fixed if len(fixed) > 1 else list(range(len(series))))[:MAX_FACTOR_SERIES]
    return sorted(indices, key=lambda index: -count_cycles(series[index].fundamental))


def find_sidebands(series: Sequence[HarmonicSeries], column_count: int) -> Sidebands:
    """Return the candidate terms, with zero amplitudes. Indices refer to ``list_frequencies(series)``."""
    frequencies = list_frequencies(series, column_count)
    offsets = np.cumsum([0, *(len(each.multiples) for each in series)])
    factors = [
        [
            offsets[index] + position
            for position, multiple in enumerate(series[index].multiples)
            if multiple <= (MAX_MODULATOR_MULTIPLE if rank else MAX_CARRIER_MULTIPLE)
        ]
        for rank, index in enumerate(select_factor_series(series))
    ]
    occupied = [np.zeros(column_count), *(frequencies[row] for rows in factors for row in rows)]
    terms = []
    for carriers, modulators in combinations(factors, 2):
        for carrier, modulator, sign in product(carriers, modulators, (1, -1)):
            frequency = frequencies[carrier] + sign * frequencies[modulator]
            if is_distinct(frequency, np.array(occupied)):
                occupied.append(frequency)
                terms.append((carrier, modulator, sign))
    first, second, signs = np.array(terms, dtype=int).reshape(-1, 3).T
    sideband_frequencies = frequencies[first] + signs[:, None] * frequencies[second]
    return Sidebands(
        np.column_stack([first, second]), signs, sideband_frequencies, np.zeros(len(terms), complex)
    )


def fit_sidebands(
    x: ndarray, y: ndarray, frequencies: ndarray, candidates: Sidebands, envelope: ndarray
) -> Sidebands:
    """Select candidates by the variance that they explain, and fit their amplitudes.

    Their number is cross-validated over contiguous blocks of rows, so a modulation that does not repeat
    is rejected.

    Args:
        x: Scaled features in time order, with shape ``(row_count, column_count)``.
        y: The target less its classical branch.
        frequencies: The sinusoids that ``candidates`` refers to. They are fitted jointly.
        candidates: The terms to select from.
        envelope: The factor on each sinusoid, for each row.
    """
    max_count = min(len(candidates), MAX_SIDEBANDS, len(y) // MIN_ROWS_PER_SIDEBAND)
    if len(y) < MIN_ROW_COUNT or not max_count:
        return Sidebands()
    base_count = 2 * len(frequencies)
    block_grams = []
    for rows in np.array_split(np.arange(len(y)), FOLD_COUNT):
        phasors = compute_phasors(x[rows], frequencies) * envelope[rows, None]
        columns = np.column_stack(
            [phasors.view(float), candidates.multiply_phasors(phasors).view(float), y[rows]]
        )
        block_grams.append(columns.T @ columns)
    gram = np.sum(block_grams, axis=0)
    gram[np.diag_indices(len(gram) - 1)] += RIDGE_PENALTY * len(y)

    losses = np.zeros(max_count + 1)
    for block_gram in block_grams:
        _, residual_weights = _select_forward(gram - block_gram, base_count, max_count)
        losses += np.sum(residual_weights @ block_gram * residual_weights, axis=1)
    if losses.min() >= (1 - MIN_RELATIVE_GAIN) * losses[0] or losses[0] < 1e-4 * np.sum(y**2):
        return Sidebands()
    count = int(np.argmax(losses <= 1.002 * losses.min()))
    selected, residual_weights = _select_forward(gram, base_count, count)
    amplitudes = -residual_weights[-1, base_count:-1].view(complex).conj()
    return replace(candidates, amplitudes=amplitudes)[selected]


def _select_forward(gram: ndarray, base_count: int, step_count: int) -> tuple[ndarray, ndarray]:
    """Run orthogonal forward selection of column pairs on the Gram matrix of ``[base, candidates, y]``.

    Returns:
        The selected candidates, and after 0, 1, ... steps the weights that combine all columns into the
        residual, with shape ``(step_count + 1, len(gram))``.
    """
    # `basis` expresses each column, orthogonalized against the selected ones, in the original columns.
    basis = np.eye(len(gram))
    basis[:base_count] -= np.linalg.solve(gram[:base_count, :base_count], gram[:base_count])
    basis = basis[:, base_count:]
    gram = basis.T @ gram @ basis
    selected: list[int] = []
    residual_weights = [basis[:, -1].copy()]
    for _ in range(step_count):
        gains = (gram[-1, :-1] ** 2 / gram.diagonal()[:-1].clip(1e-9)).reshape(-1, 2).sum(axis=1)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        pair = slice(2 * selected[-1], 2 * selected[-1] + 2)
        coefficients = np.linalg.solve(gram[pair, pair], gram[pair])
        basis -= basis[:, pair] @ coefficients
        gram -= gram[:, pair] @ coefficients
        residual_weights.append(basis[:, -1].copy())
    return np.array(selected, dtype=int), np.array(residual_weights)
