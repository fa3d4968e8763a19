"""Reading and building Aer's ``NoiseModel``, whose contents are private attributes."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np
from qiskit.circuit import Delay
from qiskit.transpiler import Target
from qiskit_aer.noise import NoiseModel, QuantumError, ReadoutError, RelaxationNoisePass


class Relaxation(NamedTuple):
    """Each qubit's thermal relaxation during delays. Times are in seconds."""

    t1: np.ndarray
    t2: np.ndarray
    excited_population: np.ndarray
    dt: float | None
    target: Target | None


@dataclass(frozen=True)
class NoiseTables:
    """A snapshot of the contents of a ``NoiseModel``.

    Attributes:
        basis_gates: The gates that circuits are translated to.
        default_gate_errors: For a gate's name or label, its error on any qubits.
        local_gate_errors: For a gate's name or label, its errors on given qubits, which override the default.
        default_readout_error: The readout error of any qubit.
        local_readout_errors: The readout errors of given qubits, which override the default.
        relaxation: The relaxation during delays, which ``NoiseModel.from_backend`` adds.
    """

    basis_gates: list[str]
    default_gate_errors: dict[str, QuantumError] = field(default_factory=dict)
    local_gate_errors: dict[str, dict[tuple[int, ...], QuantumError]] = field(default_factory=dict)
    default_readout_error: ReadoutError | None = None
    local_readout_errors: dict[tuple[int, ...], ReadoutError] = field(default_factory=dict)
    relaxation: Relaxation | None = None

    @classmethod
    def from_model(cls, model: NoiseModel) -> Self:
        """Copy the contents of ``model``, so that later changes to it have no effect."""
        relaxation = None
        for noise_pass in model._custom_noise_passes:
            if relaxation or not isinstance(noise_pass, RelaxationNoisePass) or noise_pass._ops != (Delay,):
                raise ValueError(
                    f"the noise model holds a {type(noise_pass).__name__}, which is not supported"
                )
            relaxation = Relaxation(
                noise_pass._t1s, noise_pass._t2s, noise_pass._p1s, noise_pass._dt, noise_pass._target
            )
        return cls(
            list(model.basis_gates),
            dict(model._default_quantum_errors),
            {name: dict(errors) for name, errors in model._local_quantum_errors.items()},
            model._default_readout_error,
            dict(model._local_readout_errors),
            relaxation,
        )

    @classmethod
    def from_target(cls, target: Target) -> Self:
        """Return Aer's noise model of a device, which it otherwise builds only from a whole backend."""
        device = SimpleNamespace(version=2, target=target, dt=target.dt, operation_names=list(target))
        return cls.from_model(NoiseModel.from_backend(device))

    def to_model(self) -> NoiseModel:
        """Build a ``NoiseModel`` with these contents."""
        model = NoiseModel(self.basis_gates)
        for name, error in self.default_gate_errors.items():
            model.add_all_qubit_quantum_error(error, name)
        for name, errors in self.local_gate_errors.items():
            for qubits, error in errors.items():
                model.add_quantum_error(error, name, qubits, warnings=False)
        if self.default_readout_error is not None:
            model.add_all_qubit_readout_error(self.default_readout_error)
        for qubits, error in self.local_readout_errors.items():
            model.add_readout_error(error, qubits, warnings=False)
        if self.relaxation is not None:
            t1, t2, excited_population = (values.tolist() for values in self.relaxation[:3])
            dt, target = self.relaxation.dt, self.relaxation.target
            model._custom_noise_passes.append(
                RelaxationNoisePass(t1, t2, dt, Delay, excited_population, target)
            )
        return model
