"""Outcome probabilities of a statevector, and the adjoint state that starts their gradient.

Each function does nothing if ``outcome_map`` is ``None``.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.jit import jit_inline, jit_internal
from qphn.simulation.cpu.simd import (
    broadcast_like,
    conj,
    extract_lane,
    get_lane_bits,
    insert_lane,
    make_complex,
)
from qphn.simulation.cpu.tiles import Tile, locate_element
from qphn.simulation.planning.outcomes import LOW_INDEX_BITS, OutcomeMap


@jit_inline
def _get_outcome(outcome_map: OutcomeMap, index: int) -> int:
    return outcome_map.low[index & ((1 << LOW_INDEX_BITS) - 1)] ^ outcome_map.high[index >> LOW_INDEX_BITS]


@jit_internal
def accumulate_probabilities(
    bra: Any,
    state: Any,
    span: tuple[int, int],
    outcome_map: OutcomeMap | None,
    probabilities: np.ndarray,
    tile: Tile,
) -> None:
    """Add Re(bra* · state) of each amplitude in ``span`` to its outcome's column."""
    if outcome_map is None:
        return
    lane_bits = get_lane_bits(state)
    for i in range(span[0], span[1]):
        squares = (conj(bra[i]) * state[i]).re
        for lane in range(1 << lane_bits):
            row, index = locate_element(tile, i, lane, lane_bits)
            if row < len(probabilities):
                probabilities[row, _get_outcome(outcome_map, index)] += extract_lane(squares, lane)


@jit_internal
def apply_outcome_weights(
    state: Any,
    adjoint: Any,
    span: tuple[int, int],
    outcome_map: OutcomeMap | None,
    grad_outputs: np.ndarray,
    tile: Tile,
) -> None:
    """In ``span``, set ``adjoint`` to ``state`` times ``grad_outputs`` at each amplitude's outcome."""
    if outcome_map is None:
        return
    zero, lane_bits = broadcast_like(state, 0.0), get_lane_bits(state)
    for i in range(span[0], span[1]):
        weights = zero
        for lane in range(1 << lane_bits):
            row, index = locate_element(tile, i, lane, lane_bits)
            if row < len(grad_outputs):
                weights = insert_lane(weights, grad_outputs[row, _get_outcome(outcome_map, index)], lane)
        adjoint[i] = make_complex(weights, zero) * state[i]
