"""Pauli strings on a statevector: their expectation values, and their weighted sum applied to it.

Terms that differ only in ``z_mask`` differ only in signs. A Walsh–Hadamard transform of four vectors gives
all four sign patterns at once, so each term costs a quarter of a pass. ``sums`` is scratch memory: one real
vector for each pattern, followed by one for each term of the program. ``span`` is the start and stop of
the state's vectors to process, which are multiples of ``HADAMARD_SIZE``.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.blocks import PARTIAL_SUM_LENGTH, SIGNS, compute_lane_signs
from qphn.simulation.cpu.jit import jit_inline, jit_internal
from qphn.simulation.cpu.simd import (
    broadcast_like,
    compute_parity,
    conj,
    get_lane_bits,
    make_complex,
    permute_lanes,
)
from qphn.simulation.cpu.tiles import Tile, gather_column, scatter_column

HADAMARD_SIZE = 4
MAX_SPAN_LENGTH = HADAMARD_SIZE * PARTIAL_SUM_LENGTH  # for an accurate float32 compute_expectations


@jit_inline
def _apply_hadamard(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    return (a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)


@jit_inline
def _get_vector_mask(template: Any, term: Any, row_bits: int) -> int:
    """Return the bits of the term's ``z_mask`` that select a vector."""
    return term.z_mask << row_bits >> get_lane_bits(template)


@jit_inline
def load_partner(state: Any, vector_index: int, x_mask: int) -> Any:
    """Return vector ``vector_index`` of X^x_mask applied to ``state``."""
    lane_bits = get_lane_bits(state)
    partner = state[vector_index ^ x_mask >> lane_bits]
    return permute_lanes(partner, x_mask) if x_mask & ((1 << lane_bits) - 1) else partner


@jit_inline
def _compute_overlap(bra: Any, state: Any, vector_index: int, x_mask: int, is_imaginary: int) -> Any:
    product = load_partner(state, vector_index, x_mask) * conj(bra[vector_index])
    return product.im if is_imaginary else product.re


@jit_internal
def compute_expectations(
    bra: Any,
    state: Any,
    span: tuple[int, int],
    terms: np.ndarray,
    subcircuit: Any,
    sums: Any,
    outputs: np.ndarray,
    tile: Tile,
) -> None:
    """Add Re⟨bra|term|state⟩ for each of the subcircuit's terms to its column of ``outputs``."""
    start, row_bits, zero = subcircuit.term_start, tile.row_bits, broadcast_like(state, 0.0)
    while start < subcircuit.term_stop:
        x_mask, is_imaginary = terms[start].x_mask << row_bits, terms[start].is_imaginary
        stop = terms[start].group_stop
        for k in range(start, stop):
            sums[HADAMARD_SIZE + k] = zero
        # The first term's sum stays in registers, and most groups of a Pauli sum have no other.
        first_mask = _get_vector_mask(state, terms[start], row_bits)
        a_sum = b_sum = c_sum = d_sum = zero
        for i in range(span[0], span[1], HADAMARD_SIZE):
            a = _compute_overlap(bra, state, i, x_mask, is_imaginary)
            b = _compute_overlap(bra, state, i + 1, x_mask, is_imaginary)
            c = _compute_overlap(bra, state, i + 2, x_mask, is_imaginary)
            d = _compute_overlap(bra, state, i + 3, x_mask, is_imaginary)
            sign = SIGNS[compute_parity(i & first_mask)]
            a_sum = a_sum + a * sign
            b_sum = b_sum + b * sign
            c_sum = c_sum + c * sign
            d_sum = d_sum + d * sign
            if stop > start + 1:
                sums[0], sums[1], sums[2], sums[3] = _apply_hadamard(a, b, c, d)
                for k in range(start + 1, stop):
                    vector_mask = _get_vector_mask(state, terms[k], row_bits)
                    sign = SIGNS[compute_parity(i & vector_mask)]
                    sums[HADAMARD_SIZE + k] += sums[vector_mask & (HADAMARD_SIZE - 1)] * sign
        patterns = _apply_hadamard(a_sum, b_sum, c_sum, d_sum)
        sums[HADAMARD_SIZE + start] = patterns[first_mask & (HADAMARD_SIZE - 1)]
        for k in range(start, stop):
            weight = compute_lane_signs(zero, terms[k].z_mask << row_bits) * terms[k].coefficient
            scatter_column(outputs, tile, terms[k].column, weight * sums[HADAMARD_SIZE + k])
        start = stop


@jit_inline
def _sum_term_weights(
    sums: Any, terms: np.ndarray, start: int, stop: int, vector_index: int, row_bits: int
) -> Any:
    """Return the sum of the terms' signed weights at each of the four vectors from ``vector_index``."""
    sums[0] = sums[1] = sums[2] = sums[3] = broadcast_like(sums, 0.0)
    for k in range(start, stop):
        vector_mask = _get_vector_mask(sums, terms[k], row_bits)
        sign = SIGNS[compute_parity(vector_index & vector_mask)]
        sums[vector_mask & (HADAMARD_SIZE - 1)] += sums[HADAMARD_SIZE + k] * sign
    return _apply_hadamard(sums[0], sums[1], sums[2], sums[3])


@jit_inline
def apply_observable(
    state: Any,
    adjoint: Any,
    span: tuple[int, int],
    terms: np.ndarray,
    subcircuit: Any,
    sums: Any,
    grad_outputs: np.ndarray,
    tile: Tile,
) -> None:
    """Set ``adjoint`` to the subcircuit's terms, weighted by ``grad_outputs``, applied to ``state``."""
    start, row_bits, zero = subcircuit.term_start, tile.row_bits, broadcast_like(state, 0.0)
    if start == subcircuit.term_stop:
        for i in range(span[0], span[1]):
            adjoint[i] = make_complex(zero, zero)
    while start < subcircuit.term_stop:
        x_mask, is_imaginary = terms[start].x_mask << row_bits, terms[start].is_imaginary
        stop = terms[start].group_stop
        for k in range(start, stop):
            # An imaginary term has opposite signs at an amplitude and at its partner.
            coefficient = terms[k].coefficient * SIGNS[is_imaginary]
            weight = compute_lane_signs(zero, terms[k].z_mask << row_bits) * coefficient
            sums[HADAMARD_SIZE + k] = weight * gather_column(zero, grad_outputs, tile, terms[k].column)
        first_mask = _get_vector_mask(state, terms[start], row_bits)
        first_weights = _sum_term_weights(sums, terms, start, start + 1, np.int64(0), row_bits)
        for i in range(span[0], span[1], HADAMARD_SIZE):
            if stop == start + 1:
                (a, b, c, d), sign = first_weights, SIGNS[compute_parity(i & first_mask)]
                weights = a * sign, b * sign, c * sign, d * sign
            else:
                weights = _sum_term_weights(sums, terms, start, stop, i, row_bits)
            for j in range(HADAMARD_SIZE):
                partner = load_partner(state, i + j, x_mask)
                if is_imaginary:
                    product = make_complex(zero, weights[j]) * partner
                else:
                    product = make_complex(weights[j], zero) * partner
                adjoint[i + j] = product if start == subcircuit.term_start else adjoint[i + j] + product
        start = stop
