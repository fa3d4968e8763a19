"""Circuits as they are measured: basis rotations, gate folding, idle time, channels and readout error."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from qiskit.circuit import Measure
from qiskit.circuit.library import HGate, SdgGate

from qphn.circuits.gates import Gate, list_gates, renumber_qubits
from qphn.circuits.lowering import LoweredCircuit
from qphn.transpilation.folding import FOLDABLE_GATE_NAMES, fold_gates
from qphn.transpilation.scheduling import schedule_gates
from qphn.transpilation.translation import split_angle_sums, translate_gates
lazy from qphn.noise.channels import NoiseChannels
lazy from qphn.noise.placement import transpile_for_noise
lazy from qphn.noise.source import NoiseSource

_BASIS_ROTATIONS = {"X": [HGate()], "Y": [SdgGate(), HGate()], "Z": []}


@dataclass(frozen=True)
class NoiseOptions:
    """The arguments of a simulator that determine its noisy circuits. See ``Simulator``."""

    noise: NoiseSource
    initial_layout: Sequence[int] | None = None
    noise_scale: float = 1.0
    optimization_level: int | None = None


class MeasurementCircuit(NamedTuple):
    """The gates after which measuring Z gives the outcomes in one basis.

    Attributes:
        gates: Gates and channels. Each angle is a number or a plain parameter of the lowered circuit.
        layout: For each measured qubit of the lowered circuit, the qubit of ``gates`` that holds it.
        confusion_matrices: For each of those qubits that has readout error, the probabilities of reading 0
            and 1 (columns) in each state (rows).
    """

    gates: list[Gate]
    layout: Mapping[int, int]
    confusion_matrices: Mapping[int, np.ndarray]


class MeasurableCircuit:
    """A noiseless lowered circuit, which can be measured in any Pauli basis."""

    def __init__(self, circuit: LoweredCircuit) -> None:
        self.gates, self.angle_count = list(circuit.gates), circuit.angle_count

    def add_measurement(self, basis: Mapping[int, str]) -> MeasurementCircuit:
        """Return the circuit that measures each qubit of ``basis`` along ``"X"``, ``"Y"`` or ``"Z"``."""
        layout = {qubit: qubit for qubit in basis}
        return MeasurementCircuit(self.gates + _list_basis_rotations(basis, layout), layout, {})


class NoisyCircuit(MeasurableCircuit):
    """A circuit in the gates of a noise source, restricted to the physical qubits in use.

    Args:
        circuit: The transpiled circuit. Its angles are sums of the lowered circuit's parameters.
        layout: For each qubit of the lowered circuit that may be measured, the qubit of ``circuit`` that
            holds it.
        noise: The noise source.
        physical_qubits: The physical qubit for each qubit of ``circuit``.
        noise_scale: The power to which each channel is raised.
    """

    def __init__(
        self,
        circuit: LoweredCircuit,
        layout: Mapping[int, int],
        noise: NoiseSource,
        physical_qubits: Sequence[int],
        noise_scale: float = 1.0,
    ) -> None:
        super().__init__(circuit)
        self._layout = layout
        self._target, tables = noise.restrict_tables(physical_qubits)
        self._basis_names = tables.basis_gates if noise.target is None else list(noise.target)
        self._channels = NoiseChannels(tables, noise_scale)
        self._has_relaxation = tables.relaxation is not None
        self._twirl_measurements, self._twirl_gates, self._noise_factor = False, False, 1

    @classmethod
    def from_options(
        cls, circuit: LoweredCircuit, options: NoiseOptions, measured_qubits: Collection[int]
    ) -> Self:
        """Transpile a lowered circuit, of which any basis will measure only ``measured_qubits``."""
        transpiled = transpile_for_noise(
            circuit, options.noise, options.initial_layout, options.optimization_level
        )
        used_qubits = transpiled.find_used_qubits(measured_qubits) or [0]
        new_indices = {qubit: index for index, qubit in enumerate(used_qubits)}
        gates = tuple(renumber_qubits(list_gates(transpiled.circuit), new_indices))
        layout = {qubit: new_indices[transpiled.layout[qubit]] for qubit in measured_qubits}
        noisy = cls(
            LoweredCircuit(gates, len(used_qubits)), layout, options.noise, used_qubits, options.noise_scale
        )
        noisy.angle_count = circuit.angle_count  # translation merges angles into sums
        return noisy

    @property
    def is_foldable(self) -> bool:
        """Whether gate folding amplifies anything."""
        return any(gate.operation.name in FOLDABLE_GATE_NAMES for gate in self.gates)

    def with_twirling(self, *, gates: bool, noise_factor: int = 1) -> Self:
        """Return the circuit with twirled measurements, optionally twirled ``gates``, and folded gates."""
        twirled = copy.copy(self)
        twirled._twirl_measurements, twirled._twirl_gates, twirled._noise_factor = True, gates, noise_factor
        return twirled

    def get_readout_fidelities(self, qubits: Sequence[int]) -> np.ndarray:
        """Return the factor by which twirled measurement multiplies each measured qubit's ⟨Z⟩."""
        return np.array([self._channels.get_twirled_fidelity(self._layout[qubit]) for qubit in qubits])

    def add_measurement(self, basis: Mapping[int, str]) -> MeasurementCircuit:
        layout = {qubit: self._layout[qubit] for qubit in basis}
        rotations = translate_gates(
            _list_basis_rotations(basis, layout), self._basis_names, self._channels.noisy_gate_names
        )
        gates = fold_gates(self.gates, self._noise_factor) + rotations
        if self._has_relaxation and self._target is not None:  # all measurements start when the gates end
            gates, _ = schedule_gates(gates, self._target)
        noisy_gates: list[Gate] = []
        for gate in gates:
            noisy_gates += [
                *split_angle_sums(gate),
                *self._channels.get_errors(gate, twirl=self._twirl_gates),
            ]
        confusion_matrices = {}
        for qubit in layout.values():
            if self._twirl_measurements:
                fidelity = self._channels.get_twirled_fidelity(qubit)
                confusion_matrices[qubit] = (1 + fidelity * np.array([[1, -1], [-1, 1]])) / 2
                continue
            noisy_gates += self._channels.get_errors(Gate(Measure(), (qubit,)))
            if (matrix := self._channels.get_confusion_matrix(qubit)) is not None:
                confusion_matrices[qubit] = matrix
        return MeasurementCircuit(noisy_gates, layout, confusion_matrices)


def _list_basis_rotations(basis: Mapping[int, str], layout: Mapping[int, int]) -> list[Gate]:
    return [Gate(gate, (layout[qubit],)) for qubit, axis in basis.items() for gate in _BASIS_ROTATIONS[axis]]
