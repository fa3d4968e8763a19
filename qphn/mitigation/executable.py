"""Mitigated expectation values, as a wrapper around the executables of any simulator."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles, AngleTensors, convert_to_array, convert_to_tensor
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Executable
from qphn.mitigation.extrapolation import NOISE_FACTORS, compute_extrapolation_weights
from qphn.mitigation.readout import check_fidelities, compute_calibration_covariance, sample_fidelities
from qphn.noise.circuits import NoisyCircuit

_PROBE_ROW_COUNT = 16


class MitigatedExpectations(Executable):
    r"""Readout correction and, at ``resilience`` 2, zero-noise extrapolation.

    .. math:: o_m = \sum_t c_{tm} \frac{\sum_\lambda w_{\lambda t} \, y_t(\lambda)}{\prod_{q \in t} F_q}

    Each execution with shots runs one calibration circuit, whose estimate of F all its rows share.

    Args:
        circuit: The noisy circuit. If it has no gate to fold, level 2 runs as level 1.
        sums: The observables.
        resilience: 1 or 2.
        compile_unmitigated: Compiles observables on a twirled and folded circuit.
    """

    def __init__(
        self,
        circuit: NoisyCircuit,
        sums: PauliSums,
        resilience: int,
        compile_unmitigated: Callable[[NoisyCircuit, PauliSums], Executable],
    ) -> None:
        self.num_outputs, self._constant = sums.num_outputs, sums.constant
        self._terms = [sums.terms[index] for index in sums.measured_indices]
        self._coefficients = sums.matrix(sums.measured_indices)
        term_qubits = [{qubit for qubit, _ in term} for term in self._terms]
        qubits = sorted(set().union(*term_qubits))
        self._supports = np.array([[qubit in support for qubit in qubits] for support in term_qubits], float)
        self._fidelities = check_fidelities(circuit.get_readout_fidelities(qubits))

        extrapolates = resilience == 2 and circuit.is_foldable
        factors = NOISE_FACTORS if extrapolates else (1,)
        self._circuits = [
            circuit.with_twirling(gates=extrapolates, noise_factor=factor) for factor in factors
        ]
        self._compile = compile_unmitigated
        separate_terms = PauliSums(
            tuple(self._terms), tuple({k: 1.0} for k in range(len(self._terms))), len(self._terms)
        )
        self._term_executables = [compile_unmitigated(each, separate_terms) for each in self._circuits]
        self.supports_vjp = all(executable.supports_vjp for executable in self._term_executables)
        self._extrapolation_weights = np.ones((1, len(self._terms)))
        if extrapolates:
            probe = np.random.default_rng(0).uniform(
                -math.pi, math.pi, (_PROBE_ROW_COUNT, circuit.angle_count)
            )
            probe_values = [executable.run(Angles.from_dense(probe)) for executable in self._term_executables]
            self._extrapolation_weights = compute_extrapolation_weights(np.stack(probe_values))

    @functools.cached_property
    def effective_angles(self) -> np.ndarray | None:  # type: ignore[override]
        masks = [executable.effective_angles for executable in self._term_executables]
        return None if any(mask is None for mask in masks) else np.array(masks).any(axis=0)

    def run(self, angles: Angles) -> np.ndarray:
        term_values = [executable.run(angles) for executable in self._term_executables]
        return self._mitigate_terms(term_values, self._fidelities) @ self._coefficients + self._constant

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        term_config = config._replace(dtype=torch.float64, covariance=False)
        estimate = self._combine_estimates(
            [e.execute(angles, term_config) for e in self._term_executables], config
        )
        if config.covariance and config.shots is not None:
            estimate = estimate._replace(covariance=self._compute_covariance(angles, config))
        return estimate

    def execute_shifts(
        self, angles: AngleTensors, angle_indices: np.ndarray, config: ExecutionConfig
    ) -> Estimate:
        if config.covariance:
            return super().execute_shifts(angles, angle_indices, config)
        estimates = [
            executable.execute_shifts(angles, angle_indices, config) for executable in self._term_executables
        ]
        return self._combine_estimates(estimates, config._replace(dtype=torch.float64))

    def compute_moments(self, angles: AngleTensors) -> Estimate:
        values = torch.from_numpy(self.run(angles.to_numpy()))
        return Estimate(values, self._compute_covariance(angles, ExecutionConfig(shots=1)), Usage())

    def compute_vjp(
        self,
        angles: AngleTensors,
        grad_outputs: Tensor,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
        tape: Any = None,
    ) -> list[Tensor | None]:
        grad_terms = convert_to_array(grad_outputs) @ self._coefficients.T
        gradients = [
            executable.compute_vjp(
                angles,
                convert_to_tensor(grad_terms * weights, torch.float64, config.device),
                requires_grad,
                config,
            )
            for executable, weights in zip(
                self._term_executables, self._get_weights(self._fidelities), strict=True
            )
        ]
        return [
            torch.stack(by_factor).sum(dim=0) if flag else None
            for flag, by_factor in zip(requires_grad, zip(*gradients, strict=True), strict=True)
        ]

    @functools.cached_property
    def _output_executables(self) -> list[Executable]:
        """Each noise factor's contribution to the outputs, whose covariance is smaller than the terms'."""
        return [
            self._compile(circuit, PauliSums.from_matrix(self._terms, weights[:, None] * self._coefficients))
            for circuit, weights in zip(self._circuits, self._get_weights(self._fidelities), strict=True)
        ]

    def _get_weights(self, fidelities: np.ndarray) -> np.ndarray:
        return self._extrapolation_weights / np.exp(self._supports @ np.log(fidelities))

    def _mitigate_terms(self, term_values: Sequence[np.ndarray], fidelities: np.ndarray) -> np.ndarray:
        return (np.stack(term_values) * self._get_weights(fidelities)[:, None]).sum(axis=0)

    def _combine_estimates(self, estimates: Sequence[Estimate], config: ExecutionConfig) -> Estimate:
        fidelities, usage = self._fidelities, Usage()
        if config.shots is not None:
            usage = Usage(1, int(np.max(config.shots, initial=1)))
            fidelities = sample_fidelities(
                fidelities, usage.shot_count, config.rng or np.random.default_rng()
            )
        terms = self._mitigate_terms(
            [convert_to_array(estimate.values) for estimate in estimates], fidelities
        )
        values = convert_to_tensor(terms @ self._coefficients + self._constant, config.dtype, config.device)
        return Estimate(values, None, functools.reduce(Usage.add, (e.usage for e in estimates), usage))

    def _compute_covariance(self, angles: AngleTensors, config: ExecutionConfig) -> Tensor:
        shots, arrays = np.asarray(config.shots), angles.to_numpy()
        moments = [executable.compute_moments(angles) for executable in self._output_executables]
        sampling = np.sum([np.asarray(estimate and estimate.covariance) for estimate in moments], axis=0)
        terms = self._mitigate_terms([e.run(arrays) for e in self._term_executables], self._fidelities)
        log_gradients = np.einsum("rt,tq,tm->rqm", terms, self._supports, self._coefficients, optimize=True)
        calibration = compute_calibration_covariance(log_gradients, self._fidelities)
        covariance = sampling / shots.reshape(-1, 1, 1) + calibration / shots.max(initial=1)
        return convert_to_tensor(covariance, torch.float64, config.device)
