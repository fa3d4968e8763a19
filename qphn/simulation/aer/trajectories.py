"""Expectation values from shots that Aer samples one trajectory at a time, without a density matrix."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from qiskit import ClassicalRegister
from qiskit.circuit import Instruction
from qiskit.quantum_info import Chi, Kraus, SuperOp, pauli_basis
from qiskit_aer import AerSimulator
from qiskit_aer.noise import pauli_error

from qphn.circuits.gates import Gate
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles, AngleTensors, convert_to_tensor
from qphn.execution.binding import ParameterBinder
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Executable
from qphn.execution.memory import check_memory
from qphn.noise.circuits import MeasurableCircuit
from qphn.simulation.aer.circuits import bind_rows, build_binder, run_circuits
from qphn.simulation.planning.measurements import CommutingGroup, MeasurementPlan
from qphn.simulation.planning.partition import MeasuredSubcircuit

_MAX_SHOTS_PER_JOB = 1 << 16
_TOLERANCE = 1e-14


class TrajectoryExpectations(Executable):
    """Sampled expectation values, by Aer's ``statevector`` or ``matrix_product_state`` method.

    Aer derives the seeds of a job's circuits and shots from one integer, and their ranges overlap. Each row
    and each subcircuit therefore runs as a job of its own, with a random seed.

    Args:
        circuit: The circuit, with any noise.
        sums: The observables.
        method: Aer's method.
        compile_exact: Compiles the exact distribution, which ``run`` and ``compute_moments`` need.
    """

    def __init__(
        self,
        circuit: MeasurableCircuit,
        sums: PauliSums,
        method: str,
        compile_exact: Callable[[], Executable],
    ) -> None:
        self.num_outputs, self._constant = sums.num_outputs, sums.constant
        self._plan = MeasurementPlan(circuit, sums, sampled=True)
        for measurement in self._plan.measurements if method == "statevector" else ():
            check_memory(measurement.subcircuit.num_qubits, noisy=False)
        self._binders = [_build_measured_binder(each.subcircuit) for each in self._plan.measurements]
        self._simulator = AerSimulator(method=method)
        self._compile_exact = compile_exact
        self.effective_angles = self._plan.find_effective_angles()

    def run(self, angles: Angles) -> np.ndarray:
        return self._exact.run(angles)

    def compute_moments(self, angles: AngleTensors) -> Estimate | None:
        return self._exact.compute_moments(angles)

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        if config.shots is None:
            return self._exact.execute(angles, config)
        arrays, rng = angles.to_numpy(), config.rng or np.random.default_rng()
        shots = np.broadcast_to(config.shots, arrays.row_count).tolist()
        size = self.num_outputs if config.covariance else 0
        means = np.where(arrays.find_finite_rows()[:, None], self._constant, np.nan)
        covariance = means[:, :size, None] * np.zeros(size)
        for row in np.flatnonzero(arrays.find_finite_rows()):
            row_angles, shot_count = arrays.select_rows(slice(row, row + 1)), shots[row]
            for group in self._plan.groups:
                mean, moment = np.zeros(self.num_outputs), np.zeros((size, size))
                for start in range(0, shot_count, _MAX_SHOTS_PER_JOB):
                    values = self._sample_group(
                        group, row_angles, min(_MAX_SHOTS_PER_JOB, shot_count - start), rng
                    )
                    mean += values.sum(axis=0)
                    moment += values[:, :size].T @ values[:, :size]
                mean /= shot_count
                means[row] += mean
                scatter = moment / shot_count - np.outer(mean[:size], mean[:size])
                covariance[row] += scatter / max(shot_count - 1, 1)
        return Estimate(
            convert_to_tensor(means, config.dtype, config.device),
            convert_to_tensor(covariance, torch.float64, config.device) if config.covariance else None,
            Usage.from_shots(arrays.row_count, config.shots, self._plan.basis_count),
        )

    @functools.cached_property
    def _exact(self) -> Executable:
        return self._compile_exact()

    def _sample_group(
        self, group: CommutingGroup, angles: Angles, shot_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return each shot's contribution to the outputs, with shape ``(shot_count, output_count)``."""
        one_counts = np.zeros((shot_count, len(group.weights)))
        for index in group.measurement_indices:
            measurement, binder = self._plan.measurements[index], self._binders[index]
            options = {"shots": shot_count, "seed_simulator": int(rng.integers(1 << 62))}
            counts = run_circuits(
                self._simulator, [binder], [bind_rows(binder, angles)], **options
            ).get_counts()
            outcomes, repeats = zip(*sorted(counts.items()), strict=True)
            bits = np.array([list(map(int, reversed(outcome))) for outcome in outcomes], dtype=np.uint8)
            bits = rng.permutation(bits.repeat(repeats, axis=0))  # unconnected subcircuits are independent
            for bit, matrix in measurement.confusion_matrices.items():
                bits[:, bit] = rng.random(shot_count) < matrix[bits[:, bit], 1]
            one_counts += bits @ measurement.parities.T.astype(float)
        return (1 - 2 * (one_counts % 2)) @ group.weights


def _build_measured_binder(subcircuit: MeasuredSubcircuit) -> ParameterBinder:
    channels = {id(operation): operation for operation, _ in subcircuit.gates if operation.name == "superop"}
    converted = {key: _convert_channel(channel) for key, channel in channels.items()}
    gates = [Gate(converted.get(id(operation), operation), qubits) for operation, qubits in subcircuit.gates]
    binder = build_binder(gates, subcircuit.num_qubits)
    binder.circuit.add_register(register := ClassicalRegister(len(subcircuit.measured)))
    binder.circuit.measure(subcircuit.measured, register)
    return binder


def _convert_channel(instruction: Instruction) -> Instruction:
    """Return a channel as random Pauli gates, which are cheaper, or else as Kraus operators."""
    channel, num_qubits = SuperOp(instruction.params[0]), instruction.num_qubits
    chi = Chi(channel).data / 2**num_qubits
    if np.abs(chi - np.diag(chi.diagonal())).max() < _TOLERANCE:
        pairs = zip(pauli_basis(num_qubits), chi.diagonal().real, strict=True)
        return pauli_error([pair for pair in pairs if pair[1] > _TOLERANCE]).to_instruction()
    return Instruction("kraus", num_qubits, 0, Kraus(channel).data)
