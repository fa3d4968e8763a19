"""Measuring as a device does, on both simulators: commuting terms share shots, which are sampled."""

import functools
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch

from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles, AngleTensors, convert_to_tensor
from qphn.execution.batching import split_finite_rows
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Adjoint
from qphn.noise.circuits import MeasurableCircuit
from qphn.simulation.outcomes import OutcomeDistribution, build_distributions, sample_counts
from qphn.simulation.parity_engine import ParityEngine
from qphn.simulation.planning.measurements import MeasurementPlan, ParityMeasurement

# If all shifts of one row need more values than this, they run as separate rows, in batches.
_MAX_SHIFTED_ROW_SIZE = 1 << 22


class EngineCompiler(Protocol):
    """A simulator's method of compiling measurements."""

    def __call__(self, measurements: list[ParityMeasurement], /, *, sampled: bool) -> ParityEngine: ...


class MeasuredExpectations(Adjoint):
    """Expectation values from measured outcomes. ``run`` returns their exact mean, and ``execute`` samples.

    Args:
        circuit: The circuit, with any noise.
        sums: The observables.
        compile_engine: The simulator.
        sampled: Whether it is executed with shots. If not, it supports the VJP where the simulator does.
    """

    def __init__(
        self, circuit: MeasurableCircuit, sums: PauliSums, compile_engine: EngineCompiler, *, sampled: bool
    ) -> None:
        self.num_outputs, self._constant, self._sampled = sums.num_outputs, sums.constant, sampled
        self.plan = MeasurementPlan(circuit, sums, sampled=sampled)
        self.engine = compile_engine(self.plan.measurements, sampled=sampled)
        self.supports_vjp = self.engine.supports_vjp and not sampled
        merged = self.engine.outcome_values
        self._distributions = [OutcomeDistribution({k: None}, values) for k, values in merged.items()]
        for indices, weights in self.plan.groups if sampled else ():
            masks = {k: self.plan.measurements[k].basis_masks for k in indices if k not in merged}
            self._distributions += build_distributions(masks, weights)
        term_count = 0 if sampled else sum(len(each.parities) for each in self.plan.measurements)
        self._row_size = self.engine.row_size + term_count + sum(each.size for each in self._distributions)

    @functools.cached_property
    def effective_angles(self) -> np.ndarray:  # type: ignore[override]
        return self.plan.find_effective_angles()

    def run(self, angles: Angles) -> np.ndarray:
        return self._compute_statistics(angles, ExecutionConfig())[0]

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        return self._compute_estimate(angles, config)

    def execute_shifts(
        self, angles: AngleTensors, angle_indices: np.ndarray, config: ExecutionConfig
    ) -> Estimate:
        if not 0 < 2 * len(angle_indices) * self._get_row_size(config) <= _MAX_SHIFTED_ROW_SIZE:
            return super().execute_shifts(angles, angle_indices, config)
        return self._compute_estimate(angles, config.repeat_rows(2 * len(angle_indices)), angle_indices)

    def execute_with_tape(self, angles: AngleTensors, config: ExecutionConfig) -> tuple[Estimate, object]:
        return self.execute(angles, config), None

    def compute_moments(self, angles: AngleTensors) -> Estimate | None:
        if not self._sampled:
            return None
        values, covariance = self._compute_statistics(angles.to_numpy(), ExecutionConfig(covariance=True))
        return Estimate(torch.from_numpy(values), torch.from_numpy(covariance), Usage())

    def record(self, angles: Angles) -> tuple[np.ndarray, object]:
        return self.run(angles), None

    def pullback(
        self, angles: Angles, grad_outputs: np.ndarray, requires_grad: np.ndarray, tape: Any = None, /
    ) -> tuple[np.ndarray, np.ndarray]:
        row_gradients, shared_gradients = np.full(angles.per_row.shape, np.nan), np.zeros_like(angles.shared)
        finite_count = 0
        for rows in split_finite_rows(angles, self._get_row_size(ExecutionConfig())):
            batch = angles.select_rows(rows)
            gradients = np.zeros_like(batch.per_row)
            grad_results = list(self._iterate_result_gradients(batch, grad_outputs[rows]))
            self.engine.add_gradients(batch, grad_results, requires_grad, gradients, shared_gradients)
            row_gradients[rows], finite_count = gradients, finite_count + batch.row_count
        if finite_count < angles.row_count:
            shared_gradients[:] = np.nan
        return row_gradients, shared_gradients

    def _iterate_result_gradients(self, angles: Angles, grad_outputs: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the gradient by each measurement's means, by the product rule within each group."""
        has_products = len(self.plan.groups) < len(self.plan.measurements)
        means = self.engine.run(angles) if has_products else []
        for indices, weights in self.plan.groups:
            grad_terms = grad_outputs @ weights.T
            if len(indices) == 1:
                yield grad_terms
                continue
            factors = np.stack(means[indices.start : indices.stop])
            gradients = np.cumprod(np.concatenate([grad_terms[None], factors[:-1]]), axis=0)
            gradients[:-1] *= np.cumprod(factors[:0:-1], axis=0)[::-1]
            yield from gradients

    def _get_row_size(self, config: ExecutionConfig) -> int:
        return (self._row_size + self.plan.angle_count) * (self.num_outputs if config.covariance else 1)

    def _compute_estimate(
        self, angles: AngleTensors, config: ExecutionConfig, angle_indices: np.ndarray | None = None
    ) -> Estimate:
        if config.shots is None and config.covariance:
            config = config._replace(covariance=False)
        if config.shots is not None and not self._sampled:
            raise ValueError(f"shots={config.shots} needs an executable that was compiled with sampled=True")
        values, covariance = self._compute_statistics(angles.to_numpy(), config, angle_indices)
        return Estimate(
            convert_to_tensor(values, config.dtype, config.device),
            None if covariance is None else convert_to_tensor(covariance, torch.float64, config.device),
            Usage.from_shots(len(values), config.shots, self.plan.basis_count),
        )

    def _compute_statistics(
        self, angles: Angles, config: ExecutionConfig, angle_indices: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the means, and their covariance on request, of the rows or of their shifts."""
        repeat_count = 1 if angle_indices is None else 2 * len(angle_indices)
        batches = list(split_finite_rows(angles, repeat_count * self._get_row_size(config)))
        if len(batches) == 1 and isinstance(batches[0], slice):
            return self._compute_batch(angles, config, angle_indices)
        row_indices = np.arange(angles.row_count * repeat_count).reshape(-1, repeat_count)
        means = np.full((row_indices.size, self.num_outputs), np.nan)
        covariance = np.full((*means.shape, self.num_outputs), np.nan) if config.covariance else None
        for rows in batches:
            indices = row_indices[rows].ravel()
            shots = config.shots[indices] if isinstance(config.shots, np.ndarray) else config.shots
            means[indices], batch_covariance = self._compute_batch(
                angles.select_rows(rows), config._replace(shots=shots), angle_indices
            )
            if covariance is not None:
                covariance[indices] = batch_covariance
        return means, covariance

    def _compute_batch(
        self, angles: Angles, config: ExecutionConfig, angle_indices: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if angle_indices is None:
            results, row_count = self.engine.run(angles), angles.row_count
        else:
            results = self.engine.run_shifts(angles, angle_indices)
            row_count = 2 * len(angle_indices) * angles.row_count
        means = np.zeros((row_count, self.num_outputs))
        covariance = np.zeros((*means.shape, self.num_outputs)) if config.covariance else None
        if self._sampled:
            self._add_samples(results, config, means, covariance)
        else:
            for indices, weights in self.plan.groups:
                means += functools.reduce(np.multiply, results[indices.start : indices.stop]) @ weights
        means += self._constant
        return means, covariance

    def _add_samples(
        self,
        results: list[np.ndarray],
        config: ExecutionConfig,
        means: np.ndarray,
        covariance: np.ndarray | None,
    ) -> None:
        """Add the sample mean and its covariance or, without shots, the exact moments of one shot."""
        shots, rng = config.shots, config.rng or np.random.default_rng()
        divisor = shots[:, None] if isinstance(shots, np.ndarray) else shots or 1
        for distribution in self._distributions:
            weights = distribution.compute_probabilities(results)
            weights = weights if shots is None else sample_counts(weights, shots, rng)
            total = weights @ distribution.values
            means += total
            if covariance is not None:
                centered = distribution.values - (total / divisor)[:, None]
                covariance += (centered * weights[:, :, None]).mT @ centered
        means /= divisor
        if covariance is not None:
            covariance /= np.reshape(divisor * np.maximum(divisor - 1.0, 1), (-1, 1, 1))
