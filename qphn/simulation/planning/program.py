"""The tables that describe a circuit to the exact kernels, and the plans that they are built from."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.circuits.gates import BasisGate, is_unbound
from qphn.circuits.observables import PauliTerm
from qphn.simulation.planning.partition import ObservableTerm

X_AXIS, Y_AXIS, Z_AXIS, GENERAL_AXIS = range(4)
ROTATION_AXES = {"rx": X_AXIS, "ry": Y_AXIS, "rz": Z_AXIS}


def make_record_dtype(integer_fields: str, real_fields: str = "") -> np.dtype:
    """Return a structured dtype of int64 fields and then float64 fields, each named in a spaced string."""
    integers = [(name, np.int64) for name in integer_fields.split()]
    return np.dtype(integers + [(name, np.float64) for name in real_fields.split()], align=True)


# A rotation by the free angle `angle_index` or, if that is -1, by a fixed θ with cos(θ/2) and sin(θ/2).
ROTATION_DTYPE = make_record_dtype("axis angle_index", "cos sin")
# A `Block`. `axis` is the common axis of its rotations, or GENERAL_AXIS. Only a terminal block has terms.
BLOCK_DTYPE = make_record_dtype(
    "rotation_start rotation_stop axis x_mask z_mask num_qubits term_start term_stop"
)
# An `EncodedPauli` that adds to an output column. Terms that differ only in `z_mask` are adjacent, and form
# a group that ends at `group_stop`.
TERM_DTYPE = make_record_dtype("x_mask is_imaginary z_mask column group_stop", "coefficient")
# The blocks of one subcircuit, and the terms that are evaluated on its final state.
SUBCIRCUIT_DTYPE = make_record_dtype("num_qubits block_start block_stop term_start term_stop")


class KernelProgram(NamedTuple):
    """The tables of the subcircuits that one kernel call simulates, each of the dtype of the same name."""

    subcircuits: np.ndarray
    blocks: np.ndarray
    rotations: np.ndarray
    terms: np.ndarray


class Block(NamedTuple):
    """Consecutive rotations on one qubit, which are fused into one 2×2 matrix.

    Attributes:
        gates: The rotations, in circuit order.
        num_qubits: The number of low index bits of the statevector that the block depends on.
        x_mask: The amplitudes at ``index`` and ``index ^ x_mask`` differ in this qubit alone.
        z_mask: The parity of ``index & z_mask`` is the value of this qubit at ``index``.
        terms: If the block is terminal, the single-qubit terms that are evaluated after it.
    """

    gates: list[BasisGate]
    num_qubits: int = 0
    x_mask: int = 0
    z_mask: int = 0
    terms: Sequence[ObservableTerm] = ()


class EncodedPauli(NamedTuple):
    """The operator ``sign · X^x_mask · Z^z_mask`` on index bits, times i if ``is_imaginary``."""

    x_mask: int
    is_imaginary: int
    z_mask: int
    sign: int


class SimulationPlan(ABC):
    """The evaluation of one subcircuit's terms by one method.

    Attributes:
        num_qubits: The number of qubits.
        blocks: The blocks, in execution order.
        terms: The terms that belong to no terminal block.
    """

    num_qubits: int
    blocks: list[Block]
    terms: Sequence[ObservableTerm]

    @abstractmethod
    def encode_pauli(self, pauli: PauliTerm) -> EncodedPauli:
        """Return the fields by which the method's kernels evaluate ``pauli``."""


def encode_rotation(gate: BasisGate) -> tuple[int, int, float, float]:
    """Return a rotation gate as a record of ``ROTATION_DTYPE``."""
    if is_unbound(gate.angle):
        return ROTATION_AXES[gate.name], gate.angle.index, 0.0, 0.0
    return ROTATION_AXES[gate.name], -1, math.cos(gate.angle / 2), math.sin(gate.angle / 2)


def build_program(plans: Sequence[SimulationPlan]) -> KernelProgram:
    """Concatenate the tables of ``plans``, which become the program's subcircuits in the same order."""
    subcircuits: list[tuple[int, ...]] = []
    blocks: list[tuple[int, ...]] = []
    rotations: list[tuple[float, ...]] = []
    terms: list[tuple[float, ...]] = []

    def append_terms(plan: SimulationPlan, new_terms: Sequence[ObservableTerm]) -> tuple[int, int]:
        start, groups = len(terms), defaultdict(list)
        for pauli, column, coefficient in new_terms:
            x_mask, is_imaginary, z_mask, sign = plan.encode_pauli(pauli)
            groups[x_mask, is_imaginary].append((z_mask, column, sign * coefficient))
        for key, members in groups.items():
            stop = len(terms) + len(members)
            terms.extend((*key, z_mask, column, stop, coefficient) for z_mask, column, coefficient in members)
        return start, len(terms)

    for plan in plans:
        block_start = len(blocks)
        for gates, num_qubits, x_mask, z_mask, block_terms in plan.blocks:
            axis = ROTATION_AXES[gates[0].name] if len({gate.name for gate in gates}) == 1 else GENERAL_AXIS
            span = len(rotations), len(rotations) + len(gates)
            blocks.append((*span, axis, x_mask, z_mask, num_qubits, *append_terms(plan, block_terms)))
            rotations += map(encode_rotation, gates)
        subcircuits.append((plan.num_qubits, block_start, len(blocks), *append_terms(plan, plan.terms)))
    return KernelProgram(
        np.array(subcircuits, SUBCIRCUIT_DTYPE),
        np.array(blocks, BLOCK_DTYPE),
        np.array(rotations, ROTATION_DTYPE),
        np.array(terms, TERM_DTYPE),
    )
