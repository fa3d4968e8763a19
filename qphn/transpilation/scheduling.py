"""As-late-as-possible scheduling, which makes idle time explicit."""

import math
from collections import defaultdict
from collections.abc import Sequence

from qiskit.circuit import Delay, Instruction
from qiskit.transpiler import Target
from qiskit.utils import apply_prefix

from qphn.circuits.gates import Gate

_MIN_IDLE_SECONDS = 1e-15  # shorter gaps are rounding errors


def schedule_gates(gates: Sequence[Gate], target: Target) -> tuple[list[Gate], float]:
    """Start each gate as late as possible, and fill each idle period with a delay in seconds.

    Args:
        gates: Gates on the physical qubits of ``target``, final measurements included. One that has no
            duration there takes no time.
        target: The device.

    Returns:
        The gates and delays, and the circuit's duration in seconds.
    """
    elapsed: dict[int, float] = defaultdict(float)  # for each qubit, the time from its next gate to the end
    reversed_gates: list[Gate] = []

    def pad_qubits(qubits: Sequence[int], until: float) -> None:
        gaps = ((qubit, until - elapsed[qubit]) for qubit in qubits)
        reversed_gates.extend(
            Gate(Delay(gap, "s"), (qubit,)) for qubit, gap in gaps if gap > _MIN_IDLE_SECONDS
        )

    for gate in reversed(gates):
        end = max(elapsed[qubit] for qubit in gate.qubits)
        pad_qubits(gate.qubits, end)
        reversed_gates.append(gate)
        elapsed.update(dict.fromkeys(gate.qubits, end + _get_duration(gate, target)))
    duration = max(elapsed.values(), default=0.0)
    pad_qubits(list(elapsed), duration)
    return reversed_gates[::-1], duration


def get_delay_seconds(delay: Instruction, dt: float | None) -> float:
    """Return a delay's duration in seconds, given the device's time step ``dt``."""
    if delay.unit != "dt":
        return apply_prefix(float(delay.duration), delay.unit)
    if dt is None:
        raise ValueError(
            f"the delay of {delay.duration} dt needs a device with a time step: give it in seconds"
        )
    return float(delay.duration) * dt


def align_delays(gates: Sequence[Gate], target: Target) -> list[Gate]:
    """Round each delay to a whole number of the time steps on which the device can start an instruction."""
    if target.dt is None:
        return list(gates)
    step = math.lcm(target.pulse_alignment, target.acquire_alignment)
    return [
        Gate(Delay(step * round(get_delay_seconds(op, target.dt) / target.dt / step)), qubits)
        if op.name == "delay"
        else Gate(op, qubits)
        for op, qubits in gates
    ]


def _get_duration(gate: Gate, target: Target) -> float:
    operation, qubits = gate
    if operation.name == "delay":
        return get_delay_seconds(operation, target.dt)
    properties = target[operation.name].get(qubits) if operation.name in target else None
    seconds = (properties and properties.duration) or 0.0
    return round(seconds / target.dt) * target.dt if target.dt else seconds
