"""The loopback server's QPU. It validates, bills and runs a posted program, and uses nothing of qphn.

The rules come from IBM's guides "Workload usage", "Job limits", "Qubit initialization" and "Fractional
gates". Gates are noiseless. Readout has the device's error rate if ``noisy_readout`` is set.
"""

import math
from collections import defaultdict

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from qiskit.circuit import Parameter
from qiskit.quantum_info import Pauli

ROTATION_AXES = {"rz": "Z", "rx": "X", "rzz": "ZZ"}


def list_instructions(circuit):
    """Return each instruction other than a barrier, with its qubit indices and its clbit indices."""
    return [
        (
            item.operation,
            *(tuple(circuit.find_bit(bit).index for bit in bits) for bits in (item.qubits, item.clbits)),
        )
        for item in circuit.data
        if item.operation.name != "barrier"
    ]


def count_executions(program):
    return program.shots * sum(item.size() for item in program.items)


def find_violation(program, options, backend):
    """Return why the service would fail the job in validation, or an empty string."""
    if count_executions(program) > 10_000_000:
        return "The job exceeds 10 million executions."
    minimum, maximum = backend.configuration().rep_delay_range
    if options["rep_delay"] is not None and not minimum <= options["rep_delay"] <= maximum:
        return "rep_delay is out of range."
    for item in program.items:
        for operation, qubits, _ in list_instructions(item.circuit):
            if not backend.target.instruction_supported(operation.name, qubits):
                return f"The instruction {operation.name} on qubits {qubits} is not supported."
    return ""


def compute_usage(program, options, backend):
    """Return 2 s of overhead, plus the circuit's length, the reset and ``rep_delay`` for each execution."""
    target, seconds = backend.target, 2.0
    rep_delay = (
        backend.configuration().default_rep_delay if options["rep_delay"] is None else options["rep_delay"]
    )
    reset = target["reset"][(0,)].duration if options["init_qubits"] and "reset" in target else 0.0
    for item in program.items:
        seconds += program.shots * item.size() * (item.circuit.estimate_duration(target) + reset + rep_delay)
    return seconds


def run_program(program, target, rng, *, noisy_readout=False):
    """Return the ``data`` of the result. Raise ``ValueError`` if a fractional angle is out of range."""
    data = []
    for item in program.items:
        randomization_count, *circuit_axes = item.shape
        arguments = item.samplex_arguments
        samples = [
            item.samplex.sample(
                arguments[index] if arguments.ndim else arguments, randomization_count, rng=rng, max_workers=1
            )
            for index in np.ndindex(*circuit_axes)
        ]
        arrays = {name: np.stack([sample[name] for sample in samples], axis=1) for name in samples[0]}
        values = arrays.pop("parameter_values").reshape(item.size(), -1).astype(float)
        angles = dict(zip(item.circuit.parameters, values.T, strict=True))
        bits = np.zeros((item.size(), program.shots, item.circuit.num_clbits), bool)
        for qubits, instructions in split_instructions(list_instructions(item.circuit)):
            outcomes = sample_outcomes(qubits, instructions, angles, bits.shape[:2], rng)
            for operation, (qubit, *_), clbits in instructions:
                if operation.name == "measure":
                    column = (outcomes >> (len(qubits) - 1 - qubits.index(qubit)) & 1).astype(bool)
                    if noisy_readout:
                        column ^= rng.random(column.shape) < target["measure"][qubit,].error
                    bits[..., clbits[0]] = column
        arrays = {name: array.reshape(*item.shape, *array.shape[2:]) for name, array in arrays.items()}
        arrays["_meas"] = bits.reshape(*item.shape, *bits.shape[1:])
        results = {
            name: CompressedTensorModel.from_numpy(array).model_dump() for name, array in arrays.items()
        }
        data.append({"results": results, "metadata": {}})
    return data


def split_instructions(instructions):
    """Return each connected set of qubits, as a list, with its instructions."""
    groups = {}
    for _, qubits, _ in instructions:
        merged = frozenset(qubits).union(*(groups.get(qubit, ()) for qubit in qubits))
        groups |= dict.fromkeys(merged, merged)
    by_group = defaultdict(list)
    for instruction in instructions:
        by_group[groups[instruction[1][0]]].append(instruction)
    return [(sorted(group), members) for group, members in by_group.items()]


def sample_outcomes(qubits, instructions, angles, shape, rng):
    """Return outcomes of shape ``(circuit_count, shots)``, whose highest bit is the first of ``qubits``."""
    state = np.zeros((shape[0], *[2] * len(qubits)), complex)
    state.reshape(shape[0], -1)[:, 0] = 1

    def apply_matrix(matrix, gate_qubits):
        axes = [1 + qubits.index(qubit) for qubit in reversed(gate_qubits)]
        last_axes = range(-len(gate_qubits), 0)
        moved = np.moveaxis(state, axes, last_axes)
        return np.moveaxis((moved.reshape(-1, len(matrix)) @ matrix.T).reshape(moved.shape), last_axes, axes)

    for operation, gate_qubits, _ in instructions:
        if operation.name in ROTATION_AXES:
            (value,) = operation.params
            angle = np.reshape(
                angles[value] if isinstance(value, Parameter) else value, (-1, *[1] * len(qubits))
            )
            if operation.name == "rzz" and not ((angle > 0) & (angle <= math.pi / 2)).all():
                raise ValueError("The instruction rzz is supported only for angles in the range (0, pi/2].")
            flipped = apply_matrix(Pauli(ROTATION_AXES[operation.name]).to_matrix(), gate_qubits)
            state = np.cos(angle / 2) * state - 1j * np.sin(angle / 2) * flipped
        elif operation.name not in ("measure", "delay"):
            state = apply_matrix(operation.to_matrix(), gate_qubits)
    thresholds = (abs(state.reshape(shape[0], -1)) ** 2).cumsum(axis=1)[:, :-1]
    draws = rng.random(shape)
    return sum(draws >= threshold[:, None] for threshold in thresholds.T)
