"""Light cones: the gates that can change a Pauli string's expectation value."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from qphn.circuits.gates import IDLE_GATE_NAMES, Gate
from qphn.circuits.observables import PauliTerm

# The Pauli that a gate commutes with, on each of its qubits. "*" stands for none.
_COMMUTING_AXES = {
    **dict.fromkeys(("rz", "p", "u1", "z", "s", "sdg", "t", "tdg"), "Z"),
    **dict.fromkeys(("rx", "x", "sx", "sxdg"), "X"),
    **dict.fromkeys(("ry", "y"), "Y"),
    **dict.fromkeys(("cz", "cp", "crz", "rzz"), "ZZ"),
    **{"cx": "ZX", "rzx": "ZX", "cy": "ZY", "rxx": "XX", "ryy": "YY", "ccx": "ZZX"},
}


@dataclass(frozen=True)
class LightCone:
    """A subset of a circuit's qubits and gates. Bit k of ``gate_mask`` is set if it includes gate k."""

    qubits: frozenset[int] = frozenset()
    gate_mask: int = 0

    def __or__(self, other: LightCone) -> LightCone:
        return LightCone(self.qubits | other.qubits, self.gate_mask | other.gate_mask)

    def extract_gates(self, gates: Sequence[Gate]) -> tuple[list[Gate], dict[int, int]]:
        """Return the cone's gates on qubits 0, 1, ..., and the new index of each of its qubits."""
        new_indices = {qubit: index for index, qubit in enumerate(sorted(self.qubits))}
        included = (gates[k] for k in np.flatnonzero(_unpack_bits([self.gate_mask], len(gates))).tolist())
        return [Gate(op, tuple(new_indices[q] for q in qubits)) for op, qubits in included], new_indices


def find_light_cones(gates: Sequence[Gate], terms: Sequence[PauliTerm]) -> list[list[LightCone]]:
    """Return the connected components of each term's cone. The term's value is the product of theirs.

    From the last gate to the first, a term's support grows through each gate that it may not commute with.
    Including further gates does not change the value, so cones can be merged.
    """
    # For each qubit and Pauli, a bit mask of the terms that may not commute with that Pauli there.
    noncommuting: dict[int, dict[str, int]] = defaultdict(lambda: dict.fromkeys("XYZ*", 0))

    def propagate_support(qubit: int, axis: str, term_mask: int) -> None:
        for other in "XYZ*":
            if other != axis or other == "*":
                noncommuting[qubit][other] |= term_mask

    for k, term in enumerate(terms):
        for qubit, axis in term:
            propagate_support(qubit, axis, 1 << k)
    term_masks = [0] * len(gates)
    edges: dict[tuple[int, int], int] = defaultdict(int)
    for k in reversed(range(len(gates))):
        operation, qubits = gates[k]
        if operation.name not in IDLE_GATE_NAMES:
            axes = list(zip(qubits, _COMMUTING_AXES.get(operation.name, "*" * len(qubits)), strict=True))
            for qubit, axis in axes:
                term_masks[k] |= noncommuting[qubit][axis]
            for qubit, axis in axes:
                propagate_support(qubit, axis, term_masks[k])
                edges[qubits[0], qubit] |= term_masks[k]

    num_qubits = max(noncommuting, default=0) + 1
    all_labels = _label_components(edges, len(terms), num_qubits)
    all_included = _unpack_bits(term_masks, len(terms)).T
    first_qubits = np.array([min(gate.qubits[0], num_qubits - 1) for gate in gates], dtype=int)
    return [
        [
            LightCone(
                frozenset(np.flatnonzero(labels == label).tolist()),
                _pack_bits(included & (labels[first_qubits] == label)),
            )
            for label in dict.fromkeys(labels[qubit] for qubit, _ in term)
        ]
        for term, labels, included in zip(terms, all_labels, all_included, strict=True)
    ]


def merge_cones(cones: Iterable[LightCone]) -> LightCone:
    """Return the smallest cone that contains all of ``cones``."""
    return functools.reduce(LightCone.__or__, cones, LightCone())


def group_light_cones(
    cones: Sequence[LightCone], *, base: int = 2, allow_single_group: bool = True
) -> list[tuple[LightCone, list[int]]]:
    """Group cones into simulations; return each group's cone and the indices of its members.

    A cone joins a group whose qubits contain its own. With ``allow_single_group``, all cones form one group
    if that is cheaper, where a simulation costs ``base ** num_qubits`` for each gate.
    """
    groups: list[tuple[LightCone, list[int]]] = []
    for index in sorted(range(len(cones)), key=lambda index: -len(cones[index].qubits)):
        for group_index, (cone, members) in enumerate(groups):
            if cones[index].qubits <= cone.qubits:
                members.append(index)
                groups[group_index] = cone | cones[index], members
                break
        else:
            groups.append((cones[index], [index]))
    plans = [groups, [(merge_cones(cones), list(range(len(cones))))]] if allow_single_group else [groups]
    return min(
        plans, key=lambda plan: sum((1 + c.gate_mask.bit_count()) * base ** len(c.qubits) for c, _ in plan)
    )


def _label_components(edges: dict[tuple[int, int], int], term_count: int, num_qubits: int) -> np.ndarray:
    """Return a label for each term and qubit, equal among the qubits that the term's gates connect."""
    edge, term = np.nonzero(_unpack_bits(list(edges.values()), term_count))
    nodes = np.array(list(edges), dtype=int).reshape(-1, 2)[edge].T + term * num_qubits
    graph = coo_array((np.ones(len(term), dtype=bool), tuple(nodes)), shape=(term_count * num_qubits,) * 2)
    return connected_components(graph, directed=False)[1].reshape(term_count, num_qubits)


def _unpack_bits(masks: Sequence[int], bit_count: int) -> np.ndarray:
    byte_count = bit_count // 8 + 1
    packed = np.frombuffer(b"".join(mask.to_bytes(byte_count, "little") for mask in masks), np.uint8)
    return np.unpackbits(packed.reshape(-1, byte_count), axis=1, count=bit_count, bitorder="little").view(
        bool
    )


def _pack_bits(flags: np.ndarray) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
