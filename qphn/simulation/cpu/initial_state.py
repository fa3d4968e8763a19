"""Prepare a tile's initial state, and read the gradient by its amplitudes from the adjoint state."""

from typing import Any

import numpy as np

from qphn.simulation.cpu.jit import jit_inline, jit_internal
from qphn.simulation.cpu.simd import broadcast_like, extract_lane, get_lane_bits, insert_lane, make_complex
from qphn.simulation.cpu.tiles import Tile, locate_element


@jit_inline
def prepare_zero_state(state: Any, vector_count: int, row_bits: int) -> None:
    """Set each row's state to |0…0⟩."""
    zero = broadcast_like(state, 0.0)
    for i in range(vector_count):
        state[i] = make_complex(zero, zero)
    state[0] = make_complex(zero + 1.0 if row_bits else insert_lane(zero, 1.0, 0), zero)


@jit_internal
def load_initial_amplitudes(state: Any, amplitudes: np.ndarray, tile: Tile) -> None:
    """Overwrite the first amplitudes of each row's state with that row of the real array ``amplitudes``."""
    zero, lane_bits = broadcast_like(state, 0.0), get_lane_bits(state)
    for i in range(_count_amplitude_vectors(amplitudes, tile, lane_bits)):
        vector = zero
        for lane in range(1 << lane_bits):
            row, index = locate_element(tile, i, lane, lane_bits)
            if row < amplitudes.shape[0] and index < amplitudes.shape[1]:
                vector = insert_lane(vector, amplitudes[row, index], lane)
        state[i] = make_complex(vector, zero)


@jit_internal
def store_amplitude_gradients(adjoint: Any, gradients: np.ndarray, tile: Tile) -> None:
    """Add 2·Re(adjoint) to ``gradients``, once the reverse pass has reached the initial state."""
    lane_bits = get_lane_bits(adjoint)
    for i in range(_count_amplitude_vectors(gradients, tile, lane_bits)):
        vector = adjoint[i].re * 2.0
        for lane in range(1 << lane_bits):
            row, index = locate_element(tile, i, lane, lane_bits)
            if row < gradients.shape[0] and index < gradients.shape[1]:
                gradients[row, index] += extract_lane(vector, lane)


@jit_inline
def _count_amplitude_vectors(amplitudes: np.ndarray, tile: Tile, lane_bits: int) -> int:
    return -(-(amplitudes.shape[1] << tile.row_bits) >> lane_bits)
