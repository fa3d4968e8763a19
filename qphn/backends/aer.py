"""Qiskit Aer as a backend."""

import functools
from collections.abc import Callable, Sequence
from typing import final

import numpy as np

from qphn._utils.validation import check_choice
from qphn.backends.local import LocalBackend
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles
from qphn.execution.interface import Executable
from qphn.simulation.aer.exact import AerExpectations, compile_probabilities
from qphn.simulation.planning.partition import CircuitPartition, MeasuredSubcircuit
lazy from qphn.noise.circuits import MeasurableCircuit
lazy from qphn.noise.source import NoiseLike
lazy from qphn.simulation.aer.trajectories import TrajectoryExpectations
lazy from qphn.simulation.cpu.measurement_engine import compile_measurements
lazy from qphn.simulation.parity_engine import ProbabilityEngine
lazy from qphn.simulation.sampling import MeasuredExpectations

_DEFAULT_METHOD = "density_matrix"


@final
class Aer(LocalBackend):
    """Qiskit Aer. Gradients use parameter shift. It takes the arguments of ``Simulator``, and ``method``.

    Args:
        method: How shots are drawn. ``"density_matrix"`` draws them from the exact distribution, which it
            computes on a state vector if there is no channel. ``"statevector"`` and
            ``"matrix_product_state"`` simulate one noisy trajectory for each shot, and fit wider circuits.
            Without shots or noise, ``"matrix_product_state"`` also computes the exact values.
    """

    def __init__(
        self,
        shots: int | None = None,
        noise: NoiseLike | None = None,
        seed: int | np.random.Generator | None = None,
        *,
        initial_layout: Sequence[int] | None = None,
        resilience: int = 0,
        noise_scale: float = 1.0,
        optimization_level: int | None = None,
        method: str = _DEFAULT_METHOD,
    ) -> None:
        check_choice("method", method, (_DEFAULT_METHOD, "statevector", "matrix_product_state"))
        super().__init__(
            shots,
            noise,
            seed,
            initial_layout=initial_layout,
            resilience=resilience,
            noise_scale=noise_scale,
            optimization_level=optimization_level,
        )
        self._method = method

    @property
    def method(self) -> str:
        """Aer's simulation method."""
        return self._method

    def get_settings(self) -> dict[str, object]:
        return super().get_settings() | self._get_method_option()

    def _list_repr_options(self) -> dict[str, object]:
        return super()._list_repr_options() | self._get_method_option()

    def _get_method_option(self) -> dict[str, object]:
        return {} if self.method == _DEFAULT_METHOD else {"method": self.method}

    def _compile_expectations(self, partition: CircuitPartition) -> Executable:
        return AerExpectations(partition, "statevector" if self.method == _DEFAULT_METHOD else self.method)

    def _compile_measurements(
        self, circuit: MeasurableCircuit, sums: PauliSums, *, sampled: bool
    ) -> Executable:
        if sampled and self.method != _DEFAULT_METHOD:
            # Error bars need the exact distribution, and the built-in simulator fits the widest circuits.
            compile_exact = functools.partial(
                MeasuredExpectations, circuit, sums, compile_measurements, sampled=True
            )
            return TrajectoryExpectations(circuit, sums, self.method, compile_exact)
        compile_engine = functools.partial(ProbabilityEngine, compile_probabilities=compile_probabilities)
        return MeasuredExpectations(circuit, sums, compile_engine, sampled=sampled)

    def _compile_probabilities(
        self, subcircuits: list[MeasuredSubcircuit]
    ) -> Callable[[Angles], list[np.ndarray]]:
        return compile_probabilities(subcircuits)
