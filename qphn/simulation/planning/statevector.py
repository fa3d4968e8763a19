"""Compile gates into blocks on a statevector.

- Consecutive single-qubit gates are one *block*, a 2×2 matrix.
- CX moves no amplitudes. It updates the ``x_mask`` and ``z_mask`` that locate each qubit in the index.
- Index bits are assigned as qubits are first used, and each block runs as early as it can, on a small state.
- If only single-qubit terms measure a qubit, its last block is *terminal*: it rotates the qubit's Bloch
  vector and does not update the statevector.
"""

from collections import defaultdict
from collections.abc import Sequence

from qphn.circuits.gates import BasisGate
from qphn.circuits.observables import PauliTerm
from qphn.simulation.planning.partition import ObservableTerm, Subcircuit
from qphn.simulation.planning.program import Block, EncodedPauli, SimulationPlan


class StatevectorPlan(SimulationPlan):
    """The blocks of one subcircuit, and the location of its qubits in the index of the final state.

    Args:
        subcircuit: The gates and the terms.
        use_terminal_blocks: If false, every block updates the statevector.
        encoded_qubit_count: The first qubits, whose initial state is an input. Qubit k starts at index bit k.

    Attributes:
        x_masks: Each qubit's final ``x_mask``, as in ``Block``.
        z_masks: Each qubit's final ``z_mask``.
    """

    def __init__(
        self, subcircuit: Subcircuit, *, use_terminal_blocks: bool = True, encoded_qubit_count: int = 0
    ) -> None:
        self.num_qubits, self.blocks = subcircuit.num_qubits, []
        self.encoded_qubit_count = encoded_qubit_count
        self.x_masks = {qubit: 1 << qubit for qubit in range(encoded_qubit_count)}
        self.z_masks = dict(self.x_masks)
        # The number of low index bits that each qubit's past involves.
        self._bit_counts = dict.fromkeys(self.x_masks, encoded_qubit_count)
        self._pending_gates: dict[int, list[BasisGate]] = defaultdict(list)
        for gate in subcircuit.basis_gates:
            if gate.name == "cx":
                self._apply_cx(*gate.qubits)
            else:
                self._pending_gates[gate.qubits[0]].append(gate)
        terms_by_qubit = defaultdict(list)
        for term in subcircuit.terms:
            for qubit, _ in term.term:
                terms_by_qubit[qubit].append(term)
        terminal_qubits = {
            qubit
            for qubit in self._pending_gates
            if use_terminal_blocks and all(len(t.term) == 1 for t in terms_by_qubit[qubit])
        }
        for qubit in range(subcircuit.num_qubits):
            self._flush_qubit(qubit, terms_by_qubit[qubit] if qubit in terminal_qubits else ())
        self.blocks.sort(key=lambda block: block.num_qubits)
        self.terms = [term for term in subcircuit.terms if term.term[0][0] not in terminal_qubits]

    def encode_pauli(self, pauli: PauliTerm) -> EncodedPauli:
        x_mask = z_mask = y_count = 0
        for qubit, axis in pauli:
            x_mask ^= self.x_masks[qubit] * (axis != "Z")
            z_mask ^= self.z_masks[qubit] * (axis != "X")
            y_count += axis == "Y"
        return EncodedPauli(x_mask, y_count % 2, z_mask, (-1) ** (y_count // 2))

    def _flush_qubit(self, qubit: int, terms: Sequence[ObservableTerm] = ()) -> None:
        """Assign ``qubit`` an index bit if it has none, and emit its pending gates as a block."""
        if qubit not in self.x_masks:
            self.x_masks[qubit] = self.z_masks[qubit] = 1 << len(self.x_masks)
            self._bit_counts[qubit] = len(self.x_masks)
        if gates := self._pending_gates.pop(qubit, None):
            masks = self.x_masks[qubit], self.z_masks[qubit]
            self.blocks.append(Block(gates, self._bit_counts[qubit], *masks, terms))

    def _apply_cx(self, control: int, target: int) -> None:
        self._flush_qubit(control)
        self._flush_qubit(target)
        self.x_masks[control] ^= self.x_masks[target]
        self.z_masks[target] ^= self.z_masks[control]
        bit_count = max(self._bit_counts[control], self._bit_counts[target])
        self._bit_counts[control] = self._bit_counts[target] = bit_count
