"""Laying out, routing and translating a lowered circuit for a device."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.transpiler import Target, generate_preset_pass_manager

from qphn.circuits.gates import circuit_of, find_active_qubits, list_gates, renumber_qubits
from qphn.circuits.lowering import LoweredCircuit
from qphn.transpilation.scheduling import align_delays

_END_LABEL = "qphn_end"


@dataclass(frozen=True)
class TranspiledCircuit:
    """A lowered circuit in a device's gates.

    Attributes:
        circuit: The circuit on physical qubits. Its angles are expressions of the lowered circuit's.
        layout: The physical qubit on which each qubit of the lowered circuit ends.
    """

    circuit: QuantumCircuit
    layout: list[int]

    def find_used_qubits(self, measured_qubits: Iterable[int]) -> list[int]:
        """Return the physical qubits that a gate acts on, or that hold one of the ``measured_qubits``."""
        active = find_active_qubits(list_gates(self.circuit))
        return sorted(active.union(self.layout[qubit] for qubit in measured_qubits))


def check_layout(layout: Sequence[int], num_qubits: int, device_qubit_count: float) -> list[int]:
    """Return ``layout`` as a list, if it names a distinct physical qubit for each of ``num_qubits``."""
    if not len(layout) == len(set(layout)) == num_qubits or not all(
        0 <= q < device_qubit_count for q in layout
    ):
        raise ValueError(
            f"initial_layout must name {num_qubits} different qubits of the device, got {list(layout)}"
        )
    return [int(qubit) for qubit in layout]


def transpile_for_target(
    circuit: LoweredCircuit,
    target: Target,
    initial_layout: Sequence[int] | None = None,
    optimization_level: int = 1,
) -> TranspiledCircuit:
    """Lay out, route and translate a circuit, deterministically.

    Args:
        circuit: The lowered circuit.
        target: The device.
        initial_layout: The physical qubit for each of the circuit's. By default, a circuit that was
            transpiled for a device with the same qubits and couplings keeps its qubits, and any other takes
            those with the least gate and readout error.
        optimization_level: Qiskit's level for translation. Levels 2 and 3 remove swaps and small rotations.
    """
    if circuit.num_qubits > target.num_qubits:
        raise ValueError(
            f"the circuit has {circuit.num_qubits} qubits, but the device has only {target.num_qubits}: "
            "use a larger device"
        )
    if initial_layout is not None:
        initial_layout = check_layout(initial_layout, circuit.num_qubits, target.num_qubits)
    elif _is_laid_out(circuit, target):
        initial_layout = list(range(circuit.num_qubits))
    manager, level_2_manager = (
        generate_preset_pass_manager(level, target=target, initial_layout=initial_layout, seed_transpiler=0)
        for level in (optimization_level, 2)
    )
    manager.layout, manager.routing = (
        level_2_manager.layout,
        level_2_manager.routing,
    )  # it finds better qubits
    manager.scheduling = None

    gates = align_delays(circuit.gates, target)
    # A transpiled circuit spans its whole device, and most of those qubits are unused.
    qubits = sorted(find_active_qubits(gates)) if circuit.is_transpiled else list(range(circuit.num_qubits))
    measured = circuit_of(renumber_qubits(gates, {qubit: qubit for qubit in qubits}), circuit.num_qubits)
    if qubits:
        if optimization_level > 1:  # or diagonal gates before the measurements would be removed
            measured.barrier(qubits, label=_END_LABEL)
        measured.add_register(ClassicalRegister(len(qubits)))
        measured.measure(qubits, measured.clbits)  # so that the layout accounts for readout error
    routed = manager.run(measured)
    gates = [
        g for g in list_gates(routed) if g.operation.name != "measure" and g.operation.label != _END_LABEL
    ]
    layout = routed.layout.final_index_layout() if routed.layout else list(range(circuit.num_qubits))
    return TranspiledCircuit(circuit_of(gates, routed.num_qubits), layout)


def _is_laid_out(circuit: LoweredCircuit, target: Target) -> bool:
    if not circuit.is_transpiled or circuit.num_qubits != target.num_qubits:
        return False
    pairs = {frozenset(qubits) for op, qubits in circuit.gates if len(qubits) > 1 and op.name != "barrier"}
    return target.qargs is None or pairs <= {frozenset(qubits) for qubits in target.qargs if qubits}
