"""Evaluate terminal blocks on the reduced Bloch vector, without updating the statevector.

That takes half the arithmetic of a block. A Bloch vector is held as w = ⟨X⟩ + i⟨Y⟩ and z = ⟨Z⟩.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.blocks import (
    PARTIAL_SUM_LENGTH,
    compute_lane_signs,
    count_pairs,
    count_vectors,
    get_pair_indices,
    invert_matrix,
    load_amplitudes,
    rotate_bloch_vector,
    store_amplitudes,
)
from qphn.simulation.cpu.jit import FALSE, TRUE, jit_inline
from qphn.simulation.cpu.simd import broadcast_like, conj, get_lane_bits, make_complex
from qphn.simulation.cpu.tiles import Tile, gather_column, scatter_column


@jit_inline
def _reduce_all_pairs(
    state: Any, adjoint: Any, h_w: Any, h_z: Any, extent: Any, with_adjoint: bool, crosses_lanes: bool
) -> Any:
    """Run the loop of ``compute_bloch_vector`` over ``extent``, which is (x_mask, z_mask, vector_count)."""
    x_mask, z_mask, vector_count = extent
    zero, lane_bits = broadcast_like(state, 0.0), get_lane_bits(state)
    w_total, z_total = make_complex(zero, zero), zero
    pair_count = count_pairs(vector_count, x_mask, lane_bits)
    for first in range(0, pair_count, PARTIAL_SUM_LENGTH):
        w, norm_0, norm_1 = make_complex(zero, zero), zero, zero
        for pair_index in range(first, min(pair_count, first + PARTIAL_SUM_LENGTH)):
            i, j = get_pair_indices(pair_index, x_mask, z_mask, lane_bits)
            u, v = load_amplitudes(state, i, crosses_lanes), load_amplitudes(state, j, crosses_lanes)
            w, norm_0, norm_1 = w + conj(u) * v, norm_0 + (conj(u) * u).re, norm_1 + (conj(v) * v).re
            if with_adjoint:
                f, g = load_amplitudes(adjoint, i, crosses_lanes), load_amplitudes(adjoint, j, crosses_lanes)
                store_amplitudes(adjoint, i, f + make_complex(h_z, zero) * u + conj(h_w) * v, crosses_lanes)
                store_amplitudes(adjoint, j, g + h_w * u - make_complex(h_z, zero) * v, crosses_lanes)
        w_total, z_total = w_total + w, z_total + (norm_0 - norm_1)
    return w_total + w_total, z_total


@jit_inline
def compute_bloch_vector(
    state: Any, adjoint: Any, h_w: Any, h_z: Any, block: Any, row_bits: int, with_adjoint: bool
) -> tuple[Any, Any]:
    """Return the Bloch vector of the block's qubit. If ``with_adjoint``, add (h·σ) state to ``adjoint``."""
    lane_bits, x_mask, z_mask = get_lane_bits(state), block.x_mask << row_bits, block.z_mask << row_bits
    extent = x_mask, z_mask, count_vectors(block.num_qubits, row_bits, lane_bits)
    signs = compute_lane_signs(h_z, z_mask)
    h_w, h_z = make_complex(h_w.re, h_w.im * signs), h_z * signs
    if x_mask & ((1 << lane_bits) - 1):
        w, z = _reduce_all_pairs(state, adjoint, h_w, h_z, extent, with_adjoint, TRUE)
    else:
        w, z = _reduce_all_pairs(state, adjoint, h_w, h_z, extent, with_adjoint, FALSE)
    scale = 1.0 if x_mask >> lane_bits else 0.5  # a pair within one vector is counted twice
    return make_complex(w.re * scale, w.im * scale * signs), z * scale * signs


@jit_inline
def evaluate_terminal_block(
    state: Any, a: Any, b: Any, block: Any, terms: np.ndarray, outputs: np.ndarray, tile: Tile
) -> None:
    """Add each of the block's terms to its column of ``outputs``."""
    w, z = compute_bloch_vector(state, state, a, a.re, block, tile.row_bits, FALSE)
    w, z = rotate_bloch_vector(a, b, w, z)
    for term_index in range(block.term_start, block.term_stop):
        term = terms[term_index]
        value = w.im if term.is_imaginary else w.re if term.x_mask else z
        scatter_column(outputs, tile, term.column, value * term.coefficient)


@jit_inline
def backpropagate_terminal_block(
    state: Any,
    adjoint: Any,
    a: Any,
    b: Any,
    block: Any,
    terms: np.ndarray,
    grad_outputs: np.ndarray,
    tile: Tile,
) -> Any:
    """Add the block's terms, weighted by ``grad_outputs``, to ``adjoint``; return its generator sums."""
    h_x = h_y = h_z = broadcast_like(state, 0.0)
    for term_index in range(block.term_start, block.term_stop):
        term = terms[term_index]
        weight = gather_column(h_x, grad_outputs, tile, term.column) * term.coefficient
        if term.is_imaginary:
            h_y += weight
        elif term.x_mask:
            h_x += weight
        else:
            h_z += weight
    inverse_a, inverse_b = invert_matrix(a, b)
    rotated_w, rotated_z = rotate_bloch_vector(inverse_a, inverse_b, make_complex(h_x, h_y), h_z)
    w, z = compute_bloch_vector(state, adjoint, rotated_w, rotated_z, block, tile.row_bits, TRUE)
    w, z = rotate_bloch_vector(a, b, w, z)
    return w.im * h_z - z * h_y, z * h_x - w.re * h_z, w.re * h_y - w.im * h_x
