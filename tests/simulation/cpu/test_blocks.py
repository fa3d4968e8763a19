"""The block kernels for every pair of masks, in both precisions, against dense matrices."""

import numba
import numpy as np
import pytest

from qphn.simulation.cpu.blocks import apply_block
from qphn.simulation.cpu.jit import FALSE, TRUE
from qphn.simulation.cpu.simd import broadcast_like, make_complex, view_complexes
from qphn.simulation.cpu.terminal_blocks import compute_bloch_vector
from qphn.simulation.cpu.threads import FLOAT32, FLOAT64, LANE_BITS, allocate_states
from qphn.simulation.cpu.tiles import make_row_tile, scatter_column
from qphn.simulation.planning.program import BLOCK_DTYPE, GENERAL_AXIS

NUM_QUBITS = 6
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


@numba.njit
def run_block(states, a, b, blocks, sums):
    """Apply one block to both states. ``sums`` gets the Bloch vector and the generator sums from before."""
    state, adjoint, tile = view_complexes(states[0], 0), view_complexes(states[1], 0), make_row_tile(0)
    a_vector = make_complex(broadcast_like(state, a.real), broadcast_like(state, a.imag))
    b_vector = make_complex(broadcast_like(state, b.real), broadcast_like(state, b.imag))
    w, z = compute_bloch_vector(state, state, a_vector, a_vector.re, blocks[0], tile.row_bits, FALSE)
    generator_sums = apply_block(state, adjoint, a_vector, b_vector, blocks[0], tile.row_bits, TRUE)
    for column, vector in enumerate((w.re, w.im, z) + generator_sums):  # noqa: RUF005
        scatter_column(sums, tile, column, vector)


def expand_matrix(matrix, x_mask, z_mask):
    """Return the dense operator that applies ``matrix`` to the qubit with these masks."""
    indices, dense = np.arange(1 << NUM_QUBITS), np.zeros((1 << NUM_QUBITS,) * 2, complex)
    values = np.bitwise_count(indices & z_mask) & 1
    dense[indices, indices] = matrix[values, values]
    dense[indices, indices ^ x_mask] = matrix[values, 1 - values]
    return dense


@pytest.mark.parametrize(("dtype", "tolerance"), [(FLOAT64, 1e-12), (FLOAT32, 1e-4)], ids=["64", "32"])
def test_apply_block_and_compute_bloch_vector_match_dense_matrices(dtype, tolerance):
    rng, a, b = np.random.default_rng(0), 0.1 + 0.7j, -0.5 + 0.5j
    states = allocate_states(2, 1 << NUM_QUBITS, dtype)
    vectors = states.reshape(2, -1, 2, 1 << LANE_BITS[dtype])
    for x_mask, z_mask in np.ndindex(1 << NUM_QUBITS, 1 << NUM_QUBITS):
        if not (x_mask & z_mask).bit_count() & 1:
            continue
        states[:] = rng.normal(size=states.shape)
        state, adjoint = before = (vectors[:, :, 0] + 1j * vectors[:, :, 1]).reshape(2, -1)
        sums = np.zeros((1, 6))
        run_block(
            states,
            a,
            b,
            np.array([(0, 0, GENERAL_AXIS, x_mask, z_mask, NUM_QUBITS, 0, 0)], BLOCK_DTYPE),
            sums,
        )
        images = np.array([expand_matrix(pauli, x_mask, z_mask) @ state for pauli in PAULIS])
        expected_sums = [*(images @ state.conj()).real, *(images @ adjoint.conj()).imag]
        matrix = expand_matrix(np.array([[a, -b.conjugate()], [b, a.conjugate()]]), x_mask, z_mask)
        after = (vectors[:, :, 0] + 1j * vectors[:, :, 1]).reshape(2, -1)
        assert abs(after - before @ matrix.T).max() < tolerance
        assert abs(sums[0] - expected_sums).max() < tolerance
