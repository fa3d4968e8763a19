"""Translating gate lists to a basis, and back to plain angles."""

import itertools
from collections.abc import Collection, Iterable, Iterator

from qiskit import transpile
from qiskit.circuit import Instruction, Parameter
from qiskit.circuit.library import XGate, ZGate, get_standard_gate_name_mapping
from qiskit.transpiler import TranspilerError

from qphn.circuits.gates import Gate, circuit_of, decompose_gate, is_unbound, list_gates

_STANDARD_GATE_NAMES = frozenset(get_standard_gate_name_mapping())


def get_gate_key(operation: Instruction, names: Collection[str]) -> str:
    """Return the gate's label if it is one of ``names``, and otherwise its name, as Aer's noise models do."""
    return operation.label if operation.label in names else operation.name


def translate_gates(
    gates: Iterable[Gate],
    basis_names: Iterable[str],
    preserved_names: Collection[str] = (),
    optimization_level: int = 0,
) -> list[Gate]:
    """Rewrite gates in a basis, without routing.

    Args:
        gates: The gates.
        basis_names: The names of the basis gates.
        preserved_names: Names and labels of further gates that stay as they are.
        optimization_level: Qiskit's level. At 0, nothing is merged or cancelled.
    """
    basis = sorted(_STANDARD_GATE_NAMES.intersection(basis_names))

    def is_preserved(gate: Gate) -> bool:
        key = get_gate_key(gate.operation, preserved_names)
        return key in ("barrier", "delay") or (key in preserved_names and key not in basis)

    translated: list[Gate] = []
    for preserved, group in itertools.groupby(gates, is_preserved):
        run = list(group)
        if not preserved and (optimization_level or any(gate.operation.name not in basis for gate in run)):
            circuit = circuit_of(run, 1 + max(max(gate.qubits) for gate in run))
            try:
                circuit = transpile(
                    circuit,
                    basis_gates=basis,
                    optimization_level=optimization_level,
                    routing_method="none",  # this keeps swaps, which would otherwise become a permutation
                    qubits_initially_zero=False,
                    seed_transpiler=0,
                )
            except TranspilerError as error:
                raise ValueError(
                    f"the circuit cannot be written in the noise's basis gates {basis}"
                ) from error
            run = list_gates(circuit)
        translated += run
    return translated


def split_angle_sums(gate: Gate) -> Iterator[Gate]:
    """Yield a translated gate as gates whose angles are numbers or plain parameters.

    Translation leaves sums such as π - θ. Each becomes a fixed rotation, and a rotation for each parameter.
    """
    if not any(is_unbound(value) and not isinstance(value, Parameter) for value in gate.operation.params):
        yield gate
        return
    for basis_gate in decompose_gate(gate):
        angle = basis_gate.angle
        if is_unbound(angle):
            for parameter in sorted(angle.parameters, key=lambda parameter: parameter.index):
                if (sign := angle.gradient(parameter)) not in (1, -1):
                    raise ValueError(f"translation gives the angle {angle}, for which the shift rule fails")
                # A Pauli that anticommutes with the axis, before and after a rotation, negates its angle.
                flips = [Gate(XGate() if basis_gate.name == "rz" else ZGate(), basis_gate.qubits)] * (
                    sign == -1
                )
                yield from (*flips, basis_gate._replace(angle=parameter).to_gate(), *flips)
            angle = angle.bind_all(dict.fromkeys(angle.parameters, 0))
        if angle != 0:
            yield basis_gate._replace(angle=angle).to_gate()
