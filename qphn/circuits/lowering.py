"""Lowering: a unitary circuit becomes standard gates, with a separate parameter for each unbound angle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import (
    Barrier,
    BoxOp,
    ControlFlowOp,
    Delay,
    ForLoopOp,
    Instruction,
    Measure,
    ParameterExpression,
    ParameterVector,
    Reset,
)
from qiskit.circuit.library import PauliEvolutionGate, UnitaryGate, get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler.passes import HighLevelSynthesis
from qiskit_machine_learning.circuit.library.raw_feature_vector import ParameterizedInitialize

from qphn.circuits.amplitudes import build_preparation
from qphn.circuits.gates import Gate, circuit_of, is_unbound, list_gates

# Each parameter of these gates is the angle of one Pauli rotation, so the ±π/2 shift rule holds for it.
ROTATION_NAMES = frozenset({"rx", "ry", "rz", "p", "u", "u1", "u2", "u3", "rxx", "ryy", "rzz", "rzx"})
_ENCODING_NAME = "ParameterizedInitialize"
MAX_UNROLLED_GATES = 1_000_000
_STANDARD_CLASSES = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}


@dataclass(frozen=True)
class LoweredCircuit:
    """A circuit of standard gates, with one parameter for each parameterised Pauli rotation.

    Attributes:
        gates: The gates. The k-th unbound angle is the parameter ``θ[k]``. A gate's name identifies its type.
        num_qubits: The number of qubits.
        decomposed_gate_names: The names and labels of the gates that were replaced by their definitions.
        is_transpiled: Whether the circuit has a layout, so that its qubits are a device's physical qubits.
        encodings: The qubits of each amplitude encoding. The rotations that prepare them are the first gates.
        preparation_gate_count: The number of those gates.
    """

    gates: tuple[Gate, ...]
    num_qubits: int
    decomposed_gate_names: frozenset[str] = frozenset()
    is_transpiled: bool = False
    encodings: tuple[tuple[int, ...], ...] = ()
    preparation_gate_count: int = 0

    @property
    def angle_count(self) -> int:
        """The number of unbound angles."""
        return sum(is_unbound(value) for gate in self.gates for value in gate.operation.params)


def lower_circuit(circuit: QuantumCircuit) -> tuple[LoweredCircuit, list[ParameterExpression]]:
    """Return the lowered circuit, and the expression that each of its angles stands for.

    In the expressions, each amplitude encoding's 2ⁿ amplitudes stand in place of its 2ⁿ - 1 angles.
    Final measurements are dropped. The result shares no mutable object with ``circuit``.

    Raises:
        ValueError: If an instruction is not unitary, or has no definition.
    """
    decomposed_names: set[str] = set()
    flat_gates = _flatten_gates(circuit, decomposed_names)
    encodings = [gate for gate in flat_gates if gate.operation.name == _ENCODING_NAME]
    preparation = [gate for encoding in encodings for gate in build_preparation(encoding.qubits)]
    gates, expressions = substitute_angles(
        preparation + [g for g in flat_gates if g.operation.name != _ENCODING_NAME]
    )
    amplitudes = [value for encoding in encodings for value in encoding.operation.params]
    expressions[: len(amplitudes) - len(encodings)] = amplitudes
    lowered = LoweredCircuit(
        tuple(gates),
        circuit.num_qubits,
        frozenset(decomposed_names),
        circuit.layout is not None,
        tuple(encoding.qubits for encoding in encodings),
        len(preparation),
    )
    return lowered, expressions


def flatten_circuit(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return ``circuit`` in standard gates and amplitude encodings, with the same parameters and layout."""
    flat = circuit.copy_empty_like(vars_mode="drop")
    flat.global_phase = 0
    flat.compose(circuit_of(_flatten_gates(circuit, set()), circuit.num_qubits), inplace=True)
    flat.global_phase = sum(set(circuit.parameters) - set(flat.parameters))
    return flat


def substitute_angles(gates: Iterable[Gate]) -> tuple[list[Gate], list[ParameterExpression]]:
    """Replace each unbound expression by a new parameter ``θ[k]``; return the gates and the expressions."""
    gates = list(gates)
    expressions = [value for gate in gates for value in gate.operation.params if is_unbound(value)]
    angles = iter(ParameterVector("θ", len(expressions)))
    for index, (operation, qubits) in enumerate(gates):
        if operation.name != "delay" and any(isinstance(p, ParameterExpression) for p in operation.params):
            params = [next(angles) if is_unbound(value) else float(value) for value in operation.params]
            gates[index] = Gate(operation.base_class(*params, label=operation.label), qubits)
    return gates, expressions


def _flatten_gates(circuit: QuantumCircuit, decomposed_names: set[str]) -> list[Gate]:
    """Return the flattened gates, without final measurements, and add to ``decomposed_names``."""
    gates = [
        inner for g in list_gates(circuit) for inner in _flatten_gate(g, g.operation.name, decomposed_names)
    ]
    measured_qubits: set[int] = set()
    used_qubits: set[int] = set()
    for operation, qubits in gates:
        if operation.name == "measure":
            measured_qubits.update(qubits)
        elif operation.name != "barrier":
            if reused := measured_qubits.intersection(qubits):
                raise _make_unsupported_error(
                    f"a mid-circuit 'measure' (qubit {min(reused)} is used after it)"
                )
            if operation.name == _ENCODING_NAME and (reused := used_qubits.intersection(qubits)):
                raise _make_unsupported_error(
                    f"an amplitude encoding that resets qubit {min(reused)} after a gate"
                )
            used_qubits.update(qubits)
    return [gate for gate in gates if gate.operation.name != "measure"]


def _flatten_gate(gate: Gate, outer_name: str, decomposed_names: set[str]) -> Iterator[Gate]:
    """Replace a gate by its definition until only fixed standard gates and rotations are left."""
    operation = gate.operation
    if (standard := _copy_standard_operation(operation)) is not None:
        if gate.qubits:
            yield Gate(standard, gate.qubits)
        return
    if not isinstance(operation, ControlFlowOp):
        decomposed_names.update(filter(None, (operation.name, getattr(operation, "label", None))))
    for definition in _get_definitions(operation, outer_name):
        for inner in list_gates(definition, gate.qubits):
            yield from _flatten_gate(inner, outer_name, decomposed_names)


def _copy_standard_operation(operation: Instruction) -> Instruction | None:
    """Return a copy of an operation that a lowered circuit may hold, judged by its type, or else ``None``."""
    name = operation.name
    if (
        name in _STANDARD_CLASSES
        and operation.base_class is _STANDARD_CLASSES[name]
        and name not in ("delay", "reset")
    ):
        if any(map(is_unbound, operation.params)):
            return operation if name in ROTATION_NAMES else None  # `substitute_angles` replaces it
        return (
            operation.base_class(*operation.params, label=operation.label) if operation.mutable else operation
        )
    if isinstance(operation, Barrier):
        return Barrier(operation.num_qubits, operation.label)
    if isinstance(operation, Delay):
        if operation.unit == "expr" or is_unbound(operation.duration):
            raise ValueError(
                f"the circuit holds a delay of {operation.duration}: give its duration as a number and a unit"
            )
        return Delay(operation.duration, operation.unit)
    if isinstance(operation, UnitaryGate):
        return UnitaryGate(np.array(operation.to_matrix()), operation.label, check_input=False)
    # QPY restores Qiskit Machine Learning's instruction as a plain one with no definition.
    if isinstance(operation, ParameterizedInitialize) or (
        operation.name == _ENCODING_NAME and operation.definition is None
    ):
        return Instruction(_ENCODING_NAME, operation.num_qubits, 0, list(operation.params))
    return Measure() if isinstance(operation, Measure) else None


def _get_definitions(operation: Instruction, outer_name: str) -> list[QuantumCircuit]:
    """Return the circuits that ``operation`` applies, in order."""
    if isinstance(operation, BoxOp):
        return [operation.body]
    if isinstance(operation, ForLoopOp) and isinstance(operation.params[0], range | tuple | list):
        return _unroll_loop(operation)
    description = f"'{outer_name}'" + (
        "" if outer_name == operation.name else f" (with '{operation.name}' inside)"
    )
    if isinstance(operation, Reset | ControlFlowOp):
        raise _make_unsupported_error(description)
    if isinstance(operation, PauliEvolutionGate) and not _has_commuting_terms(operation):
        raise ValueError(
            f"'{outer_name}' evolves under terms that do not commute, which Statevector does exactly "
            "and devices by a product formula: call circuit.decompose() to choose the formula"
        )
    try:
        if (definition := getattr(operation, "definition", None)) is not None:
            return [definition]
        # Cliffords, permutations and annotated operations have no definition, but Qiskit synthesises them.
        single = circuit_of([Gate(operation, tuple(range(operation.num_qubits)))], operation.num_qubits)
        synthesized = HighLevelSynthesis(qubits_initially_zero=False)(single)
    except (QiskitError, TypeError) as error:
        raise _make_unsupported_error(
            f"{description}, which cannot be written as gates while its parameters are unbound"
        ) from error
    if operation.name in synthesized.count_ops():
        raise _make_unsupported_error(f"{description}, which has no definition in gates")
    return [synthesized]


def _unroll_loop(loop: ForLoopOp) -> list[QuantumCircuit]:
    indices, variable, body = loop.params
    if (gate_count := len(indices) * max(1, len(body))) > MAX_UNROLLED_GATES:
        raise ValueError(
            f"a for loop unrolls to {gate_count:,} gates, and the limit is {MAX_UNROLLED_GATES:,}"
        )
    if variable is None or variable not in body.parameters:
        return [body] * len(indices)
    return [body.assign_parameters({variable: index}) for index in indices]


def _has_commuting_terms(evolution: PauliEvolutionGate) -> bool:
    operators = evolution.operator if isinstance(evolution.operator, list) else [evolution.operator]
    sums = [o if isinstance(o, SparsePauliOp) else SparsePauliOp.from_sparse_observable(o) for o in operators]
    paulis = SparsePauliOp.sum(sums).paulis
    return len(paulis.commutes_with_all(paulis)) == len(paulis)


def _make_unsupported_error(description: str) -> ValueError:
    return ValueError(
        f"the circuit holds {description}; a layer needs unitary gates, with inputs in their angles"
    )
