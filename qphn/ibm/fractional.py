r"""Fractional ``rzz`` gates, whose angle the service accepts only in (0, π/2].

With θ = kπ + φ and abs(φ) ≤ π/2, RZZ(θ) is RZ(kπ) on both qubits and then RZZ(φ), up to a global phase.
RX(π) on one qubit, before and after, negates φ.
"""

import math
from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Parameter
from qiskit.circuit.library import RXGate, RZGate, RZZGate

from qphn.circuits.gates import Gate, is_unbound

_MARGIN = 1e-6  # keeps an angle inside the range after the service rounds it to float32


def fold_rzz_gates(gates: Sequence[Gate]) -> list[Gate]:
    """Replace each ``rzz`` by five gates, whose angles ``fold_rzz_angles`` computes."""
    folded: list[Gate] = []
    for operation, qubits in gates:
        if operation.name != "rzz":
            folded.append(Gate(operation, qubits))
            continue
        angle, first, second = Parameter("angle"), qubits[:1], qubits[1:]
        folded += [Gate(RZGate(angle), first), Gate(RZGate(angle), second), Gate(RXGate(angle), first)]
        folded += [Gate(RZZGate(angle), qubits), Gate(RXGate(angle), first)]
    return folded


def fold_rzz_angles(gates: Sequence[Gate], angles: np.ndarray) -> np.ndarray:
    """Map the unbound ``angles`` ``(row_count, angle_count)`` of ``gates`` to the folded gates' angles."""
    columns, remaining = [], iter(angles.T)
    for operation, _ in gates:
        if operation.name != "rzz":
            columns += [next(remaining) for value in operation.params if is_unbound(value)]
            continue
        (value,) = operation.params
        angle = next(remaining) if is_unbound(value) else np.full(len(angles), float(value))
        period_count = np.round(angle / math.pi)
        remainder = angle - period_count * math.pi
        z_angle, x_angle = math.pi * (period_count % 2), math.pi * (remainder < 0)
        columns += [
            z_angle,
            z_angle,
            x_angle,
            np.clip(abs(remainder), _MARGIN, math.pi / 2 - _MARGIN),
            x_angle,
        ]
    return np.column_stack(columns)
