"""Logging in with one of Qiskit's saved accounts, and finding a device by its name."""

import threading
from concurrent.futures import Future

from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.accounts import AccountNotFoundError
from qiskit_ibm_runtime.exceptions import IBMInputValueError

from qphn.errors import ServiceError
from qphn.ibm import transport
from qphn.transpilation.devices import fake_device


def is_fake_name(name: str) -> bool:
    """Return whether ``name`` is that of a fake device."""
    return name.strip().lower().startswith("fake")


def find_backend(name: str, *, account: str | None = None, instance: str | None = None) -> BackendV2:
    """Return a fake device, or a real one through the saved ``account``; by default Qiskit's choice."""
    if is_fake_name(name):
        return fake_device(name)
    service = open_service(account, instance)
    with transport.use_retry_adapter(service, f"find the device {name}"):
        if backends := service.backends(name):
            return backends[0]
        names = [backend.name for backend in service.backends()]
    if not names:
        raise ServiceError("IBM lists no device for this account: check its instance, or try again later")
    raise ValueError(f"this account has no device called {name!r}; try {', '.join(names)}, or fake_kingston")


def open_service(account: str | None, instance: str | None) -> QiskitRuntimeService:
    """Log in. The client has no timeout here and only reads, so it runs in a daemon thread."""
    future: Future[QiskitRuntimeService] = Future()

    def log_in() -> None:
        try:
            future.set_result(QiskitRuntimeService(name=account, instance=instance))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=log_in, daemon=True).start()
    try:
        return future.result(transport.REQUEST_TIMEOUT_SECONDS)
    except AccountNotFoundError:
        raise ValueError(
            f"no IBM account{f' called {account!r}' if account else ''} is saved: run "
            "QiskitRuntimeService.save_account(token=..., instance=...) once, or use the device fake_kingston"
        ) from None
    except IBMInputValueError as error:
        raise ValueError(
            f"the IBM account cannot be used with instance={instance!r}: {error.message}"
        ) from None
    except TimeoutError:
        raise ServiceError("IBM did not answer the login: check the network, and try again") from None
    except QiskitError, OSError:  # their messages may quote the key
        raise ServiceError(
            "IBM rejected the login, or is unreachable: check the saved API key and the network"
        ) from None
