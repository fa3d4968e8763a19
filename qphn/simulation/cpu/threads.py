"""Distribute a kernel's tiles over threads.

Kernels release the GIL and run on a plain thread pool. Unlike OpenMP, it does not stall when another process
occupies a core, and it is safe after ``fork`` and from several Python threads. Each thread claims the next
*chunk* of tiles from an atomic counter. Chunks do not depend on the thread count, so neither do results.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import torch

from qphn.execution.memory import get_memory_limit
from qphn.simulation.cpu.control import CANCEL_FLAG, create_control
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS, VECTOR_BYTES

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
LANE_BITS = {FLOAT32: FLOAT64_LANE_BITS + 1, FLOAT64: FLOAT64_LANE_BITS}
# An operation is one on a vector. A core executes a few thousand in a microsecond.
_OPERATIONS_PER_CHUNK = 1_600_000 >> FLOAT64_LANE_BITS
_MIN_OPERATIONS_PER_THREAD = 6_000_000 >> FLOAT64_LANE_BITS
_INTERRUPTIBLE_OPERATION_COUNT = 1_000_000_000
_MAX_CHUNK_COUNT = 256
_MAX_RETAINED_BYTES = 1 << 26
_thread_state = threading.local()


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="qphn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def count_buffer_elements(vector_count: int, dtype: np.dtype) -> int:
    """Return the length of an array that holds ``vector_count`` real vectors, and one more for alignment."""
    return (vector_count + 1) * VECTOR_BYTES // dtype.itemsize


def allocate_vectors(vector_count: int, dtype: np.dtype = FLOAT64) -> np.ndarray:
    """Allocate ``vector_count`` uninitialised real vectors."""
    return np.empty(count_buffer_elements(vector_count, dtype), dtype)


def allocate_states(
    state_count: int, amplitude_count: int, dtype: np.dtype, buffer_name: str | None = None
) -> np.ndarray:
    """Allocate uninitialised statevectors as the rows of an array, each starting at a vector boundary.

    With ``buffer_name``, the memory is valid only until this thread's next allocation under that name.
    """
    size = 2 * state_count * amplitude_count
    vector_count = size * dtype.itemsize // VECTOR_BYTES
    buffer = (
        _get_thread_buffer(vector_count, dtype, buffer_name)
        if buffer_name
        else allocate_vectors(vector_count, dtype)
    )
    start = -buffer.ctypes.data % VECTOR_BYTES // dtype.itemsize
    return buffer[start : start + size].reshape(state_count, 2 * amplitude_count)


def count_chunks(tile_count: int, operation_count: int) -> int:
    """Return the number of chunks for ``tile_count`` tiles that take ``operation_count`` in total."""
    if operation_count < _MIN_OPERATIONS_PER_THREAD:
        return min(tile_count, 1)
    return min(tile_count, operation_count // _OPERATIONS_PER_CHUNK, _MAX_CHUNK_COUNT)


def launch_kernel(
    kernel: Callable[..., None],
    arguments: tuple[object, ...],
    *,
    buffer_size: int,
    chunk_count: int,
    operation_count: int,
    dtype: np.dtype = FLOAT64,
) -> None:
    """Call ``kernel(control, buffer, *arguments)`` on up to ``torch.get_num_threads()`` threads.

    Args:
        kernel: A function that processes the chunks that it claims from ``control``.
        arguments: The arguments that all threads share.
        buffer_size: The real vectors in each thread's uninitialised ``buffer``.
        chunk_count: The number of chunks.
        operation_count: The estimated vector operations of all chunks.
        dtype: The dtype of ``buffer``.
    """
    control = create_control(chunk_count)
    if operation_count < _MIN_OPERATIONS_PER_THREAD:
        kernel(control, _get_thread_buffer(buffer_size, dtype), *arguments)
        return

    def run_kernel() -> None:
        kernel(control, _get_thread_buffer(buffer_size, dtype), *arguments)

    thread_count = min(
        torch.get_num_threads(), chunk_count, operation_count // _MIN_OPERATIONS_PER_THREAD + 1
    )
    if VECTOR_BYTES * buffer_size > _MAX_RETAINED_BYTES:
        thread_count = max(1, min(thread_count, get_memory_limit() // (VECTOR_BYTES * buffer_size)))
    # During a long call the calling thread only waits, so that it can receive KeyboardInterrupt.
    runs_in_caller = operation_count < _INTERRUPTIBLE_OPERATION_COUNT
    futures = []
    try:
        for _ in range(thread_count - runs_in_caller):
            futures.append(_get_thread_pool().submit(run_kernel))
        if runs_in_caller:
            run_kernel()
        for future in futures:
            if not (runs_in_caller and future.cancel()):
                future.result()
    except BaseException:
        control[CANCEL_FLAG] = 1
        wait([future for future in futures if not future.cancel()])
        raise


def _get_thread_buffer(vector_count: int, dtype: np.dtype, name: str = "kernel") -> np.ndarray:
    """Return this thread's buffer ``name``. A small one is retained between calls, to avoid page faults."""
    buffer = getattr(_thread_state, name, None)
    if buffer is None or buffer.nbytes <= vector_count * VECTOR_BYTES:
        buffer = allocate_vectors(vector_count)
        if buffer.nbytes <= _MAX_RETAINED_BYTES:
            setattr(_thread_state, name, buffer)
    return buffer if dtype is FLOAT64 else buffer.view(dtype)
