"""Move a tile of rows between arrays and lanes, and compute the sines and cosines of its angles."""

import math
from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.jit import jit_inline, jit_internal
from qphn.simulation.cpu.simd import (
    FLOAT64_LANE_BITS,
    FLOAT64_LANE_COUNT,
    broadcast_float64,
    broadcast_like,
    extract_lane,
    fma,
    get_lane_bits,
    insert_lane,
    make_complex,
    pack_float64,
    rint,
)

# Taylor coefficients in r², from the highest order. For |r| ≤ π/2 the truncation error is below rounding.
_COSINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k) for k in range(11, -1, -1))
_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1))
_TAU_ROUNDING_ERROR = 2 * math.sin(math.pi)  # 2π - math.tau
_NO_ROW_BITS = 0


class Tile(NamedTuple):
    """The ``2 ** row_bits`` rows from ``first_row``.

    With ``row_bits`` equal to the vector's lane bits, each lane holds one row. With ``row_bits == 0``, all
    lanes belong to one row and hold different amplitudes.
    """

    first_row: int
    row_bits: int


@jit_inline
def make_row_tile(row: int) -> Tile:
    """Return the tile in which all lanes belong to ``row``."""
    return Tile(row, int(_NO_ROW_BITS))  # int() avoids a second compilation of callees for the literal 0


@jit_inline
def locate_element(tile: Tile, vector_index: int, lane: int, lane_bits: int) -> tuple[int, int]:
    """Return the row and the amplitude's index that one lane of a vector of the tile's state holds."""
    if tile.row_bits:
        return tile.first_row + lane, vector_index
    return tile.first_row, vector_index << lane_bits | lane


@jit_inline
def gather_column(template: Any, array: np.ndarray, tile: Tile, column: int) -> Any:
    """Return each lane's entry of ``array[:, column]``, or zero for a row past the end."""
    vector = broadcast_like(template, 0.0)
    for lane in range(1 << get_lane_bits(template)):
        row = tile.first_row + (lane if tile.row_bits else 0)
        if row < len(array):
            vector = insert_lane(vector, array[row, column], lane)
    return vector


@jit_inline
def scatter_column(array: np.ndarray, tile: Tile, column: int, vector: Any) -> None:
    """Add each lane of ``vector`` to its row's entry of ``array[:, column]``."""
    for lane in range(1 << get_lane_bits(vector)):
        row = tile.first_row + (lane if tile.row_bits else 0)
        if row < len(array):
            array[row, column] += extract_lane(vector, lane)


@jit_inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Run Horner's scheme on the odd and the even powers apart, which halves its latency."""
    square, odd, even = x * x, broadcast_float64(coefficients[0]), broadcast_float64(coefficients[1])
    for k in range(2, len(coefficients), 2):
        odd = fma(odd, square, broadcast_float64(coefficients[k]))
        even = fma(even, square, broadcast_float64(coefficients[k + 1]))
    return fma(odd, x, even)


@jit_internal
def compute_phase(angle: Any) -> Any:
    """Return ±exp(i·angle/2) for a float64 vector. In a rotation, the sign is a global phase."""
    # The second range reduction removes the rounding error of the first when abs(angle) > 1e15.
    for _ in range(2):
        period_count = rint(angle * (1 / math.tau))
        angle = fma(period_count, broadcast_float64(-math.tau), angle)
        angle = fma(period_count, broadcast_float64(-_TAU_ROUNDING_ERROR), angle)
    half_angle = angle * 0.5
    square = half_angle * half_angle
    sine = _evaluate_polynomial(_SINE_COEFFICIENTS, square) * half_angle
    return make_complex(_evaluate_polynomial(_COSINE_COEFFICIENTS, square), sine)


@jit_inline
def load_row_phases(phases: Any, per_row: np.ndarray, tile: Tile) -> None:
    """Set ``phases[k]`` to the phase of column k of the tile's rows of ``per_row``, computed in float64."""
    zero, upper_tile = broadcast_float64(0.0), Tile(tile.first_row + FLOAT64_LANE_COUNT, tile.row_bits)
    for k in range(per_row.shape[1]):
        lower = upper = compute_phase(gather_column(zero, per_row, tile, k))
        if get_lane_bits(phases) > FLOAT64_LANE_BITS and tile.row_bits:
            upper = compute_phase(gather_column(zero, per_row, upper_tile, k))
        phases[k] = pack_float64(phases, lower, upper)


@jit_internal
def load_shared_phases(phases: Any, start: int, shared: np.ndarray) -> None:
    """Set ``phases[start + k]`` to the phase of ``shared[k]``, computed in float64."""
    for k in range(len(shared)):
        phase = compute_phase(broadcast_float64(shared[k]))
        phases[start + k] = pack_float64(phases, phase, phase)
