"""Recognising IBM devices, and finding their offline snapshots by name."""

import difflib
import sys

from qiskit.providers import BackendV2
lazy from qiskit_ibm_runtime import fake_provider


def is_ibm_backend(device: object) -> bool:
    """Return whether ``device`` is a real IBM device, which holds an API key and bills QPU time."""
    runtime = sys.modules.get("qiskit_ibm_runtime")  # no such device exists before the client is imported
    return runtime is not None and isinstance(device, runtime.IBMBackend)


def fake_device(name: str) -> BackendV2:
    """Return the offline snapshot of an IBM device.

    Args:
        name: The snapshot's name, such as ``"fake_kingston"``.

    Raises:
        ValueError: If there is none by that name. The message lists similar names.
    """
    members = (getattr(fake_provider, member) for member in dir(fake_provider))
    classes = {member.backend_name: member for member in members if getattr(member, "backend_name", None)}
    if (device_class := classes.get(name.strip().lower())) is None:
        similar = difflib.get_close_matches("fake_" + name.lower().removeprefix("fake_"), classes, cutoff=0.5)
        raise ValueError(
            f"there is no fake device called {name!r}; try {', '.join(similar or sorted(classes))}"
        )
    return device_class()
