"""Finding the angles whose gradient is zero for all values of the other angles.

For each qubit, a pass tracks which of I, X, Y and Z can appear there: forwards in the Pauli expansion of the
state, and backwards in that of the observables. A rotation about P has no effect if either pass finds only I
and P on its qubit. That covers gates outside the light cone, RZ on the state 0 and RZ before a Z measurement.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Instruction
from qiskit.quantum_info import PTM, Operator, SparsePauliOp, SuperOp

from qphn.circuits.gates import IDLE_GATE_NAMES, Gate, decompose_gate, is_unbound
from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.observables import PauliSums, PauliTerm

_PAULI_INDICES = {"X": 1, "Y": 2, "Z": 3}
_TOLERANCE = 1e-14


class _Transition(NamedTuple):
    """A gate, as the Paulis that it can map each Pauli to. A rotation lists its axis and its angles."""

    qubits: tuple[int, ...]
    pattern: bytes  # the nonzero entries of the Pauli transfer matrix
    axis: int = 0
    angle_indices: Sequence[int] = ()


def find_effective_angles(circuit: LoweredCircuit, observables: Sequence[SparsePauliOp]) -> np.ndarray:
    """Return a boolean mask of the angles that can change the noiseless value of an observable."""
    return find_effective_gate_angles(
        circuit.gates, PauliSums.from_observables(observables).terms, circuit.angle_count
    )


def find_effective_gate_angles(
    gates: Sequence[Gate], terms: Iterable[PauliTerm], angle_count: int
) -> np.ndarray:
    """Return a boolean mask of the angles that can change one of ``terms``. ``gates`` may hold channels."""
    transitions = [transition for gate in gates for transition in _convert_gate(gate)]
    observed: dict[int, frozenset[int]] = defaultdict(lambda: frozenset({0}))
    for qubit, axis in itertools.chain.from_iterable(terms):
        observed[qubit] |= {_PAULI_INDICES[axis]}
    changes_state = _propagate_paulis(transitions, defaultdict(lambda: frozenset({0, 3})), backward=False)
    changes_terms = _propagate_paulis(transitions[::-1], observed, backward=True)[::-1]
    mask = np.zeros(angle_count, dtype=bool)
    for transition in itertools.compress(transitions, np.logical_and(changes_state, changes_terms)):
        mask[list(transition.angle_indices)] = True
    return mask


def _propagate_paulis(
    transitions: Sequence[_Transition], paulis: dict[int, frozenset[int]], *, backward: bool
) -> list[bool]:
    """Update ``paulis``; return whether each transition met a Pauli other than I and its axis."""
    is_effective = []
    for qubits, pattern, axis, _ in transitions:
        is_effective.append(not paulis[qubits[0]] <= {0, axis})
        updated = _apply_pattern(pattern, tuple(paulis[qubit] for qubit in qubits), backward)
        paulis.update(zip(qubits, updated, strict=True))
    return is_effective


@functools.lru_cache(4096)
def _apply_pattern(
    pattern: bytes, paulis: tuple[frozenset[int], ...], backward: bool
) -> list[frozenset[int]]:
    matrix = np.frombuffer(pattern, bool).reshape(4 ** len(paulis), -1)
    sources = [sum(p << 2 * k for k, p in enumerate(string)) for string in itertools.product(*paulis)]
    targets = np.flatnonzero((matrix.T if backward else matrix)[:, sources].any(axis=1))
    return [frozenset((targets >> 2 * k & 3).tolist()) for k in range(len(paulis))]


def _convert_gate(gate: Gate) -> Iterator[_Transition]:
    operation, qubits = gate
    if operation.name in IDLE_GATE_NAMES:
        return
    if operation.name == "superop" or (len(qubits) <= 2 and not any(map(is_unbound, operation.params))):
        yield _Transition(qubits, _get_pattern(operation))
        return
    for basis_gate in decompose_gate(gate):
        if is_unbound(basis_gate.angle):
            generic = basis_gate._replace(angle=1.0).to_gate().operation
            indices = [parameter.index for parameter in basis_gate.angle.parameters]
            yield _Transition(
                basis_gate.qubits, _get_pattern(generic), " xyz".index(basis_gate.name[1]), indices
            )
        else:
            yield _Transition(basis_gate.qubits, _get_pattern(basis_gate.to_gate().operation))


def _get_pattern(operation: Instruction) -> bytes:
    if operation.name == "superop":
        return _compute_pattern(operation.params[0].tobytes(), operation.num_qubits, is_channel=True)
    return _compute_pattern(
        operation.to_matrix().astype(complex).tobytes(), operation.num_qubits, is_channel=False
    )


@functools.lru_cache(1024)
def _compute_pattern(data: bytes, num_qubits: int, *, is_channel: bool) -> bytes:
    matrix = np.frombuffer(data, complex).reshape((4 if is_channel else 2) ** num_qubits, -1)
    return (np.abs(PTM(SuperOp(matrix) if is_channel else Operator(matrix)).data) > _TOLERANCE).tobytes()
