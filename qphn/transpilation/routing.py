"""Routing gates over a set of qubit pairs, for noise models, which have no ``Target``."""

from collections.abc import Collection, Sequence

from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import GateDirection, SabreSwap

from qphn.circuits.gates import Gate, circuit_of, list_gates


def route_gates(gates: Sequence[Gate], coupling_map: CouplingMap) -> tuple[list[Gate], list[int]]:
    """Insert swaps so that two-qubit gates act on coupled qubits, in either direction.

    Returns:
        The gates, and the physical qubit on which the state of each physical qubit ends.
    """
    circuit = circuit_of(gates, coupling_map.size())
    symmetric = CouplingMap(coupling_map.get_edges())
    symmetric.make_symmetric()
    manager = PassManager([SabreSwap(symmetric, "decay", seed=0, trials=8)])
    routed = manager.run(circuit)
    final_layout = manager.property_set["final_layout"]
    return list_gates(routed), [final_layout[qubit] for qubit in circuit.qubits]


def orient_gates(gates: Sequence[Gate], pairs: Collection[tuple[int, ...]]) -> list[Gate]:
    """Reverse each two-qubit gate whose qubits are in ``pairs`` only in the opposite order."""
    reverse, oriented = GateDirection(CouplingMap([(0, 1)])), []
    for gate in gates:
        if gate.operation.name != "barrier" and gate.qubits not in pairs and gate.qubits[::-1] in pairs:
            oriented += list_gates(reverse(circuit_of([Gate(gate.operation, (1, 0))], 2)), gate.qubits[::-1])
        else:
            oriented.append(gate)
    return oriented
