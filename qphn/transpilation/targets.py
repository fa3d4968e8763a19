"""Restricting a device's ``Target`` to some of its qubits."""

from collections.abc import Mapping, Sequence

from qiskit.transpiler import Target


def restrict_target(target: Target, qubits: Sequence[int]) -> Target:
    """Return a target whose qubit k has the gates, timing and errors of the device's ``qubits[k]``."""
    properties = target.qubit_properties and [target.qubit_properties[qubit] for qubit in qubits]
    restricted = Target(
        num_qubits=len(qubits), dt=target.dt, qubit_properties=properties, **vars(target.timing_constraints())
    )
    for name, by_qubits in target.items():
        if entries := restrict_keys(by_qubits, qubits):
            restricted.add_instruction(target.operation_from_name(name), entries, name=name)
    return restricted


def restrict_keys[Value](
    by_qubits: Mapping[tuple[int, ...], Value], qubits: Sequence[int]
) -> dict[tuple[int, ...], Value]:
    """Return the entries whose keys lie within ``qubits``, with qubit ``qubits[k]`` renumbered to k."""
    new_indices = {qubit: index for index, qubit in enumerate(qubits)}
    return {
        tuple(new_indices[qubit] for qubit in key): value
        for key, value in by_qubits.items()
        if key and all(qubit in new_indices for qubit in key)
    }
