"""Build Aer's circuits from gates, and run them with bound parameters."""

from collections.abc import Sequence

import torch
from qiskit.circuit import Parameter
from qiskit.result import Result
from qiskit_aer import AerSimulator

from qphn.circuits.gates import Gate, circuit_of, decompose_gate
from qphn.execution.angles import Angles
from qphn.execution.binding import ParameterBinder

type Binding = dict[Parameter, list[float]]

# The instructions that Aer's methods run and bind correctly. The others become rotations and CX.
_NATIVE_GATE_NAMES = frozenset(
    {"rx", "ry", "rz", "u", "x", "y", "z", "h", "s", "sdg", "sx", "cx", "cz", "swap"}
    | {"superop", "kraus", "quantum_channel"}
)


def build_binder(gates: Sequence[Gate], num_qubits: int) -> ParameterBinder:
    """Return the circuit of ``gates`` in instructions that Aer runs, and the map to its parameters."""
    native_gates = []
    for gate in gates:
        is_native = gate.operation.name in _NATIVE_GATE_NAMES
        native_gates += [gate] if is_native else [basis_gate.to_gate() for basis_gate in decompose_gate(gate)]
    return ParameterBinder(circuit_of(native_gates, num_qubits))


def bind_rows(binder: ParameterBinder, angles: Angles) -> Binding:
    """Return each parameter's value in each row."""
    return dict(zip(binder.circuit.parameters, binder.compute_values(angles).T.tolist(), strict=True))


def run_circuits(
    simulator: AerSimulator, binders: Sequence[ParameterBinder], bindings: Sequence[Binding], **options: int
) -> Result:
    """Run one job on ``torch.get_num_threads()`` threads, and raise ``RuntimeError`` if it fails."""
    result = simulator.run(
        [binder.circuit for binder in binders],
        parameter_binds=bindings,
        max_parallel_threads=torch.get_num_threads(),
        **options,
    ).result()
    if not result.success:
        raise RuntimeError(f"Aer failed: {result.status}")
    return result
