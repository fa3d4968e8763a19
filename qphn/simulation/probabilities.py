"""Outputs that are linear in many outcome probabilities, which would be too many Pauli terms."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from qphn.circuits.cones import find_light_cones, merge_cones
from qphn.circuits.measurements import Measurement, OutcomeGroup
from qphn.execution.angles import Angles, AngleTensors, convert_to_array, convert_to_tensor
from qphn.execution.batching import split_finite_rows
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Adjoint, Executable
from qphn.execution.memory import get_memory_limit
from qphn.noise.circuits import MeasurableCircuit
from qphn.simulation.outcomes import apply_bit_matrices
from qphn.simulation.planning.partition import MeasuredSubcircuit


def extract_subcircuit(
    circuit: MeasurableCircuit, group: OutcomeGroup
) -> tuple[MeasuredSubcircuit, dict[int, np.ndarray]]:
    """Return the light cone of a group's qubits, and the confusion matrices of its outcome bits."""
    gates, layout, confusion_matrices = circuit.add_measurement(group.basis)
    qubits = [layout[qubit] for qubit in group.basis]
    cone = merge_cones(find_light_cones(gates, [tuple((qubit, "Z") for qubit in qubits)])[0])
    cone_gates, new_indices = cone.extract_gates(gates)
    subcircuit = MeasuredSubcircuit(cone_gates, len(new_indices), [new_indices[qubit] for qubit in qubits])
    return subcircuit, {bit: confusion_matrices[q] for bit, q in enumerate(qubits) if q in confusion_matrices}


class ExactOutcomeSums(Adjoint):
    """Weighted sums of exact outcome probabilities, with their adjoint gradient."""

    def __init__(self, engines: Sequence[Adjoint], weights: Sequence[csr_array]) -> None:
        self._engines, self._weights, self.num_outputs = engines, weights, weights[0].shape[1]

    def select_method(self, config: ExecutionConfig) -> Executable:
        selected = copy.copy(self)
        selected._engines = [engine.select_method(config) for engine in self._engines]  # type: ignore[misc]
        return selected

    def run(self, angles: Angles) -> np.ndarray:
        return self._sum_outcomes([engine.run(angles) for engine in self._engines])

    def record(self, angles: Angles) -> tuple[np.ndarray, object]:
        probabilities, tapes = zip(*(engine.record(angles) for engine in self._engines), strict=True)
        return self._sum_outcomes(probabilities), tapes

    def pullback(
        self, angles: Angles, grad_outputs: np.ndarray, requires_grad: np.ndarray, tape: Any = None, /
    ) -> tuple[np.ndarray, np.ndarray]:
        gradients = [
            engine.pullback(
                angles, np.ascontiguousarray(grad_outputs @ weights.T), requires_grad, engine_tape
            )
            for engine, weights, engine_tape in zip(
                self._engines, self._weights, tape or [None] * len(self._engines), strict=True
            )
        ]
        row_gradients, shared_gradients = (np.sum(terms, axis=0) for terms in zip(*gradients, strict=True))
        return row_gradients, shared_gradients

    def supports_tangents(self, order: int) -> bool:
        return all(engine.supports_tangents(order) for engine in self._engines)

    def propagate_tangents(
        self,
        angles: AngleTensors,
        directions: Sequence[Sequence[Tensor | None]],
        grad_outputs: Tensor | None,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
    ) -> tuple[Tensor, list[Tensor | None]]:
        derivatives, gradients = [], []
        for engine, weights in zip(self._engines, self._weights, strict=True):
            grad_outcomes = (
                None if grad_outputs is None else torch.from_numpy(convert_to_array(grad_outputs) @ weights.T)
            )
            derivative, engine_gradients = engine.propagate_tangents(
                angles, directions, grad_outcomes, requires_grad, config._replace(dtype=torch.float64)
            )
            derivatives.append(convert_to_array(derivative))
            gradients.append(engine_gradients)
        totals = [
            sum(terms[1:], terms[0]) if flag else None
            for flag, *terms in zip(requires_grad, *gradients, strict=True)
        ]
        return convert_to_tensor(self._sum_outcomes(derivatives), config.dtype, config.device), totals

    def _sum_outcomes(self, probabilities: Sequence[np.ndarray]) -> np.ndarray:
        return np.sum([p @ weights for p, weights in zip(probabilities, self._weights, strict=True)], axis=0)


class SampledOutcomeSums(Executable):
    """Weighted sums of outcome frequencies, under any noise. Without shots, they are the exact means."""

    def __init__(
        self,
        circuit: MeasurableCircuit,
        measurement: Measurement,
        compile_probabilities: Callable[[list[MeasuredSubcircuit]], Callable[[Angles], list[np.ndarray]]],
    ) -> None:
        self.num_outputs, self._groups = measurement.output_count, measurement.outcome_groups
        subcircuits, self._confusion_matrices = zip(
            *(extract_subcircuit(circuit, g) for g in self._groups), strict=True
        )
        masks = [subcircuit.find_effective_angles(circuit.angle_count) for subcircuit in subcircuits]
        self.effective_angles = np.array(masks).any(axis=0)
        self._simulate = compile_probabilities(list(subcircuits))
        self._row_size = circuit.angle_count + sum(1 << len(group.basis) for group in self._groups)

    def run(self, angles: Angles) -> np.ndarray:
        return self._compute_statistics(angles, ExecutionConfig())[0]

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        config = config._replace(covariance=config.covariance and config.shots is not None)
        values, covariance = self._compute_statistics(angles.to_numpy(), config)
        return Estimate(
            convert_to_tensor(values, config.dtype, config.device),
            convert_to_tensor(covariance, torch.float64, config.device) if config.covariance else None,
            Usage.from_shots(angles.row_count, config.shots, len(self._groups)),
        )

    def compute_moments(self, angles: AngleTensors) -> Estimate:
        values, covariance = self._compute_statistics(angles.to_numpy(), ExecutionConfig(covariance=True))
        return Estimate(torch.from_numpy(values), torch.from_numpy(covariance), Usage())

    def _compute_statistics(self, angles: Angles, config: ExecutionConfig) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample mean and its covariance or, without shots, the exact moments of one shot."""
        size = self.num_outputs if config.covariance else 0
        if size and 32 * angles.row_count * size**2 > get_memory_limit():
            raise ValueError(
                f"the covariance of {size:,} outputs on {angles.row_count:,} rows does not fit in memory: "
                "pass fewer rows, or merge outcomes with interpret"
            )
        means = np.where(angles.find_finite_rows()[:, None], np.zeros(self.num_outputs), np.nan)
        covariance = means[:, :size, None] * np.zeros(size)
        for rows in split_finite_rows(angles, self._row_size * max(1, size)):
            shots = config.shots[rows] if isinstance(config.shots, np.ndarray) else config.shots
            divisor = np.reshape(1 if shots is None else shots, (-1, 1))
            for frequencies, weights in self._iterate_distributions(angles.select_rows(rows)):
                if shots is not None:
                    frequencies = (config.rng or np.random.default_rng()).multinomial(
                        shots, frequencies
                    ) / divisor
                mean = frequencies if weights is None else frequencies @ weights
                means[rows] += mean
                if size:
                    moment = _compute_second_moment(frequencies, weights) - mean[:, :, None] * mean[:, None]
                    covariance[rows] += moment / np.maximum(divisor - 1, 1)[:, :, None]
        return means, covariance

    def _iterate_distributions(self, angles: Angles) -> Iterator[tuple[np.ndarray, csr_array | None]]:
        for probabilities, matrices, group in zip(
            self._simulate(angles), self._confusion_matrices, self._groups, strict=True
        ):
            probabilities = np.maximum(apply_bit_matrices(probabilities, matrices), 0)
            yield probabilities / probabilities.sum(axis=1, keepdims=True), group.weights


def _compute_second_moment(frequencies: np.ndarray, weights: csr_array | None) -> np.ndarray:
    if weights is None:
        return frequencies[:, :, None] * np.eye(frequencies.shape[1])
    values = weights.toarray()
    return values.T @ (frequencies[:, :, None] * values)
