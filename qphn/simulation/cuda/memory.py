"""Divide rows into chunks that fit in a GPU's memory."""

from typing import NamedTuple

import torch

# A chunk of this size fills any GPU. Since it does not depend on the free memory, neither do the rounding
# errors of a sum over chunks, unless less than this is free.
TARGET_CHUNK_BYTES = 1 << 30
# Reading the free memory takes longer than a simulation of this size, so it is assumed to fit.
UNCHECKED_BYTES = 1 << 28

_last_available_bytes: dict[torch.device, int] = {}


class RowCost(NamedTuple):
    """The memory of the fewest rows that can be simulated together.

    Attributes:
        tape_bytes: What the forward pass can keep for the adjoint pass.
        total_bytes: What the pass needs while it runs, ``tape_bytes`` included.
    """

    row_count: int
    tape_bytes: int
    total_bytes: int


class ChunkPlan(NamedTuple):
    """The rows of each chunk, and the number of chunks whose tape is kept. The others are recomputed."""

    row_count: int
    tape_count: int


def get_available_bytes(device: torch.device) -> int:
    """Return the device's free memory, plus what torch's allocator holds but does not use."""
    # While a CUDA graph is captured, reuse the value from the warm-up step and make no call to the driver.
    if device not in _last_available_bytes or not torch.cuda.is_current_stream_capturing():
        unused_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        _last_available_bytes[device] = torch.cuda.mem_get_info(device)[0] + unused_bytes
    return _last_available_bytes[device]


def plan_chunks(row_count: int, cost: RowCost, num_qubits: int, device: torch.device) -> ChunkPlan:
    """Return the chunks for ``row_count`` rows.

    Raises:
        ValueError: If the available memory does not hold ``cost.total_bytes``.
    """
    unit_count = -(-row_count // cost.row_count)
    if unit_count * cost.total_bytes <= UNCHECKED_BYTES:
        return ChunkPlan(row_count, 1)
    available = get_available_bytes(device)
    if cost.total_bytes > available:
        raise ValueError(
            f"the circuit entangles {num_qubits} qubits, whose simulation needs "
            f"{cost.total_bytes / 2**30:,.1f} GiB, but {available / 2**30:,.1f} GiB are free on {device}: "
            "use fewer qubits, float32, or the CPU"
        )
    chunk_units = max(1, min(unit_count, min(TARGET_CHUNK_BYTES, available // 2) // cost.total_bytes))
    # Tapes take at most half of what the running chunk leaves, so that the rest of the model has memory too.
    spare_bytes = (available - chunk_units * cost.total_bytes) // 2
    tape_count = 1 if chunk_units == unit_count else spare_bytes // (chunk_units * cost.tape_bytes)
    return ChunkPlan(chunk_units * cost.row_count, tape_count)
