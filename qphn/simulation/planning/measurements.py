"""Split observables into the parities that are measured on each connected subcircuit."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qphn.circuits.cones import find_light_cones, group_light_cones, merge_cones
from qphn.circuits.gates import Gate
from qphn.circuits.observables import PauliSums
from qphn.noise.circuits import MeasurableCircuit, MeasurementCircuit
from qphn.simulation.planning.partition import MeasuredSubcircuit


@dataclass(frozen=True)
class ParityMeasurement:
    """A subcircuit, and the parities of its measured bits that some terms need.

    Attributes:
        subcircuit: The gates and the measured qubits.
        parities: For each term, the outcome bits that it includes, as a boolean array.
        confusion_matrices: The readout error of each outcome bit that has one.
        weights: The terms' coefficients, if none of its terms includes a bit of another measurement.
    """

    subcircuit: MeasuredSubcircuit
    parities: np.ndarray
    confusion_matrices: Mapping[int, np.ndarray]
    weights: np.ndarray | None = None

    @functools.cached_property
    def basis(self) -> np.ndarray:
        """Independent parities that span ``parities``, in reduced row echelon form over GF(2)."""
        rows, rank = self.parities.copy(), 0
        for bit in range(rows.shape[1]):
            if len(candidates := np.flatnonzero(rows[rank:, bit])):
                pivot = rows[rank + candidates[0]].copy()
                rows[rank + candidates[0]] = rows[rank]
                rows[rows[:, bit]] ^= pivot
                rows[rank], rank = pivot, rank + 1
        return rows[:rank]

    @property
    def pivots(self) -> np.ndarray:
        """For each parity of ``basis``, the outcome bit that no other one includes."""
        return self.basis.argmax(axis=1)

    @property
    def basis_masks(self) -> np.ndarray:
        """For each term, the bit mask of the parities of ``basis`` whose sum it is."""
        return pack_masks(self.parities[:, self.pivots])


class CommutingGroup(NamedTuple):
    """Terms that are evaluated on the same shots. Each is the product of one parity of each measurement.

    Attributes:
        measurement_indices: The group's measurements, whose subcircuits are not connected.
        weights: The terms' coefficients, with shape ``(term_count, output_count)``.
    """

    measurement_indices: range
    weights: np.ndarray


class MeasurementPlan:
    """The measurements that some observables need.

    Args:
        circuit: The circuit, with any noise.
        sums: The observables.
        sampled: Whether shots will be drawn. If not, terms with separate light cones are measured apart.

    Attributes:
        basis_count: The circuits that a device would run for each row.
    """

    def __init__(self, circuit: MeasurableCircuit, sums: PauliSums, *, sampled: bool) -> None:
        self.angle_count = circuit.angle_count
        self.measurements: list[ParityMeasurement] = []
        self.groups: list[CommutingGroup] = []
        commuting_groups = sums.group_commuting_terms()
        self.basis_count = len(commuting_groups)
        for indices in commuting_groups:
            measured = circuit.add_measurement(dict(pauli for k in indices for pauli in sums.terms[k]))
            supports = {k: {measured.layout[qubit] for qubit, _ in sums.terms[k]} for k in indices}
            for members in [indices] if sampled else _split_by_light_cone(measured.gates, supports):
                start, weights = len(self.measurements), sums.matrix(members)
                self._add_measurements(measured, [supports[k] for k in members], weights)
                self.groups.append(CommutingGroup(range(start, len(self.measurements)), weights))

    def find_effective_angles(self) -> np.ndarray:
        """Return a boolean mask of the angles that can change the outcomes."""
        mask = np.zeros(self.angle_count, dtype=bool)
        for measurement in self.measurements:
            mask |= measurement.subcircuit.find_effective_angles(self.angle_count)
        return mask

    def _add_measurements(
        self, circuit: MeasurementCircuit, supports: list[set[int]], weights: np.ndarray
    ) -> None:
        """Add a measurement for each connected component of the measured qubits' light cone."""
        all_qubits = sorted(set().union(*supports))
        for cone in find_light_cones(circuit.gates, [tuple((qubit, "Z") for qubit in all_qubits)])[0]:
            gates, new_indices = cone.extract_gates(circuit.gates)
            qubits = [qubit for qubit in all_qubits if qubit in new_indices]
            matrices = circuit.confusion_matrices
            is_separate = all(s <= cone.qubits or s.isdisjoint(cone.qubits) for s in supports)
            self.measurements.append(
                ParityMeasurement(
                    MeasuredSubcircuit(gates, len(new_indices), [new_indices[qubit] for qubit in qubits]),
                    np.array([[qubit in support for qubit in qubits] for support in supports]),
                    {bit: matrices[qubit] for bit, qubit in enumerate(qubits) if qubit in matrices},
                    weights if is_separate else None,
                )
            )


def pack_masks(flags: np.ndarray) -> np.ndarray:
    """Return each row of a boolean array of at most 63 columns as an integer, from its lowest bit."""
    return flags @ (1 << np.arange(flags.shape[1]))


def _split_by_light_cone(gates: list[Gate], supports: dict[int, set[int]]) -> list[list[int]]:
    cones = find_light_cones(
        gates, [tuple((qubit, "Z") for qubit in support) for support in supports.values()]
    )
    term_indices = list(supports)
    groups = group_light_cones([merge_cones(components) for components in cones], base=4)
    return [[term_indices[k] for k in members] for _, members in groups]
