"""The executable of ``Simulator`` and ``Aer``, which selects a method for each call."""

import functools

import numpy as np

from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.measurements import Measurement
from qphn.execution.angles import Angles, AngleTensors
from qphn.execution.estimate import Estimate, ExecutionConfig
from qphn.execution.interface import Executable
from qphn.simulation.planning.partition import CircuitPartition
lazy from qphn.backends.local import LocalBackend
lazy from qphn.mitigation.executable import MitigatedExpectations
lazy from qphn.noise.circuits import MeasurableCircuit, NoiseOptions, NoisyCircuit
lazy from qphn.simulation.probabilities import ExactOutcomeSums, SampledOutcomeSums, extract_subcircuit

# Probabilities and projectors that expand into at most this many Pauli terms are computed from those terms.
_MAX_EXACT_TERMS, _MAX_SAMPLED_TERMS = 2, 64
# With more qubits than this beyond the measured ones, one state vector may not be cheapest.
_MAX_UNMEASURED_QUBITS = 12


class LocalExecutable(Executable):
    """Selects exact or sampled execution for each call, and compiles each when it is first needed."""

    def __init__(self, backend: LocalBackend, circuit: LoweredCircuit, measurement: Measurement) -> None:
        self._backend, self._circuit, self._measurement = backend, circuit, measurement
        self.num_outputs = measurement.output_count

    def select_method(self, config: ExecutionConfig) -> Executable:
        return (self._exact if config.shots is None else self._sampled).select_method(config)

    def run(self, angles: Angles) -> np.ndarray:
        return self.execute(angles.to_tensors(), ExecutionConfig(self._backend.shots)).values.numpy()

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        return self.select_method(config).execute(
            angles, config._replace(rng=config.rng or self._backend.rng)
        )

    def execute_shifts(
        self, angles: AngleTensors, angle_indices: np.ndarray, config: ExecutionConfig
    ) -> Estimate:
        config = config._replace(rng=config.rng or self._backend.rng)
        return self.select_method(config).execute_shifts(angles, angle_indices, config)

    def compute_moments(self, angles: AngleTensors) -> Estimate | None:
        return self._sampled.compute_moments(angles)

    @functools.cached_property
    def _exact(self) -> Executable:
        if self._backend.noise is not None:
            return self._compile_measurements(sampled=False)
        if self._measurement.outcome_groups and (executable := self._compile_exact_outcomes()) is not None:
            return executable
        return self._backend._compile_expectations(
            CircuitPartition(self._circuit.gates, self._measurement.sums)
        )

    @functools.cached_property
    def _sampled(self) -> Executable:
        return self._compile_measurements(sampled=True)

    @functools.cached_property
    def _measurable_circuit(self) -> MeasurableCircuit:
        backend, groups = self._backend, self._measurement.outcome_groups
        if backend.noise is None:
            return MeasurableCircuit(self._circuit)
        options = NoiseOptions(
            backend.noise, backend.initial_layout, backend.noise_scale, backend.optimization_level
        )
        supports = [group.basis for group in groups] or map(dict, self._measurement.sums.terms)
        return NoisyCircuit.from_options(self._circuit, options, set().union(*supports))

    def _compile_exact_outcomes(self) -> Executable | None:
        """Compile the outputs from outcome probabilities, unless they are cheaper as Pauli sums."""
        measurement, backend = self._measurement, self._backend
        subcircuits = [
            extract_subcircuit(self._measurable_circuit, group)[0] for group in measurement.outcome_groups
        ]
        # Pauli sums can use a tensor network, or simulate unconnected qubits apart.
        is_wide = any(s.num_qubits > len(s.measured) + _MAX_UNMEASURED_QUBITS for s in subcircuits)
        if measurement.has_few_terms(_MAX_SAMPLED_TERMS if is_wide else _MAX_EXACT_TERMS):
            return None
        engines = [
            engine for s in subcircuits if (engine := backend._compile_exact_probabilities(s)) is not None
        ]
        if not engines:
            return SampledOutcomeSums(self._measurable_circuit, measurement, backend._compile_probabilities)
        weights = [group.weights for group in measurement.outcome_groups if group.weights is not None]
        return ExactOutcomeSums(engines, weights) if weights else engines[0]

    def _compile_measurements(self, *, sampled: bool) -> Executable:
        circuit, backend, measurement = self._measurable_circuit, self._backend, self._measurement
        compile_unmitigated = functools.partial(backend._compile_measurements, sampled=sampled)
        if backend.resilience and isinstance(circuit, NoisyCircuit) and measurement.sums.measured_indices:
            return MitigatedExpectations(circuit, measurement.sums, backend.resilience, compile_unmitigated)
        if measurement.outcome_groups and not measurement.has_few_terms(_MAX_SAMPLED_TERMS):
            return SampledOutcomeSums(circuit, measurement, backend._compile_probabilities)
        return compile_unmitigated(circuit, measurement.sums)
