"""The memory limit of a simulation."""

import functools
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


@functools.cache
def get_memory_limit() -> int:
    """Return the bytes that a simulation may allocate: half of the machine's or the container's memory."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits()]) // 2


def check_memory(num_qubits: int, *, noisy: bool, copies: int = 2) -> None:
    """Raise ``ValueError`` unless ``copies`` states of ``num_qubits`` connected qubits fit in memory."""
    if not fits_memory(num_qubits * (2 if noisy else 1), copies):
        raise make_width_error(num_qubits, noisy=noisy, copies=copies)


def check_outcome_memory(bit_count: int, *, copies: int) -> None:
    """Raise ``ValueError`` unless ``copies`` complex numbers fit for each outcome of ``bit_count`` bits."""
    if not fits_memory(bit_count, copies):
        raise ValueError(
            f"sampling these observables needs the joint distribution of {bit_count} bits, but this "
            f"machine's memory holds that of at most {_count_max_bits(copies)}: use shots=None, observables "
            'with fewer independent terms, or qphn.Aer(shots=..., method="matrix_product_state")'
        )


def make_width_error(num_qubits: int, *, noisy: bool, copies: int) -> ValueError:
    """Return the error for a state that does not fit in memory, which names the alternatives."""
    remedy = (
        "a shallower circuit, which qphn.Simulator contracts exactly; only readout and coherent errors, "
        'which need no density matrix; qphn.Aer(shots=..., method="matrix_product_state") or '
        'method="statevector", which sample trajectories'
        if noisy
        else 'a shallower circuit with local observables; qphn.Aer(method="matrix_product_state")'
    )
    return ValueError(
        f"the circuit entangles {num_qubits} qubits, but this machine's memory holds the "
        f"{'density matrix' if noisy else 'state vector'} of at most "
        f"{_count_max_bits(copies) // (2 if noisy else 1)}. Use fewer qubits; {remedy}; or a device through "
        "qphn.Runtime"
    )


def fits_memory(bit_count: int, copies: int) -> bool:
    """Return whether ``copies`` arrays of ``2**bit_count`` complex numbers fit in memory."""
    is_small = 16 * copies << bit_count <= 1 << 24  # too small to read the limit for
    return is_small or bit_count <= _count_max_bits(copies)


def _count_max_bits(copies: int) -> int:
    return (get_memory_limit() // (16 * copies)).bit_length() - 1


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control group and its ancestors, in cgroup v1 or v2."""
    if not CGROUP_MEMBERSHIP_PATH.exists():
        return []
    paths = []
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            relative = Path(group.lstrip("/"))
            paths += [CGROUP_ROOT / controllers / parent / name for parent in (relative, *relative.parents)]
    limits = (path.read_text().strip() for path in paths if path.exists())
    return [int(limit) for limit in limits if limit.isdigit()]
