"""What a simulator supplies to ``MeasuredExpectations``, and its derivation from outcome probabilities.

The *result* of a ``ParityMeasurement`` has one row for each row of angles. For exact values it holds the mean
of each parity. For sampling it holds the joint distribution of the parities of the measurement's ``basis``,
or that of the engine's ``outcome_values``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from qiskit.circuit.library import CXGate
from scipy.sparse import csr_array

from qphn.circuits.gates import Gate
from qphn.execution.angles import Angles
from qphn.execution.memory import check_memory
from qphn.simulation.outcomes import (
    MAX_DENSE_MATRIX_SIZE,
    apply_bit_matrices,
    compile_bit_matrices,
    compute_signs,
    convert_to_merge_matrix,
)
from qphn.simulation.planning.measurements import ParityMeasurement, pack_masks
from qphn.simulation.planning.partition import MeasuredSubcircuit

# Given subcircuits, a function from angles to the outcome probabilities of each.
type ProbabilityCompiler = Callable[[list[MeasuredSubcircuit]], Callable[[Angles], list[np.ndarray]]]


class ParityEngine(ABC):
    """Computes the results of a list of measurements, for rows of finite angles.

    Attributes:
        row_size: The values of its intermediate arrays for each row.
        outcome_values: For the index of each measurement whose outcomes it merges by their contribution to
            the outputs, those contributions, with shape ``(outcome_count, output_count)``.
        supports_vjp: Whether ``add_gradients`` is implemented.
    """

    row_size: int
    outcome_values: Mapping[int, np.ndarray] = frozendict()
    supports_vjp = False

    @abstractmethod
    def run(self, angles: Angles) -> list[np.ndarray]:
        """Return each measurement's result."""

    def run_shifts(self, angles: Angles, angle_indices: np.ndarray) -> list[np.ndarray]:
        """Return the results for the rows of ``AngleTensors.shift_angles(angle_indices)``."""
        return self.run(angles.to_tensors().shift_angles(angle_indices).to_numpy())

    def add_gradients(
        self,
        angles: Angles,
        grad_results: Sequence[np.ndarray],
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        shared_gradients: np.ndarray,
    ) -> None:
        """Add the gradient of the results, weighted by ``grad_results``, as in ``Adjoint.pullback``."""
        raise NotImplementedError(f"{type(self).__name__} has supports_vjp=False")


class CompositeEngine(ParityEngine):
    """One engine for each measurement."""

    def __init__(self, engines: Sequence[ParityEngine]) -> None:
        self.engines = engines
        self.row_size = sum(engine.row_size for engine in engines)
        self.outcome_values = {k: e.outcome_values[0] for k, e in enumerate(engines) if e.outcome_values}
        self.supports_vjp = all(engine.supports_vjp for engine in engines)

    def run(self, angles: Angles) -> list[np.ndarray]:
        return [engine.run(angles)[0] for engine in self.engines]

    def run_shifts(self, angles: Angles, angle_indices: np.ndarray) -> list[np.ndarray]:
        return [engine.run_shifts(angles, angle_indices)[0] for engine in self.engines]

    def add_gradients(
        self,
        angles: Angles,
        grad_results: Sequence[np.ndarray],
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        shared_gradients: np.ndarray,
    ) -> None:
        for engine, grad_result in zip(self.engines, grad_results, strict=True):
            engine.add_gradients(angles, [grad_result], requires_grad, row_gradients, shared_gradients)


class OutcomeReduction:
    """The linear map from a subcircuit's outcome probabilities to a measurement's result.

    Attributes:
        subcircuit: The subcircuit to simulate. For sampling without readout error, further CX gates leave
            each independent parity on one qubit, and only those qubits are measured.
        matrix: The map. It is ``None`` for the identity, and excludes readout error if it is not dense.
    """

    def __init__(self, measurement: ParityMeasurement, *, sampled: bool) -> None:
        self.subcircuit, confusion_matrices = measurement.subcircuit, measurement.confusion_matrices
        self.matrix: np.ndarray | csr_array | None = None
        self._apply_readout = compile_bit_matrices({})
        bit_count = len(self.subcircuit.measured)
        if sampled and not confusion_matrices:
            self.subcircuit = _append_parity_gates(measurement)
        elif sampled and 1 << bit_count + len(measurement.basis) > MAX_DENSE_MATRIX_SIZE:
            self._apply_readout = compile_bit_matrices(confusion_matrices)
            if len(measurement.basis) < bit_count:
                self.matrix = _build_merge_matrix(measurement)
        else:
            check_memory(bit_count, noisy=False, copies=len(measurement.parities))
            signs = compute_signs(pack_masks(measurement.parities))
            matrix = np.asarray(_build_merge_matrix(measurement)) if sampled else signs.astype(float)
            transposed = {bit: confusion.T for bit, confusion in confusion_matrices.items()}
            self.matrix = apply_bit_matrices(matrix.T, transposed).T

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the result, given the probabilities of the outcomes of ``subcircuit``."""
        probabilities = self._apply_readout(probabilities)
        return probabilities if self.matrix is None else probabilities @ self.matrix


class ProbabilityEngine(ParityEngine):
    """Derives the results from the outcome probabilities that a statevector or a density matrix gives."""

    def __init__(
        self,
        measurements: Sequence[ParityMeasurement],
        compile_probabilities: ProbabilityCompiler,
        *,
        sampled: bool,
    ) -> None:
        for measurement in measurements:  # before the reductions allocate their matrices
            check_memory(measurement.subcircuit.num_qubits, noisy=measurement.subcircuit.noisy, copies=8)
        self._reductions = [OutcomeReduction(measurement, sampled=sampled) for measurement in measurements]
        subcircuits = [reduction.subcircuit for reduction in self._reductions]
        self._simulate = compile_probabilities(subcircuits)
        self.row_size = sum(1 << len(subcircuit.measured) for subcircuit in subcircuits)

    def run(self, angles: Angles) -> list[np.ndarray]:
        return [reduce(p) for reduce, p in zip(self._reductions, self._simulate(angles), strict=True)]


def _append_parity_gates(measurement: ParityMeasurement) -> MeasuredSubcircuit:
    subcircuit, pivots = measurement.subcircuit, measurement.pivots.tolist()
    gates = [
        Gate(CXGate(), (subcircuit.measured[bit], subcircuit.measured[pivots[k]]))
        for k, bit in np.argwhere(measurement.basis).tolist()
        if bit != pivots[k]
    ]
    measured = [subcircuit.measured[pivot] for pivot in pivots]
    return MeasuredSubcircuit(subcircuit.gates + gates, subcircuit.num_qubits, measured)


def _build_merge_matrix(measurement: ParityMeasurement) -> np.ndarray | csr_array:
    """Return the 0/1 matrix from each outcome to the values that the parities of ``basis`` have there."""
    return convert_to_merge_matrix(pack_masks(compute_signs(pack_masks(measurement.basis)) < 0))
