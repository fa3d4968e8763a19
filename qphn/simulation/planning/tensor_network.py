"""Compile gates into a tensor network that is contracted qubit by qubit, without truncation.

In the Pauli basis a qubit's state is four real numbers, a block is a 4×4 matrix, and CX is two tensors joined
by a *bond* of dimension four. The tensors on one qubit's wire contract to its *site tensor*, which has a leg
for each bond. The cost is linear in the qubits, and grows fourfold with each CX between two neighbours.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit.library import CXGate
from qiskit.quantum_info import PTM

from qphn.circuits.observables import PauliTerm
from qphn.simulation.planning.partition import Subcircuit
from qphn.simulation.planning.program import (
    Block,
    EncodedPauli,
    SimulationPlan,
    build_program,
    make_record_dtype,
)

# c[m, n] = Σ a[m, k] b[n, k]: the offset of each tensor, and the masks of its index bits for m, n and k.
PRODUCT_DTYPE = make_record_dtype("a a_m a_k b b_n b_k c c_m c_n")

# CX, as a matrix from the control's output and input to the target's, has rank 4.
_u, _s, _v = np.linalg.svd(PTM(CXGate()).data.real.reshape(4, 4, 4, 4).transpose(1, 3, 0, 2).reshape(16, 16))
# The first values of every network: the state |0⟩, the four Paulis, and the control and target tensors of CX.
CONSTANT_TENSORS = np.concatenate([[1, 0, 0, 1], np.eye(4), _u[:, :4] * _s[:4], _v[:4].T], axis=None)
_ZERO_STATE_OFFSET, _PAULI_OFFSET, _CX_OFFSETS = 0, 4, (20, 84)


class NetworkProgram(NamedTuple):
    """The tables of a ``KernelProgram``, in which a term's ``x_mask`` is the offset of its value.

    Attributes:
        products: The pairwise contractions, of ``PRODUCT_DTYPE``.
        product_bounds: Subcircuit k has the products from ``product_bounds[k]`` to ``product_bounds[k + 1]``.
    """

    subcircuits: np.ndarray
    blocks: np.ndarray
    rotations: np.ndarray
    terms: np.ndarray
    products: np.ndarray
    product_bounds: np.ndarray


class _Tensor(NamedTuple):
    """The values from ``offset``, with one base-4 digit of the index for each of the sorted ``legs``.

    Bonds are negative. The other legs number the positions along a qubit's wire.
    """

    offset: int
    legs: tuple[int, ...]

    def view_matrix(self, row_legs: Collection[int], column_legs: Collection[int]) -> tuple[int, int, int]:
        return self.offset, self._get_leg_mask(row_legs), self._get_leg_mask(column_legs)

    def _get_leg_mask(self, legs: Collection[int]) -> int:
        return sum(3 << 2 * digit for digit, leg in enumerate(self.legs) if leg in legs)


_SCALAR_ONE = _Tensor(_ZERO_STATE_OFFSET, ())


class TensorNetworkPlan(SimulationPlan):
    """The contractions that evaluate a subcircuit's terms.

    Attributes:
        subcircuit: The gates and the terms.
        products: The contractions in execution order, as records of ``PRODUCT_DTYPE``.
        value_count: The values of all tensors: the constants, the blocks' matrices and then the products.
        multiply_add_count: The multiply-adds of all contractions.
    """

    def __init__(self, subcircuit: Subcircuit) -> None:
        self.num_qubits, self.blocks, self.terms = subcircuit.num_qubits, [], subcircuit.terms
        self.subcircuit = subcircuit
        self.products: list[tuple[int, ...]] = []
        self.value_count, self.multiply_add_count = len(CONSTANT_TENSORS), 0
        self._contractions: dict[tuple[_Tensor, _Tensor], _Tensor] = {}
        self._wires = self._build_wires(subcircuit)
        paulis, qubits = dict.fromkeys(term.term for term in self.terms), range(self.num_qubits)
        last_start = max(pauli[0][0] for pauli in paulis)
        first_end = min(pauli[-1][0] for pauli in paulis)
        contract_site = functools.cache(self._contract_site)
        # All terms share the environments: the products of the unmeasured sites to the left and right.
        left_environments, right_environments = (
            list(itertools.accumulate(map(contract_site, side), self._contract_pair, initial=_SCALAR_ONE))
            for side in (qubits[:last_start], qubits[:first_end:-1])
        )
        self._value_offsets = {}
        for pauli in paulis:
            start, stop, axes = pauli[0][0], pauli[-1][0] + 1, dict(pauli)
            site_tensors = [contract_site(qubit, axes.get(qubit, "I")) for qubit in range(start, stop)]
            factors = [left_environments[start], *site_tensors, right_environments[len(qubits) - stop]]
            self._value_offsets[pauli] = functools.reduce(self._contract_pair, factors).offset

    def encode_pauli(self, pauli: PauliTerm) -> EncodedPauli:
        return EncodedPauli(self._value_offsets[pauli], 0, 0, 1)

    def _build_wires(self, subcircuit: Subcircuit) -> list[list[_Tensor]]:
        """Return each qubit's tensors in circuit order."""
        wires = [[_Tensor(_ZERO_STATE_OFFSET, (0,))] for _ in range(subcircuit.num_qubits)]
        open_blocks: dict[int, Block] = {}

        def append_tensor(qubit: int, offset: int, *bond: int) -> None:
            wires[qubit].append(_Tensor(offset, (*bond, len(wires[qubit]) - 1, len(wires[qubit]))))

        for gate_index, gate in enumerate(subcircuit.basis_gates):
            if gate.name == "cx":
                for qubit, offset in zip(gate.qubits, _CX_OFFSETS, strict=True):
                    append_tensor(qubit, offset, -1 - gate_index)
                    open_blocks.pop(qubit, None)
            elif (qubit := gate.qubits[0]) in open_blocks:
                open_blocks[qubit].gates.append(gate)
            else:
                open_blocks[qubit] = Block([gate])
                self.blocks.append(open_blocks[qubit])
                append_tensor(qubit, self._allocate_tensor(2))
        return wires

    def _contract_site(self, qubit: int, axis: str = "I") -> _Tensor:
        """Contract a qubit's wire from both ends, which keeps all products but the last small."""
        measurement = _Tensor(_PAULI_OFFSET + 4 * "IXYZ".index(axis), self._wires[qubit][-1].legs[-1:])
        wire = [*self._wires[qubit], measurement]
        halves = wire[: len(wire) // 2], wire[len(wire) // 2 :][::-1]
        return self._contract_pair(*(functools.reduce(self._contract_pair, half) for half in halves))

    def _contract_pair(self, a: _Tensor, b: _Tensor) -> _Tensor:
        """Sum over the legs that ``a`` and ``b`` share. Each distinct product is emitted once."""
        if (a, b) not in self._contractions:
            m, n, k = {*a.legs} - {*b.legs}, {*b.legs} - {*a.legs}, {*a.legs} & {*b.legs}
            c = self._contractions[a, b] = _Tensor(self._allocate_tensor(len(m | n)), tuple(sorted(m | n)))
            self.products.append((*a.view_matrix(m, k), *b.view_matrix(n, k), *c.view_matrix(m, n)))
            self.multiply_add_count += 4 ** len(m | n | k)
        return self._contractions[a, b]

    def _allocate_tensor(self, leg_count: int) -> int:
        self.value_count += 4**leg_count
        return self.value_count - 4**leg_count


def estimate_site_cost(subcircuit: Subcircuit) -> int:
    """Estimate the operations that the site tensors alone take, without building the network."""
    bond_counts = Counter(q for gate in subcircuit.basis_gates if gate.name == "cx" for q in gate.qubits)
    return sum(4 ** (bond_count + 2) for bond_count in bond_counts.values())


def build_network_program(plans: Sequence[TensorNetworkPlan]) -> NetworkProgram:
    """Concatenate the tables of ``plans``."""
    products = np.array([product for plan in plans for product in plan.products], PRODUCT_DTYPE)
    product_bounds = np.cumsum([0, *(len(plan.products) for plan in plans)])
    return NetworkProgram(*build_program(plans), products, product_bounds)
