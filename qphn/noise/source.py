"""Noise sources: snapshots of a noise model or of a device's calibration."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence

import numpy as np
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, QuantumError, ReadoutError

from qphn._compat.aer_noise import NoiseTables, Relaxation
from qphn.transpilation.devices import fake_device
from qphn.transpilation.targets import restrict_keys, restrict_target

type NoiseLike = str | NoiseModel | BackendV2 | NoiseSource


class NoiseSource:
    """A snapshot of a noise model or a device. It holds no reference to the device, and so no API key.

    Args:
        source: An Aer ``NoiseModel`` or ``AerSimulator``, a device, or the name of a fake device.

    Attributes:
        name: The device's name, or ``"NoiseModel"``.
        target: The device's gates, couplings and calibration; ``None`` for a noise model.
        tables: The noise model's contents; ``None`` if the noise is derived from ``target``.
    """

    def __init__(self, source: str | NoiseModel | BackendV2) -> None:
        source = fake_device(source) if isinstance(source, str) else source
        self.target: Target | None = None
        self.tables: NoiseTables | None = None
        if isinstance(source, NoiseModel):
            self.name, self.tables = "NoiseModel", NoiseTables.from_model(source)
        elif isinstance(source, AerSimulator):
            self.name = source.name
            self.tables = NoiseTables.from_model(source.options.noise_model or NoiseModel())
            self.target = source.target if source.coupling_map else None
        elif isinstance(source, BackendV2):
            self.name, self.target = source.name, source.target
        else:
            raise TypeError(
                f"noise must be an Aer NoiseModel, a device, or a fake device's name, got {source!r}"
            )
        if self.tables is not None and any(len(qubits) > 1 for qubits in self.tables.local_readout_errors):
            raise ValueError(
                "the noise model has a readout error on several qubits at once: give one for each qubit"
            )

    @property
    def timing_target(self) -> Target | None:
        """The target that gives gate durations: the device's, or that of the device behind a noise model."""
        relaxation = self.tables and self.tables.relaxation
        return relaxation.target if relaxation and relaxation.target is not None else self.target

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of every error rate, duration and coupling, equal in every process."""
        return hashlib.sha256(json.dumps(_describe_value([self.target, self.tables])).encode()).hexdigest()[
            :16
        ]

    def restrict(self, qubits: Sequence[int]) -> tuple[Target | None, NoiseModel]:
        """Return the timing target and the Aer noise model of ``qubits``, renumbered from 0."""
        target, tables = self.restrict_tables(qubits)
        return target, tables.to_model()

    def restrict_tables(self, qubits: Sequence[int]) -> tuple[Target | None, NoiseTables]:
        """Return what ``restrict`` does, as tables. Deriving the noise of a whole device takes seconds."""
        target = None if self.timing_target is None else restrict_target(self.timing_target, qubits)
        if self.tables is None:
            return target, NoiseTables.from_target(target)
        if (relaxation := self.tables.relaxation) is not None:
            t1, t2, excited_population = (values[list(qubits)] for values in relaxation[:3])
            relaxation = Relaxation(t1, t2, excited_population, relaxation.dt, target)
        local_errors = self.tables.local_gate_errors.items()
        return target, dataclasses.replace(
            self.tables,
            local_gate_errors={name: restrict_keys(errors, qubits) for name, errors in local_errors},
            local_readout_errors=restrict_keys(self.tables.local_readout_errors, qubits),
            relaxation=relaxation,
        )


def _describe_value(value: object) -> object:
    """Return JSON data that is independent of insertion order, random ids and the last bits of floats."""
    match value:
        case Target():
            instructions = {
                name: {qubits: p and (p.error, p.duration) for qubits, p in entries.items()}
                for name, entries in value.items()
            }
            lifetimes = [qubit and (qubit.t1, qubit.t2) for qubit in value.qubit_properties or ()]
            return _describe_value([value.dt, lifetimes, instructions])
        case NoiseTables():
            return _describe_value(vars(value) | {"basis_gates": sorted(value.basis_gates)})
        case QuantumError() | ReadoutError():
            return _describe_value({key: item for key, item in value.to_dict().items() if key != "id"})
        case dict():
            return sorted(([str(key), _describe_value(item)] for key, item in value.items()), key=str)
        case list() | tuple() | np.ndarray():
            return [_describe_value(item) for item in value]
        case float() | complex():
            return f"{value:.10g}"
    return str(value)
