"""Choosing the physical qubits and gates on which a lowered circuit meets its noise."""

import math
from collections.abc import Sequence

import rustworkx
from qiskit.transpiler import CouplingMap

from qphn._compat.aer_noise import NoiseTables
from qphn.circuits.gates import Gate, circuit_of, renumber_qubits
from qphn.circuits.lowering import LoweredCircuit
from qphn.noise.source import NoiseSource
from qphn.transpilation.layout import TranspiledCircuit, check_layout, transpile_for_target
from qphn.transpilation.routing import orient_gates, route_gates
from qphn.transpilation.translation import translate_gates


def transpile_for_noise(
    circuit: LoweredCircuit,
    noise: NoiseSource,
    initial_layout: Sequence[int] | None = None,
    optimization_level: int | None = None,
) -> TranspiledCircuit:
    """Transpile for a device, by default at level 1, or for a noise model, by default at level 0."""
    if noise.target is not None:
        level = 1 if optimization_level is None else optimization_level
        return transpile_for_target(circuit, noise.target, initial_layout, level)
    assert noise.tables is not None
    return _transpile_for_model(circuit, noise.tables, initial_layout, optimization_level or 0)


def _transpile_for_model(
    circuit: LoweredCircuit,
    tables: NoiseTables,
    initial_layout: Sequence[int] | None,
    optimization_level: int,
) -> TranspiledCircuit:
    noisy_names = tables.default_gate_errors.keys() | tables.local_gate_errors.keys()
    if lost_names := circuit.decomposed_gate_names & noisy_names:
        raise ValueError(
            f"the noise model has errors on {sorted(lost_names)}, which must be decomposed to be run and "
            "differentiated: write the circuit in simpler gates, with errors on those"
        )
    layout = check_layout(
        range(circuit.num_qubits) if initial_layout is None else initial_layout, circuit.num_qubits, math.inf
    )
    gates = renumber_qubits(circuit.gates, dict(enumerate(layout)))
    gates = translate_gates(gates, tables.basis_gates, noisy_names, optimization_level)
    pairs = {qubits for errors in tables.local_gate_errors.values() for qubits in errors if len(qubits) == 2}
    qubit_count = 1 + max(*layout, *(qubit for pair in pairs for qubit in pair), 0)
    if _is_device_model(tables):
        qubit_count = max(qubit_count, len(tables.local_readout_errors))
        if outside := [qubit for qubit in layout if (qubit,) not in tables.local_readout_errors]:
            raise ValueError(
                f"the circuit uses qubit {max(outside)}, but the device behind the noise model has only "
                f"{len(tables.local_readout_errors)} qubits: use a larger device"
            )
    if _needs_routing(gates, tables, pairs):
        coupling_map = CouplingMap(pairs)
        for qubit in range(coupling_map.size(), qubit_count):
            coupling_map.add_physical_qubit(qubit)
        gates, permutation = route_gates(gates, coupling_map)
        gates = orient_gates(translate_gates(gates, tables.basis_gates, noisy_names), pairs)
        gates = translate_gates(gates, tables.basis_gates, noisy_names)
        layout = [permutation[q] for q in layout]
    return TranspiledCircuit(circuit_of(gates, qubit_count), layout)


def _is_device_model(tables: NoiseTables) -> bool:
    """Return whether a model has the form that ``NoiseModel.from_backend`` gives: all errors are local."""
    qubits = {qubit for errors in tables.local_gate_errors.values() for key in errors for qubit in key}
    return (
        any(len(key) == 2 for errors in tables.local_gate_errors.values() for key in errors)
        and not tables.default_gate_errors
        and all((qubit,) in tables.local_readout_errors for qubit in qubits)
    )


def _needs_routing(gates: Sequence[Gate], tables: NoiseTables, pairs: set[tuple[int, int]]) -> bool:
    """Return whether a gate would be noiseless only because the model names other ``pairs`` of qubits."""
    unnamed = {
        qubits
        for operation, qubits in gates
        if len(qubits) == 2
        and qubits not in pairs
        and operation.name in tables.local_gate_errors.keys() - tables.default_gate_errors.keys()
    }
    graph = rustworkx.PyGraph()
    graph.extend_from_edge_list(sorted(pairs))
    components = rustworkx.connected_components(graph)
    disconnected = [
        pair for pair in unnamed if not any(component.issuperset(pair) for component in components)
    ]
    if _is_device_model(tables):
        if disconnected:
            raise ValueError(f"the noise model's device does not connect the qubits {min(disconnected)}")
        return bool(unnamed)
    has_wide_gates = any(len(qubits) > 2 and operation.name != "barrier" for operation, qubits in gates)
    return not disconnected and not has_wide_gates and any(pair[::-1] not in pairs for pair in unnamed)
