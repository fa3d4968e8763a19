"""What ``Simulator`` and ``Aer`` share: the meaning of shots, noise, mitigation and a seed."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from qiskit.quantum_info import SparsePauliOp

from qphn._utils.validation import check_choice, check_shots
from qphn.backends.local_executable import LocalExecutable
from qphn.circuits.gates import Gate, renumber_qubits
from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.measurements import Measurement, PauliMeasurement, ProbabilityMeasurement
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.interface import Adjoint, AmplitudeExecutable, Backend, Executable
from qphn.simulation.planning.partition import CircuitPartition, MeasuredSubcircuit
lazy from qphn.noise.circuits import MeasurableCircuit
lazy from qphn.noise.source import NoiseLike, NoiseSource

# With more qubits than this beyond the encoded ones, one state vector may not be cheapest.
_MAX_UNENCODED_QUBITS = 8


class LocalBackend(Backend):
    """A simulator on this machine. ``shots`` and ``rng`` can be assigned later; the rest is read-only.

    Args:
        shots: Samples for each row and each group of commuting terms; ``None`` gives exact values.
            With shots, gradients have the noise that parameter shift has on a device.
        noise: An Aer ``NoiseModel``, a fake or real device, or a fake device's name. Gate errors, relaxation
            of idle qubits and readout error apply. Of a real device, only the calibration is read.
        seed: Seeds the shots. Each call draws new samples; a new backend with the same seed repeats them.
        initial_layout: The physical qubit for each of the circuit's. The default on a device is its best.
        resilience: The mitigation level, as on ``Runtime``: 1 corrects readout error, and 2 also extrapolates
            to zero noise. Without ``noise`` it has no effect.
        noise_scale: The strength of the noise. Each channel acts as if applied this many times.
        optimization_level: Qiskit's level for transpiling to the noise's gates; by default 1 for a device and
            0 for a ``NoiseModel``.
    """

    rng: np.random.Generator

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
    ) -> None:
        check_choice("resilience", resilience, (0, 1, 2))
        check_choice("optimization_level", optimization_level, (None, 0, 1, 2, 3))
        if not 0 <= noise_scale < math.inf:
            raise ValueError(f"noise_scale must be a finite number of at least 0, got {noise_scale!r}")
        self.shots, self.rng = shots, np.random.default_rng(seed)
        self._noise = noise if noise is None or isinstance(noise, NoiseSource) else NoiseSource(noise)
        self._initial_layout = None if initial_layout is None else [int(qubit) for qubit in initial_layout]
        self._resilience, self._noise_scale = int(resilience), float(noise_scale)
        self._optimization_level = optimization_level and int(optimization_level)

    @property
    def shots(self) -> int | None:
        """Samples for each circuit, or ``None`` for exact values. Assigning it affects the next call."""
        return self._shots

    @shots.setter
    def shots(self, shots: int | None) -> None:
        self._shots = None if shots is None else check_shots(shots)

    @property
    def noise(self) -> NoiseSource | None:
        """A snapshot of the noise."""
        return self._noise

    @property
    def initial_layout(self) -> list[int] | None:
        """The physical qubits that were requested."""
        return None if self._initial_layout is None else list(self._initial_layout)

    @property
    def resilience(self) -> int:
        """The mitigation level."""
        return self._resilience

    @property
    def noise_scale(self) -> float:
        """The strength of the noise."""
        return self._noise_scale

    @property
    def optimization_level(self) -> int | None:
        """The transpiler's level, if one was requested."""
        return self._optimization_level

    def get_settings(self) -> dict[str, object]:
        if self.noise is None:
            return super().get_settings() | {"noise": None}
        return super().get_settings() | {
            "noise": f"{self.noise.name} ({self.noise.fingerprint})",
            "initial_layout": self.initial_layout,
            "resilience": self.resilience,
            "noise_scale": self.noise_scale,
            "optimization_level": self.optimization_level,
        }

    def compile(self, circuit: LoweredCircuit, observables: Sequence[SparsePauliOp]) -> Executable:
        return self.compile_measurement(circuit, PauliMeasurement(list(observables)))

    def compile_measurement(self, circuit: LoweredCircuit, measurement: Measurement) -> Executable:
        executable = LocalExecutable(self, circuit, measurement)
        executable.select_method(ExecutionConfig(self.shots))  # a circuit that does not fit is rejected now
        return executable

    def compile_amplitude_circuit(
        self, circuit: LoweredCircuit, measurement: Measurement
    ) -> AmplitudeExecutable | None:
        (encoded,) = circuit.encodings
        if self.noise is not None or circuit.num_qubits > len(encoded) + _MAX_UNENCODED_QUBITS:
            return None
        order = [*encoded, *(qubit for qubit in range(circuit.num_qubits) if qubit not in encoded)]
        new_indices = {qubit: index for index, qubit in enumerate(order)}
        gates = renumber_qubits(circuit.gates[circuit.preparation_gate_count :], new_indices)
        outputs: PauliSums | list[int]
        if isinstance(measurement, ProbabilityMeasurement):
            outputs = [new_indices[qubit] for qubit in measurement.qubits]
        elif isinstance(measurement, PauliMeasurement):
            terms = (
                tuple(sorted((new_indices[q], axis) for q, axis in term)) for term in measurement.sums.terms
            )
            outputs = dataclasses.replace(measurement.sums, terms=tuple(terms))
        else:
            return None
        return self._compile_amplitude_circuit(gates, circuit.num_qubits, len(encoded), outputs)

    def _compile_amplitude_circuit(
        self, gates: list[Gate], num_qubits: int, encoded_qubit_count: int, measurement: PauliSums | list[int]
    ) -> AmplitudeExecutable | None:
        """Compile ``gates`` after an encoding on the first qubits, if the simulator can."""
        return None

    def _compile_exact_probabilities(self, subcircuit: MeasuredSubcircuit) -> Adjoint | None:
        """Compile noiseless outcome probabilities with an adjoint gradient, if the simulator can."""
        return None

    @abstractmethod
    def _compile_expectations(self, partition: CircuitPartition) -> Executable:
        """Compile noiseless exact expectation values."""

    @abstractmethod
    def _compile_measurements(
        self, circuit: MeasurableCircuit, sums: PauliSums, *, sampled: bool
    ) -> Executable:
        """Compile expectation values under the circuit's noise, which may be ``sampled``."""

    @abstractmethod
    def _compile_probabilities(
        self, subcircuits: list[MeasuredSubcircuit]
    ) -> Callable[[Angles], list[np.ndarray]]:
        """Compile the outcome probabilities of each subcircuit."""

    def _list_repr_options(self) -> dict[str, object]:
        return {
            "shots": self.shots,
            "noise": self.noise and self.noise.name,
            "resilience": self.resilience or None,
            "noise_scale": None if self.noise_scale == 1 else self.noise_scale,
            "optimization_level": self.optimization_level,
        }

    def __repr__(self) -> str:
        options = (
            f"{name}={value}" for name, value in self._list_repr_options().items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(options)})"
