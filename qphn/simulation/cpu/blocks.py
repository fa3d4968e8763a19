"""Apply one block to a statevector, and compute the three generator sums that give its gradient.

A block is the matrix [[a, -b*], [b, a*]]. Its *generator sums* are Im⟨adjoint|σ|state⟩ for σ = X, Y, Z on its
qubit. The low bits of an element index select a lane, and the others a vector. With rows as lanes, a block's
masks are shifted left by ``row_bits``, past the lane bits.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.jit import TRUE, jit_inline, jit_internal
from qphn.simulation.cpu.simd import (
    broadcast_like,
    compute_parity,
    conj,
    get_lane_bits,
    insert_lane,
    make_complex,
    permute_lanes,
)
from qphn.simulation.planning.program import X_AXIS, Y_AXIS, Z_AXIS

SIGNS = np.array([1.0, -1.0])  # by parity
# Equal terms round alike, so a longer float32 sum would have an error of up to 1.5e-8 for each term.
PARTIAL_SUM_LENGTH = 64


@jit_inline
def count_vectors(num_qubits: int, row_bits: int, lane_bits: int) -> int:
    """Return the number of complex vectors that hold a tile's amplitudes of ``num_qubits`` qubits."""
    return max(1, (1 << (num_qubits + row_bits)) >> lane_bits)


@jit_internal
def compute_lane_signs(template: Any, z_mask: int) -> Any:
    """Return -1 in the lanes where the parity of ``lane & z_mask`` is odd, and 1 in the others."""
    signs, lane_count = broadcast_like(template, 1.0), 1 << get_lane_bits(template)
    if z_mask & (lane_count - 1):
        for lane in range(lane_count):
            signs = insert_lane(signs, 1.0 - 2 * compute_parity(lane & z_mask), lane)
    return signs


@jit_inline
def rotate_pair(a: Any, b: Any, u: Any, v: Any) -> tuple[Any, Any]:
    """Apply the matrix to the amplitudes (u, v), or multiply it by the matrix whose first column they are."""
    return a * u - conj(b) * v, b * u + conj(a) * v


@jit_inline
def rotate_bloch_vector(a: Any, b: Any, w: Any, z: Any) -> tuple[Any, Any]:
    """Apply the matrix to the Bloch vector (Re w, Im w, z)."""
    # With the matrix as the unit quaternion (Re a, -q), v becomes v - 2 Re(a) q × v + 2 q × (q × v).
    q_x, q_y, q_z = b.im, b.re * -1.0, a.im
    t_x, t_y, t_z = q_y * z - q_z * w.im, q_z * w.re - q_x * z, q_x * w.im - q_y * w.re
    x = w.re + (q_y * t_z - q_z * t_y - a.re * t_x) * 2.0
    y = w.im + (q_z * t_x - q_x * t_z - a.re * t_y) * 2.0
    return make_complex(x, y), z + (q_x * t_y - q_y * t_x - a.re * t_z) * 2.0


@jit_inline
def invert_matrix(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the a and b of the inverse matrix."""
    return conj(a), make_complex(b.re * -1.0, b.im * -1.0)


@jit_inline
def count_pairs(vector_count: int, x_mask: int, lane_bits: int) -> int:
    """Return the number of pairs of vectors. An ``x_mask`` within the lanes pairs each vector with itself."""
    return vector_count >> 1 if x_mask >> lane_bits else vector_count


@jit_inline
def get_pair_indices(pair_index: int, x_mask: int, z_mask: int, lane_bits: int) -> tuple[int, int]:
    """Return the element indices of a pair of vectors, in whose lane 0 the qubit is 0 and 1."""
    vector_mask = x_mask >> lane_bits
    high_bits = -(vector_mask & -vector_mask)  # the lowest set bit and all above it, or none
    index = (pair_index + (pair_index & high_bits)) << lane_bits
    index ^= x_mask & -compute_parity(index & z_mask)
    return index, index ^ x_mask


@jit_inline
def load_amplitudes(state: Any, index: int, crosses_lanes: bool) -> Any:
    """Return the vector whose lane k is element ``index ^ k``; ``crosses_lanes`` if index has lane bits."""
    vector = state[index >> get_lane_bits(state)]
    return permute_lanes(vector, index) if crosses_lanes else vector


@jit_inline
def store_amplitudes(state: Any, index: int, vector: Any, crosses_lanes: bool) -> None:
    """Write the elements that ``load_amplitudes`` reads."""
    state[index >> get_lane_bits(state)] = permute_lanes(vector, index) if crosses_lanes else vector


@jit_inline
def _rotate_within_lanes(state: Any, adjoint: Any, a: Any, b: Any, extent: Any, with_adjoint: bool) -> Any:
    """Run the loop of ``apply_block`` over ``extent``, (x_mask, z_mask, vector_count), with no lane flip."""
    x_mask, z_mask, vector_count = extent
    zero, lane_bits = broadcast_like(state, 0.0), get_lane_bits(state)
    lower = upper = diagonal = make_complex(zero, zero)
    for pair_index in range(vector_count >> 1):
        i, j = get_pair_indices(pair_index, x_mask, z_mask, lane_bits)
        i, j = i >> lane_bits, j >> lane_bits
        u, v = state[i], state[j]
        state[i], state[j] = rotate_pair(a, b, u, v)
        if with_adjoint:
            f, g = adjoint[i], adjoint[j]
            lower, upper = lower + conj(g) * u, upper + conj(f) * v
            diagonal += conj(f) * u - conj(g) * v
            adjoint[i], adjoint[j] = rotate_pair(a, b, f, g)
    return lower.im + upper.im, lower.re - upper.re, diagonal.im


@jit_inline
def _rotate_across_lanes(state: Any, adjoint: Any, a: Any, b: Any, extent: Any, with_adjoint: bool) -> Any:
    """Run that loop for an ``x_mask`` with lane bits.

    Only the second vector of a pair is permuted, so the first may have odd parity, which flips signs.
    """
    x_mask, z_mask, vector_count = extent
    lane_bits, x = get_lane_bits(state), broadcast_like(state, 0.0)
    y, z, has_two_vectors = x, x, x_mask >> lane_bits != 0
    for pair_index in range(count_pairs(vector_count, x_mask, lane_bits)):
        i, j = get_pair_indices(pair_index, x_mask, np.int64(0), lane_bits)
        sign = SIGNS[compute_parity(i & z_mask)]
        signed_a, signed_b = make_complex(a.re, a.im * sign), make_complex(b.re * sign, b.im)
        u, v = state[i >> lane_bits], load_amplitudes(state, j, TRUE)
        state[i >> lane_bits], partner = rotate_pair(signed_a, signed_b, u, v)
        if has_two_vectors:
            store_amplitudes(state, j, partner, TRUE)
        if with_adjoint:
            f, g = adjoint[i >> lane_bits], load_amplitudes(adjoint, j, TRUE)
            lower, upper = conj(g) * u, conj(f) * v
            x, y = x + (lower.im + upper.im), y + (lower.re - upper.re) * sign
            z += (conj(f) * u - conj(g) * v).im * sign
            adjoint[i >> lane_bits], partner = rotate_pair(signed_a, signed_b, f, g)
            if has_two_vectors:
                store_amplitudes(adjoint, j, partner, TRUE)
    scale = 1.0 if has_two_vectors else 0.5  # a pair within one vector is counted twice
    return x * scale, y * scale, z * scale


@jit_inline
def apply_block(
    state: Any, adjoint: Any, a: Any, b: Any, block: Any, row_bits: int, with_adjoint: bool
) -> Any:
    """Apply the matrix (a, b) to the block's qubit of ``state``.

    If the constant ``with_adjoint`` is set, apply it to ``adjoint`` too, and return the generator sums from
    before the update. A block with one axis has a sparse matrix, and only that axis's sum is computed.
    """
    zero, lane_bits = broadcast_like(state, 0.0), get_lane_bits(state)
    x_mask, z_mask = block.x_mask << row_bits, block.z_mask << row_bits
    vector_count = count_vectors(block.num_qubits, row_bits, lane_bits)
    signs = compute_lane_signs(zero, z_mask)
    # In the lanes of odd parity, the qubit's values 0 and 1 are exchanged.
    a, b = make_complex(a.re, a.im * signs), make_complex(b.re * signs, b.im)
    if block.axis == Z_AXIS and z_mask >> lane_bits:  # diagonal, so any pairs of opposite parity are valid
        x_mask = (z_mask >> lane_bits & -(z_mask >> lane_bits)) << lane_bits
    extent = x_mask, z_mask, vector_count
    x = y = z = zero
    if x_mask & ((1 << lane_bits) - 1):
        x, y, z = _rotate_across_lanes(state, adjoint, a, b, extent, with_adjoint)
    elif block.axis == X_AXIS:
        a, b = make_complex(a.re, zero), make_complex(zero, b.im)
        x = _rotate_within_lanes(state, adjoint, a, b, extent, with_adjoint)[0]
    elif block.axis == Y_AXIS:
        a, b = make_complex(a.re, zero), make_complex(b.re, zero)
        y = _rotate_within_lanes(state, adjoint, a, b, extent, with_adjoint)[1]
    elif block.axis == Z_AXIS:
        z = _rotate_within_lanes(state, adjoint, a, make_complex(zero, zero), extent, with_adjoint)[2]
    else:
        x, y, z = _rotate_within_lanes(state, adjoint, a, b, extent, with_adjoint)
    return x, y * signs, z * signs
