"""Simulating an Executor program under a device's noise, one connected group of qubits at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.quantum_program import QuantumProgram
from samplomatic.quantum_program import SamplexItem

from qphn._compat.samplomatic_sampling import sample_inline
from qphn.circuits.gates import Gate, circuit_of, is_unbound, list_gates, renumber_qubits
from qphn.circuits.lowering import LoweredCircuit, substitute_angles
from qphn.execution.angles import Angles
from qphn.ibm.packing import Layout, find_connected_qubits
from qphn.noise.source import NoiseSource
from qphn.simulation.device_probabilities import compile_noisy_probabilities
from qphn.transpilation.scheduling import align_delays, schedule_gates
from qphn.transpilation.targets import restrict_target

_MAX_DENSITY_MATRIX_QUBITS = 8  # wider groups run on Aer, as matrix product states
_MAX_CACHED_CIRCUITS = 32
_BATCH_SIZE = 1 << 20  # probabilities or shots

# Maps angles (circuit_count, angle_count), shots and a generator to bits (circuit_count, shots, qubit_count).
type Sampler = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
# A sampler, with the program's qubits that it measures and the parameters that it reads.
type Subcircuit = tuple[Sampler, list[int], list[int]]

# Deriving the noise of every copy takes seconds, so all simulators share the circuits that they compile.
_compiled_circuits: dict[object, list[Subcircuit]] = {}


class ProgramSimulator:
    """Runs programs under ``noise``. Each copy is scheduled and simulated alone, so there is no crosstalk."""

    def __init__(self, noise: NoiseSource) -> None:
        self._noise = noise

    def run_program(
        self, program: QuantumProgram, layouts: Sequence[Layout], rng: np.random.Generator
    ) -> list[dict[str, np.ndarray]]:
        """Return each item's measured bits and twirling flips, given the physical qubits of each copy."""
        results = []
        for item in program.items:
            outputs = _sample_twirls(item, rng)
            parameters = outputs.pop("parameter_values").reshape(item.size(), -1)
            bits = np.empty((item.size(), program.shots, item.circuit.num_qubits), bool)
            for sample_bits, qubits, columns in self._get_subcircuits(item.circuit, layouts):
                bits[..., qubits] = sample_bits(parameters[:, columns], program.shots, rng)
            results.append(outputs | {"_meas": bits.reshape(*item.shape, *bits.shape[1:])})
        return results

    def _get_subcircuits(self, circuit: QuantumCircuit, layouts: Sequence[Layout]) -> list[Subcircuit]:
        width = len(layouts[0])
        layouts = layouts[: circuit.num_qubits // width]
        gates = [gate for gate in list_gates(circuit) if gate.operation.name != "measure"]
        key = (
            self._noise.fingerprint,
            tuple(layouts),
            *((op.name, qubits, str(op.params)) for op, qubits in gates),
        )
        if key not in _compiled_circuits:
            if len(_compiled_circuits) >= _MAX_CACHED_CIRCUITS:
                del _compiled_circuits[next(iter(_compiled_circuits))]
            columns = {parameter: index for index, parameter in enumerate(circuit.parameters)}
            subcircuits = []
            for offset, layout in zip(range(0, circuit.num_qubits, width), layouts, strict=True):
                copy_gates = renumber_qubits(gates, {offset + qubit: qubit for qubit in range(width)})
                if (target := self._noise.timing_target) is not None:
                    copy_gates = schedule_gates(copy_gates, restrict_target(target, layout))[0]
                copy_gates = [gate for gate in copy_gates if gate.operation.name != "barrier"]
                for group in find_connected_qubits(copy_gates, width):
                    group_gates = renumber_qubits(
                        copy_gates, {qubit: index for index, qubit in enumerate(group)}
                    )
                    sampler = self._compile_sampler(
                        substitute_angles(group_gates)[0], [layout[q] for q in group]
                    )
                    parameters = [p for op, _ in group_gates for p in op.params if is_unbound(p)]
                    subcircuits.append(
                        (sampler, [offset + q for q in group], [columns[p] for p in parameters])
                    )
            _compiled_circuits[key] = subcircuits
        return _compiled_circuits[key]

    def _compile_sampler(self, gates: list[Gate], qubits: list[int]) -> Sampler:
        if len(qubits) <= _MAX_DENSITY_MATRIX_QUBITS:
            circuit = LoweredCircuit(tuple(gates), len(qubits))
            return partial(
                _sample_probabilities, compile_noisy_probabilities(circuit, self._noise, qubits), len(qubits)
            )
        target, noise_model = self._noise.restrict(qubits)
        measured = circuit_of(gates if target is None else align_delays(gates, target), len(qubits))
        measured.measure_all()
        return partial(
            _sample_on_aer, AerSimulator(method="matrix_product_state", noise_model=noise_model), measured
        )


def _sample_twirls(item: SamplexItem, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the template's parameter values and the measurement flips, each with ``item.shape`` leading."""
    randomization_count, *circuit_axes = item.shape
    arguments = item.samplex_arguments
    samples = [
        sample_inline(
            item.samplex, arguments[index] if arguments.ndim else arguments, randomization_count, rng=rng
        )
        for index in np.ndindex(*circuit_axes)
    ]
    return {
        name: np.stack([sample[name] for sample in samples], axis=1).reshape(*item.shape, *value.shape[1:])
        for name, value in samples[0].items()
    }


def _sample_probabilities(
    compute_probabilities: Callable[[Angles], np.ndarray],
    qubit_count: int,
    angles: np.ndarray,
    shots: int,
    rng: np.random.Generator,
) -> np.ndarray:
    outcomes, step = [], max(1, _BATCH_SIZE // max(shots, 1 << qubit_count))
    for start in range(0, len(angles), step):
        probabilities = compute_probabilities(Angles.from_dense(angles[start : start + step])).clip(min=0)
        counts = rng.multinomial(shots, probabilities / probabilities.sum(axis=1, keepdims=True))
        ordered = np.resize(np.arange(1 << qubit_count, dtype=np.uint8), counts.size).repeat(counts.ravel())
        outcomes.append(rng.permuted(ordered.reshape(-1, shots), axis=1))
    return np.unpackbits(np.concatenate(outcomes)[..., None], axis=2, count=qubit_count, bitorder="little")


def _sample_on_aer(
    simulator: AerSimulator, circuit: QuantumCircuit, angles: np.ndarray, shots: int, rng: np.random.Generator
) -> np.ndarray:
    bindings = dict(zip(circuit.parameters, angles.T.tolist(), strict=True))
    result = simulator.run(
        circuit, [bindings], shots=shots, memory=True, seed_simulator=int(rng.integers(2**31))
    ).result()
    text = "".join(outcome for index in range(len(angles)) for outcome in result.get_memory(index))
    return (np.frombuffer(text.encode(), np.uint8) == ord("1")).reshape(len(angles), shots, -1)[..., ::-1]
