"""A circuit with channels as a tensor network in the Pauli basis.

Each *leg* is a segment of a qubit's wire, and has dimension four: I, X, Y and Z. All fixed gates and channels
are multiplied into the nodes, one for each run of gates on the same qubits. A leg that has free rotations
carries them as a *block*, a list of factors.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Instruction
from qiskit.quantum_info import Operator, pauli_basis

from qphn.circuits.gates import IDLE_GATE_NAMES, Gate, decompose_gate, is_unbound
from qphn.simulation.planning.partition import MeasuredSubcircuit
from qphn.simulation.planning.program import ROTATION_AXES
from qphn.simulation.planning.registers import Register

_ZERO_STATE = np.array([1.0, 0, 0, 1])
_PROJECTORS = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])  # from Pauli coefficients to P(0) and P(1)


class Rotation(NamedTuple):
    """A rotation about ``axis`` by the free angle ``angle_index``."""

    axis: int
    angle_index: int


type Factor = np.ndarray | Rotation


@dataclass(eq=False)
class Node:
    """A fixed tensor.

    Attributes:
        tensor: One axis for each leg. If ``outcome_bit`` is set, a first axis selects one of the
            measurement's two tensors.
        legs: The identifiers of its legs.
        qubits: The qubits that it acts on.
        outcome_bit: The bit that it measures, if that changes the register's slices.
        leaves: The neighbours that have a single leg: preparations and measurements.
    """

    tensor: np.ndarray
    legs: list[int]
    qubits: tuple[int, ...]
    outcome_bit: int | None = None
    leaves: list[Node] = field(default_factory=list)


class _FusedGate(NamedTuple):
    """The factors on each of ``qubits``, followed by ``matrix`` on all of them."""

    qubits: tuple[int, ...]
    input_factors: list[list[Factor]]
    matrix: np.ndarray


class PauliNetwork:
    """The network whose contraction gives the outputs of ``register``.

    Args:
        subcircuit: Gates and channels, whose angles are numbers or plain parameters.
        register: The register before any measured bit.
        confusion_matrices: The readout error of each outcome bit that has one.

    Attributes:
        nodes: The nodes other than leaves, in circuit order.
        blocks: For each leg that has free rotations, its factors in circuit order.
        producers: For each leg, the node that is earlier in the circuit.
    """

    def __init__(
        self,
        subcircuit: MeasuredSubcircuit,
        register: Register,
        confusion_matrices: Mapping[int, np.ndarray],
    ) -> None:
        self.register = register
        self.nodes: list[Node] = []
        self.blocks: dict[int, list[Factor]] = {}
        self.producers: dict[int, Node] = {}
        self._open_legs: dict[int, int] = {}
        self._new_legs = itertools.count()
        fused_gates, final_factors = _fuse_gates(subcircuit.gates, subcircuit.num_qubits)
        for gate in fused_gates:
            self._add_gate(gate)
        bits = {qubit: bit for bit, qubit in enumerate(subcircuit.measured)}
        for qubit, factors in enumerate(final_factors):
            if qubit not in self._open_legs:
                self._add_gate(_FusedGate((qubit,), [[]], np.eye(4)))
            tensor, outcome_bit = _PROJECTORS.sum(axis=0), None
            if (bit := bits.get(qubit)) is not None:
                tensors = (
                    register.get_outcome_weights(bit) @ confusion_matrices.get(bit, np.eye(2)).T @ _PROJECTORS
                )
                tensor, outcome_bit = (tensors[0], None) if len(tensors) == 1 else (tensors, bit)
            self._add_measurement(Node(tensor, [self._open_legs[qubit]], (qubit,), outcome_bit), factors)

    def _add_gate(self, gate: _FusedGate) -> None:
        output_legs = [next(self._new_legs) for _ in gate.qubits]
        input_legs = [
            self._open_legs[qubit] if qubit in self._open_legs else next(self._new_legs)
            for qubit in gate.qubits
        ]
        legs = output_legs[::-1] + input_legs[::-1]  # a matrix's first qubit is its lowest digit
        node = Node(gate.matrix.reshape([4] * len(legs)), legs, gate.qubits)
        for qubit, leg, factors in zip(gate.qubits, input_legs, gate.input_factors, strict=True):
            self._add_factors(node, leg, factors)
            if qubit not in self._open_legs:
                self.producers[leg] = Node(_ZERO_STATE, [leg], (qubit,))
                self._attach_leaf(node, self.producers[leg])
        self._open_legs.update(zip(gate.qubits, output_legs, strict=True))
        self.producers.update(dict.fromkeys(output_legs, node))
        self.nodes.append(node)

    def _add_measurement(self, leaf: Node, factors: list[Factor]) -> None:
        self._add_factors(leaf, leaf.legs[0], factors)
        self._attach_leaf(self.producers[leaf.legs[0]], leaf)

    def _add_factors(self, node: Node, leg: int, factors: list[Factor]) -> None:
        """Put ``factors`` on a leg that enters ``node``: as a block, or into the node if they are fixed."""
        if _has_rotation(factors):
            self.blocks[leg] = factors
        elif factors:
            axis = node.legs.index(leg) - len(node.legs)
            node.tensor = (node.tensor.swapaxes(axis, -1) @ factors[0]).swapaxes(axis, -1)

    def _attach_leaf(self, node: Node, leaf: Node) -> None:
        (leg,) = leaf.legs
        if leg in self.blocks or leaf.outcome_bit is not None:
            node.leaves.append(leaf)
        else:
            node.tensor = np.tensordot(node.tensor, leaf.tensor, (node.legs.index(leg), 0))
            node.legs.remove(leg)


def _fuse_gates(gates: Iterable[Gate], num_qubits: int) -> tuple[list[_FusedGate], list[list[Factor]]]:
    """Return the runs of gates on the same several qubits, and each qubit's factors after its last run."""
    fused: list[_FusedGate] = []
    pending: list[list[Factor]] = [[] for _ in range(num_qubits)]
    last_indices = [-1] * num_qubits
    for factor, qubits in (item for gate in gates for item in _convert_gate(gate)):
        if len(qubits) == 1 or isinstance(factor, Rotation):
            factors = pending[qubits[0]]
            if factors and not _has_rotation([factors[-1], factor]):
                factor = factor @ factors.pop()  # type: ignore[operator]
            factors.append(factor)
            continue
        index = last_indices[qubits[0]]
        if (
            index >= 0
            and len(fused[index].qubits) == len(qubits)
            and all(last_indices[qubit] == index and not _has_rotation(pending[qubit]) for qubit in qubits)
        ):
            order = fused[index].qubits[::-1]
            axes = [qubits[::-1].index(qubit) for qubit in order]
            permuted = factor.reshape([4] * 2 * len(axes)).transpose(axes + [len(axes) + k for k in axes])
            matrix = fused[index].matrix
            if any(pending[qubit] for qubit in qubits):
                matrix = functools.reduce(np.kron, [(pending[q] or [np.eye(4)])[0] for q in order]) @ matrix
            fused[index] = fused[index]._replace(matrix=permuted.reshape(factor.shape) @ matrix)
        else:
            index = len(fused)
            fused.append(_FusedGate(qubits, [pending[qubit] for qubit in qubits], factor))
        for qubit in qubits:
            pending[qubit], last_indices[qubit] = [], index
    return fused, pending


def _has_rotation(factors: Iterable[Factor]) -> bool:
    return any(isinstance(factor, Rotation) for factor in factors)


def _convert_gate(gate: Gate) -> Iterator[tuple[Factor, tuple[int, ...]]]:
    """Yield a gate as Pauli transfer matrices and free rotations, each with its qubits."""
    operation, qubits = gate
    if operation.name in IDLE_GATE_NAMES:
        return
    if operation.name == "superop" or (len(qubits) <= 2 and not any(map(is_unbound, operation.params))):
        yield _compute_transfer_matrix(operation), qubits
        return
    for basis_gate in decompose_gate(gate):
        if is_unbound(basis_gate.angle):
            yield Rotation(ROTATION_AXES[basis_gate.name], basis_gate.angle.index), basis_gate.qubits
        else:
            yield _compute_transfer_matrix(basis_gate.to_gate().operation), basis_gate.qubits


def _compute_transfer_matrix(operation: Instruction) -> np.ndarray:
    paulis = _get_pauli_matrices(operation.num_qubits)
    columns = paulis.mT.reshape(len(paulis), -1).T  # Qiskit's superoperators stack a matrix's columns
    if operation.name == "superop":
        images = operation.params[0] @ columns
    else:
        unitary = Operator(operation).data
        images = (unitary @ paulis @ unitary.conj().T).mT.reshape(len(paulis), -1).T
    return (columns.conj().T @ images).real / 2**operation.num_qubits


@functools.cache
def _get_pauli_matrices(num_qubits: int) -> np.ndarray:
    return pauli_basis(num_qubits).to_matrix(array=True)
