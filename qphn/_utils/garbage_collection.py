"""The garbage collector's settings in a process that qphn owns: a command or a sweep's worker."""

import atexit
import gc


def reduce_collections() -> None:
    """Collect rarely, and not at exit. Scanning torch's and Qiskit's objects takes a third of a command."""
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Freeze all objects, unless a nanobind extension such as Triton would then report leaks."""
    if all(metaclass.__module__ != "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()
