"""The ``control`` array, through which a kernel's threads claim chunks and are cancelled.

Kernels call ``claim_chunk`` inside ``while True``, since numba fails on ``:=`` in a loop's condition.
"""

import numpy as np

from qphn.simulation.cpu.jit import jit_inline
from qphn.simulation.cpu.simd import fetch_add

_NEXT_CHUNK, _CHUNK_COUNT, CANCEL_FLAG = range(3)


def create_control(chunk_count: int) -> np.ndarray:
    """Return the control array of a call with ``chunk_count`` chunks."""
    control = np.zeros(3, dtype=np.int64)
    control[_CHUNK_COUNT] = chunk_count
    return control


@jit_inline
def claim_chunk(control: np.ndarray) -> int:
    """Return the index of the next unclaimed chunk, or -1 if there is none or the call is cancelled."""
    chunk = fetch_add(control, 1)
    return chunk if chunk < control[_CHUNK_COUNT] and not control[CANCEL_FLAG] else -1


@jit_inline
def get_tile_range(control: np.ndarray, chunk: int, row_count: int, row_bits: int) -> range:
    """Return the indices of a chunk's tiles, each of which has ``2 ** row_bits`` rows."""
    tile_count, chunk_count = -(-row_count >> row_bits), control[_CHUNK_COUNT]
    return range(chunk * tile_count // chunk_count, (chunk + 1) * tile_count // chunk_count)
