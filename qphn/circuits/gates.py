"""A circuit as a list of gates, and each gate as Pauli rotations and CX."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import Barrier, CircuitInstruction, Instruction, ParameterExpression
from qiskit.circuit.library import CXGate, RXGate, RYGate, RZGate, UnitaryGate
from qiskit.quantum_info import Operator, random_unitary
from qiskit.synthesis import OneQubitEulerDecomposer

IDLE_GATE_NAMES = frozenset({"barrier", "delay", "id"})
_EULER_DECOMPOSER = OneQubitEulerDecomposer("ZYZ")
_ROTATION_GATES = {"rx": RXGate, "ry": RYGate, "rz": RZGate}


class Gate(NamedTuple):
    """An instruction, and the indices of its qubits."""

    operation: Instruction
    qubits: tuple[int, ...]


class BasisGate(NamedTuple):
    """One of ``rx``, ``ry``, ``rz`` and ``cx``. A rotation's angle is a number or an expression."""

    name: str
    qubits: tuple[int, ...]
    angle: Any = None

    def to_gate(self) -> Gate:
        """Return the same gate as a Qiskit instruction."""
        return Gate(CXGate() if self.name == "cx" else _ROTATION_GATES[self.name](self.angle), self.qubits)


_CX = BasisGate("cx", (0, 1))
# Decompositions with fewer rotations than Qiskit's. A rotation without an angle takes the gate's.
_DECOMPOSITIONS = {
    "cz": [BasisGate("ry", (1,), math.pi / 2), _CX, BasisGate("ry", (1,), -math.pi / 2)],
    "rxx": [_CX, BasisGate("rx", (0,)), _CX],
    "ryy": [
        BasisGate("rz", (1,), -math.pi / 2),
        _CX,
        BasisGate("ry", (0,)),
        _CX,
        BasisGate("rz", (1,), math.pi / 2),
    ],
}


def list_gates(circuit: QuantumCircuit, qubits: Sequence[int] | None = None) -> list[Gate]:
    """Return the instructions of ``circuit``, giving its k-th qubit the index ``qubits[k]``."""
    indices = dict(zip(circuit.qubits, range(circuit.num_qubits) if qubits is None else qubits, strict=True))
    return [Gate(item.operation, tuple(indices[qubit] for qubit in item.qubits)) for item in circuit.data]


def circuit_of(gates: Iterable[Gate], num_qubits: int) -> QuantumCircuit:
    """Return the circuit on ``num_qubits`` qubits that applies ``gates`` in order."""
    circuit = QuantumCircuit(num_qubits)
    wires = list(circuit.qubits)
    for operation, qubits in gates:  # Qiskit documents `_append` as public, and it skips the argument checks
        circuit._append(CircuitInstruction(operation, [wires[qubit] for qubit in qubits]))
    return circuit


def find_active_qubits(gates: Iterable[Gate]) -> set[int]:
    """Return the qubits on which any instruction other than a barrier or a delay acts."""
    return {qubit for op, qubits in gates if op.name not in ("barrier", "delay") for qubit in qubits}


def renumber_qubits(gates: Iterable[Gate], new_indices: Mapping[int, int]) -> list[Gate]:
    """Move ``gates`` to ``new_indices``, which must hold every active qubit. Other qubits are dropped."""
    renumbered = []
    for operation, qubits in gates:
        if moved := tuple(new_indices[qubit] for qubit in qubits if qubit in new_indices):
            renumbered.append(Gate(operation if len(moved) == len(qubits) else Barrier(len(moved)), moved))
    return renumbered


def is_unbound(value: object) -> bool:
    """Return whether a gate's parameter depends on a symbol."""
    return isinstance(value, ParameterExpression) and value.num_parameters > 0


def decompose_gate(gate: Gate) -> Iterator[BasisGate]:
    """Yield a gate of a lowered circuit as rotations and CX, exactly up to its global phase."""
    operation, qubits = gate
    name, params = operation.name, operation.params
    if name in ("rx", "ry", "rz", "cx"):
        yield BasisGate(name, qubits, *params)
    elif name in ("p", "u1"):
        yield BasisGate("rz", qubits, *params)
    elif name in _DECOMPOSITIONS:
        for basis_name, wires, angle in _DECOMPOSITIONS[name]:
            angle = params[0] if angle is None and basis_name != "cx" else angle
            yield BasisGate(basis_name, tuple(qubits[wire] for wire in wires), angle)
    elif name == "u" or (
        len(qubits) == 1 and name not in IDLE_GATE_NAMES and not any(map(is_unbound, params))
    ):
        theta, phi, lam = params if name == "u" else _EULER_DECOMPOSER.angles(Operator(operation).data)
        for axis, angle in (("rz", lam), ("ry", theta), ("rz", phi)):
            if is_unbound(angle) or angle != 0:
                yield BasisGate(axis, qubits, angle)
    elif qubits and name not in IDLE_GATE_NAMES:
        for definition in _get_exact_definitions(operation):
            for inner in list_gates(definition, qubits):
                yield from decompose_gate(inner)


def _get_exact_definitions(operation: Instruction) -> list[QuantumCircuit]:
    """Return circuits whose product is ``operation``.

    Qiskit's synthesis rounds a matrix that is within about 1e-5 of a simpler one. Such a matrix is split into
    two random factors, which it synthesises exactly.
    """
    if not isinstance(operation, UnitaryGate):
        return [operation.definition]
    matrix = Operator(operation)
    if matrix.equiv(operation.definition, rtol=0, atol=1e-12):
        return [operation.definition]
    first = random_unitary(2**operation.num_qubits, seed=0)
    return [UnitaryGate(factor).definition for factor in (first, matrix @ first.adjoint())]
