"""Choosing the client for a mode: a device, a device's name, a ``Batch`` or a ``Session``."""

from collections.abc import Callable

from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Session

from qphn._compat.ibm_runtime import get_session_backend
from qphn.ibm.accounts import find_backend, is_fake_name
from qphn.ibm.clients.base import JobSubmitter
from qphn.ibm.clients.cloud import CloudJobSubmitter
from qphn.ibm.clients.local import LocalJobSubmitter
from qphn.transpilation.devices import is_ibm_backend

type Mode = str | BackendV2 | Session


def is_billed(mode: Mode) -> bool:
    """Return whether jobs in ``mode`` cost QPU time."""
    backend = _get_backend(mode)
    return not is_fake_name(backend) if isinstance(backend, str) else is_ibm_backend(backend)


def create_job_client(mode: Mode, derive_seed: Callable[[str], int]) -> JobSubmitter:
    """Return the service's client for a real device; for any other, local mode, seeded by each job's name."""
    backend = _get_backend(find_backend(mode) if isinstance(mode, str) else mode)
    if is_ibm_backend(backend):
        return CloudJobSubmitter(backend, mode if isinstance(mode, Session) else None)
    return LocalJobSubmitter(backend, derive_seed)


def _get_backend(mode: Mode) -> str | BackendV2:
    backend = get_session_backend(mode) if isinstance(mode, Session) else mode
    if not isinstance(backend, BackendV2 | str):
        raise TypeError(f"mode must be a device or its name, a Batch or a Session, got {type(mode).__name__}")
    return backend
