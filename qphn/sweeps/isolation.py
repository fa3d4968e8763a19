"""Executing one run reproducibly, whether in this process, in a worker or on a cluster."""

import contextlib
import importlib
import io
import operator
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType, LazyImportType
from typing import NamedTuple

import cloudpickle
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from qphn._utils.introspection import is_user_package, resolve_lazy_import
from qphn._utils.random_state import fork_torch_rng

# Global generators and thread counts belong to the process, so a Dask worker's threads run one at a time.
_PROCESS_STATE_LOCK = threading.RLock()
# In a worker: the modification time of each of the user's source files when a run first imported it.
_SOURCE_TIMES: dict[str, int | None] = {}


class Failure(NamedTuple):
    """The error of a run that returned no result."""

    error: str
    traceback: str = ""


type RunResult = dict[str, np.ndarray | float | str]
type Outcome = RunResult | Failure


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if isinstance(value, LazyImportType):  # cloudpickle cannot pickle a pending lazy import
            return operator.getitem, ([resolve_lazy_import(value)], 0)
        return super().reducer_override(value)


def serialize_function(function: Callable[..., object]) -> bytes:
    """Pickle a function and the values that it holds, for ``run_isolated``."""
    _Pickler(file := io.BytesIO()).dump(function)
    return file.getvalue()


def run_isolated(serialized_function: bytes, seed: int, dtype: torch.dtype, caller_pid: int) -> Outcome:
    """Call a fresh copy of a function with ``seed``, on one thread and with the caller's default dtype."""
    try:
        with (
            _PROCESS_STATE_LOCK,
            _reload_edited_modules() if os.getpid() != caller_pid else contextlib.nullcontext(),
            _seed_global_generators(seed),
            _limit_to_one_thread(),
            _set_default_dtype(dtype),
            _reraise_interrupt(),
        ):
            return _convert_result(pickle.loads(serialized_function)(seed=seed))
    except (Exception, SystemExit) as error:
        return Failure(f"{type(error).__name__}: {' '.join(str(error).split())}", traceback.format_exc())


def _convert_result(result: object) -> RunResult:
    """Return a result's values as Python numbers, strings and NumPy arrays."""
    if not isinstance(result, Mapping):
        raise TypeError(f"a run must return a dict of numbers, text and arrays, got {type(result).__name__}")
    converted: RunResult = {}
    for name, value in result.items():
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
        if array.dtype.kind not in "biuf" and not isinstance(value, str):
            raise TypeError(
                f"the result {name!r} must be a real number, text or an array of real numbers, "
                f"got {type(value).__name__}"
            )
        converted[str(name)] = array if array.ndim else array.item()
    return converted


@contextlib.contextmanager
def _reload_edited_modules() -> Iterator[None]:
    """Unload the user's modules if one was edited. A worker outlives a sweep, and would run the old code."""
    if any(_get_modification_time(file) != time for file, time in _SOURCE_TIMES.items()):
        for name in _find_user_sources():
            del sys.modules[name]
        _SOURCE_TIMES.clear()
        importlib.invalidate_caches()
    try:
        yield
    finally:
        for file in _find_user_sources().values():
            _SOURCE_TIMES.setdefault(file, _get_modification_time(file))


def _find_user_sources() -> dict[str, str]:
    return {
        name: file
        for name, module in sys.modules.copy().items()
        if not name.startswith("__")
        and (file := getattr(module, "__dict__", {}).get("__file__"))
        and is_user_package(name.partition(".")[0])
    }


def _get_modification_time(file: str) -> int | None:
    try:
        return Path(file).stat().st_mtime_ns
    except OSError:
        return None


@contextlib.contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed NumPy's and torch's generators. Dask draws from Python's ``random``, so seeding it is futile."""
    numpy_state = np.random.get_state()  # noqa: NPY002
    with fork_torch_rng(seed, range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()):
        try:
            np.random.seed(seed)  # noqa: NPY002
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002


@contextlib.contextmanager
def _limit_to_one_thread() -> Iterator[None]:
    """Use one thread, since the rounding of a sum depends on how it is split over threads."""
    thread_count = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(thread_count)


@contextlib.contextmanager
def _set_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Set the default dtype, which a worker does not inherit, and enable gradients."""
    previous_dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(dtype)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(previous_dtype)


@contextlib.contextmanager
def _reraise_interrupt() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` on exit if the run caught one, as ``fit`` does, to discard its result."""
    previous_handler, interrupted = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return

    def handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        previous_handler(signal_number, frame)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupted:
            raise KeyboardInterrupt
