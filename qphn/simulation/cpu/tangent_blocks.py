"""The passes of one block over a hyper-dual statevector.

The state's components are ``stride`` complex vectors apart. Component S of a product is the sum, over the
subsets T of S, of component T of one factor times component S - T of the other. The components of a pair of
vectors are updated in place, from the last to the first.
"""

from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.blocks import (
    compute_lane_signs,
    count_pairs,
    count_vectors,
    get_pair_indices,
    load_amplitudes,
    store_amplitudes,
)
from qphn.simulation.cpu.jit import FALSE, TRUE, jit_inline, jit_internal
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS, broadcast_float64, conj, make_complex
from qphn.simulation.cpu.tangent_rotations import get_previous_subset
from qphn.simulation.planning.program import GENERAL_AXIS, X_AXIS, Y_AXIS, Z_AXIS

_LANE_MASK = (1 << FLOAT64_LANE_BITS) - 1
# numba would compile a function once for each integer literal.
_X, _Y, _Z, _GENERAL = map(np.int64, (X_AXIS, Y_AXIS, Z_AXIS, GENERAL_AXIS))


class PairLoop(NamedTuple):
    """The pairs of vectors that differ in a block's qubit, in every component of a state.

    Attributes:
        x_mask: The block's ``x_mask``, in element indices.
        z_mask: The block's ``z_mask``, in element indices.
        pair_count: The pairs in one component.
        component_count: The components of the state.
        element_stride: The elements from one component to the next.
    """

    x_mask: int
    z_mask: int
    pair_count: int
    component_count: int
    element_stride: int


@jit_inline
def create_pair_loop(block: Any, row_bits: int, order: int, stride: int) -> PairLoop:
    """Return the loop of ``block`` over a state with ``2 ** order`` components."""
    x_mask = block.x_mask << row_bits
    vector_count = count_vectors(block.num_qubits, row_bits, FLOAT64_LANE_BITS)
    pair_count = count_pairs(vector_count, x_mask, FLOAT64_LANE_BITS)
    return PairLoop(x_mask, block.z_mask << row_bits, pair_count, 1 << order, stride << FLOAT64_LANE_BITS)


@jit_inline
def _get_pair_distance(loop: PairLoop) -> int:
    """Return the XOR of the indices of pairs 2k and 2k + 1, which share an iteration; 0 for a single pair."""
    second_index = np.int64(loop.pair_count > 1)
    return get_pair_indices(second_index, loop.x_mask, loop.z_mask, FLOAT64_LANE_BITS)[0]


@jit_inline
def _load_pair(state: Any, loop: PairLoop, pair: Any, component: int, crosses_lanes: bool) -> Any:
    offset = component * loop.element_stride
    u = load_amplitudes(state, pair[0] + offset, crosses_lanes)
    return u, load_amplitudes(state, pair[1] + offset, crosses_lanes)


@jit_inline
def _store_pair(
    state: Any, loop: PairLoop, pair: Any, component: int, u: Any, v: Any, crosses_lanes: bool
) -> None:
    offset = component * loop.element_stride
    store_amplitudes(state, pair[0] + offset, u, crosses_lanes)
    store_amplitudes(state, pair[1] + offset, v, crosses_lanes)


@jit_inline
def _load_vector_part(quaternions: Any, offset: int, axis: int) -> Any:
    """Return x, y and z. If ``axis`` is one of the three, the others are constant zeros."""
    zero, is_general = broadcast_float64(0.0), axis == GENERAL_AXIS
    x = quaternions[offset] if is_general or axis == X_AXIS else zero
    y = quaternions[offset + 1] if is_general or axis == Y_AXIS else zero
    return x, y, quaternions[offset + 2] if is_general or axis == Z_AXIS else zero


@jit_inline
def _add_matrix_product(p: Any, q: Any, w: Any, x: Any, y: Any, z: Any, u: Any, v: Any) -> Any:
    """Return (p, q) + (w - i(xX + yY + zZ))(u, v), as chains of multiply-adds."""
    p_re, p_im = p.re + w * u.re + z * u.im, p.im + w * u.im - z * u.re
    q_re, q_im = q.re + y * u.re + x * u.im, q.im + y * u.im - x * u.re
    p_re, p_im = p_re - y * v.re + x * v.im, p_im - y * v.im - x * v.re
    q_re, q_im = q_re + w * v.re - z * v.im, q_im + w * v.im + z * v.re
    return make_complex(p_re, p_im), make_complex(q_re, q_im)


@jit_inline
def _multiply_pairs(
    state: Any, quaternions: Any, offset: int, mask: int, loop: PairLoop, axis: int, crosses_lanes: bool
) -> None:
    zero, distance = broadcast_float64(0.0), _get_pair_distance(loop)
    for pair_index in range(0, loop.pair_count, 2):
        pair = get_pair_indices(pair_index, loop.x_mask, loop.z_mask, FLOAT64_LANE_BITS)
        next_pair = pair[0] ^ distance, pair[1] ^ distance
        for component in range(loop.component_count - 1, -1, -1):
            p = q = r = s = make_complex(zero, zero)
            subset = component & mask
            while True:
                x, y, z = _load_vector_part(quaternions, offset + 4 * subset, axis)
                w = quaternions[offset + 4 * subset + 3]
                u, v = _load_pair(state, loop, pair, component - subset, crosses_lanes)
                p, q = _add_matrix_product(p, q, w, x, y, z, u, v)
                u, v = _load_pair(state, loop, next_pair, component - subset, crosses_lanes)
                r, s = _add_matrix_product(r, s, w, x, y, z, u, v)
                if not subset:
                    break
                subset = (subset - 1) & component & mask
            _store_pair(state, loop, pair, component, p, q, crosses_lanes)
            _store_pair(state, loop, next_pair, component, r, s, crosses_lanes)


@jit_internal
def multiply_state(state: Any, quaternions: Any, offset: int, mask: int, loop: PairLoop, axis: int) -> None:
    """Multiply ``state`` by the matrix at ``offset``, whose nonzero components are subsets of ``mask``.

    The matrix must have passed through ``orient_quaternions``. ``axis`` is that of its block.
    """
    if loop.x_mask & _LANE_MASK:
        _multiply_pairs(state, quaternions, offset, mask, loop, _GENERAL, TRUE)
    elif axis == X_AXIS:
        _multiply_pairs(state, quaternions, offset, mask, loop, _X, FALSE)
    elif axis == Y_AXIS:
        _multiply_pairs(state, quaternions, offset, mask, loop, _Y, FALSE)
    elif axis == Z_AXIS:
        _multiply_pairs(state, quaternions, offset, mask, loop, _Z, FALSE)
    else:
        _multiply_pairs(state, quaternions, offset, mask, loop, _GENERAL, FALSE)


@jit_internal
def orient_quaternions(quaternions: Any, target: int, source: int, scale: float, loop: PairLoop) -> None:
    """Copy a slot with x, y and z times ``scale``, exchanging the qubit's 0 and 1 in lanes of odd parity."""
    signs = compute_lane_signs(broadcast_float64(0.0), loop.z_mask) * scale
    for k in range(0, 4 * loop.component_count, 4):
        quaternions[target + k] = quaternions[source + k] * scale
        quaternions[target + k + 1] = quaternions[source + k + 1] * signs
        quaternions[target + k + 2] = quaternions[source + k + 2] * signs
        quaternions[target + k + 3] = quaternions[source + k + 3]


@jit_inline
def _sum_overlaps(
    bra: Any, ket: Any, sums: Any, offset: int, loop: PairLoop, axis: int, crosses_lanes: bool
) -> None:
    is_general = axis == GENERAL_AXIS
    for pair_index in range(loop.pair_count):
        pair = get_pair_indices(pair_index, loop.x_mask, loop.z_mask, FLOAT64_LANE_BITS)
        for component in range(loop.component_count):
            subset, k = component, offset + 4 * component
            x, y, z = _load_vector_part(sums, k, axis)
            while True:
                f, g = _load_pair(bra, loop, pair, subset, crosses_lanes)
                u, v = _load_pair(ket, loop, pair, component - subset, crosses_lanes)
                x += (conj(g) * u).im + (conj(f) * v).im
                y += (conj(g) * u).re - (conj(f) * v).re
                z += (conj(f) * u).im - (conj(g) * v).im
                if not subset:
                    break
                subset = (subset - 1) & component
            if is_general or axis == X_AXIS:
                sums[k] = x
            if is_general or axis == Y_AXIS:
                sums[k + 1] = y
            if is_general or axis == Z_AXIS:
                sums[k + 2] = z


@jit_internal
def compute_generator_sums(
    adjoint: Any, state: Any, sums: Any, offset: int, loop: PairLoop, axis: int
) -> None:
    """Set the zeroed slot at ``offset`` to Im⟨adjoint|σ|state⟩ for σ = X, Y, Z, or for ``axis`` alone."""
    if loop.x_mask & _LANE_MASK:
        _sum_overlaps(adjoint, state, sums, offset, loop, _GENERAL, TRUE)
    elif axis == X_AXIS:
        _sum_overlaps(adjoint, state, sums, offset, loop, _X, FALSE)
    elif axis == Y_AXIS:
        _sum_overlaps(adjoint, state, sums, offset, loop, _Y, FALSE)
    elif axis == Z_AXIS:
        _sum_overlaps(adjoint, state, sums, offset, loop, _Z, FALSE)
    else:
        _sum_overlaps(adjoint, state, sums, offset, loop, _GENERAL, FALSE)
    orient_quaternions(sums, offset, offset, _get_pair_weight(loop), loop)


@jit_inline
def _get_pair_weight(loop: PairLoop) -> float:
    return 1.0 if loop.x_mask >> FLOAT64_LANE_BITS else 0.5  # a pair within one vector is counted twice


@jit_inline
def _sum_bloch_vectors(state: Any, sums: Any, offset: int, loop: PairLoop, crosses_lanes: bool) -> None:
    for pair_index in range(loop.pair_count):
        pair = get_pair_indices(pair_index, loop.x_mask, loop.z_mask, FLOAT64_LANE_BITS)
        for component in range(loop.component_count):
            subset, k = component, offset + 4 * component
            w, z = make_complex(sums[k], sums[k + 1]), sums[k + 2]
            while subset >= 0:
                f, g = _load_pair(state, loop, pair, subset, crosses_lanes)
                u, v = _load_pair(state, loop, pair, component - subset, crosses_lanes)
                w, z = w + conj(f) * v, z + (conj(f) * u).re - (conj(g) * v).re
                subset = get_previous_subset(subset, component)
            sums[k], sums[k + 1], sums[k + 2] = w.re, w.im, z


@jit_internal
def compute_bloch_vector(state: Any, sums: Any, offset: int, loop: PairLoop) -> None:
    """Set the zeroed slot at ``offset`` to the Bloch vector of the loop's qubit."""
    if loop.x_mask & _LANE_MASK:
        _sum_bloch_vectors(state, sums, offset, loop, TRUE)
    else:
        _sum_bloch_vectors(state, sums, offset, loop, FALSE)
    for k in range(offset, offset + 4 * loop.component_count, 4):
        sums[k], sums[k + 1] = sums[k] * 2.0, sums[k + 1] * 2.0
    orient_quaternions(sums, offset, offset, _get_pair_weight(loop), loop)


@jit_inline
def _add_pauli_products(
    adjoint: Any, state: Any, weights: Any, offset: int, loop: PairLoop, crosses_lanes: bool
) -> None:
    zero = broadcast_float64(0.0)
    for pair_index in range(loop.pair_count):
        pair = get_pair_indices(pair_index, loop.x_mask, loop.z_mask, FLOAT64_LANE_BITS)
        for component in range(loop.component_count):
            subset = component
            p, q = _load_pair(adjoint, loop, pair, component, crosses_lanes)
            while subset >= 0:
                u, v = _load_pair(state, loop, pair, component - subset, crosses_lanes)
                u, v = make_complex(zero - u.im, u.re), make_complex(zero - v.im, v.re)  # times i
                x, y, z = _load_vector_part(weights, offset + 4 * subset, _GENERAL)
                p, q = _add_matrix_product(p, q, zero, x, y, z, u, v)
                subset = get_previous_subset(subset, component)
            _store_pair(adjoint, loop, pair, component, p, q, crosses_lanes)


@jit_internal
def add_pauli_sum(adjoint: Any, state: Any, weights: Any, offset: int, loop: PairLoop) -> None:
    """Add (xX + yY + zZ) ``state`` to ``adjoint``, for the weights at ``offset``, which are overwritten."""
    orient_quaternions(weights, offset, offset, 1.0, loop)
    if loop.x_mask & _LANE_MASK:
        _add_pauli_products(adjoint, state, weights, offset, loop, TRUE)
    else:
        _add_pauli_products(adjoint, state, weights, offset, loop, FALSE)
