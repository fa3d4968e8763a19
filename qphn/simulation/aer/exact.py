"""Exact expectation values and outcome probabilities from Aer, with all rows in one job."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator

from qphn.execution.angles import Angles
from qphn.execution.batching import run_in_batches
from qphn.execution.binding import ParameterBinder
from qphn.execution.interface import Executable
from qphn.execution.memory import check_memory
from qphn.simulation.aer.circuits import bind_rows, build_binder, run_circuits
from qphn.simulation.planning.partition import CircuitPartition, MeasuredSubcircuit


def compile_probabilities(subcircuits: list[MeasuredSubcircuit]) -> Callable[[Angles], list[np.ndarray]]:
    """Compile each subcircuit's outcome probabilities, on a density matrix if it has a channel."""
    methods = ["density_matrix" if subcircuit.noisy else "statevector" for subcircuit in subcircuits]
    binders = defaultdict(list)
    for subcircuit, method in zip(subcircuits, methods, strict=True):
        check_memory(subcircuit.num_qubits, noisy=subcircuit.noisy, copies=8)
        binders[method].append(build_binder(subcircuit.gates, subcircuit.num_qubits))
        binders[method][-1].circuit.save_probabilities(subcircuit.measured, label="0")
    runners = {method: _AerRunner(binders[method], method) for method in binders}

    def compute_probabilities(angles: Angles) -> list[np.ndarray]:
        results = {method: iter(runner.run(angles)) for method, runner in runners.items()}
        return [next(results[method])[:, 0] for method in methods]

    return compute_probabilities


class AerExpectations(Executable):
    """Exact noiseless expectation values, by Aer's statevector or matrix-product ``method``."""

    def __init__(self, partition: CircuitPartition, method: str) -> None:
        self.num_outputs, self._partition = partition.num_outputs, partition
        binders, self._columns = [], []
        for subcircuit in partition.subcircuits:
            if method == "statevector":
                check_memory(subcircuit.num_qubits, noisy=False)
            column_terms = defaultdict(list)
            for term, column, coefficient in subcircuit.terms:
                qubits, axes = zip(*term, strict=True)
                column_terms[column].append(("".join(axes), qubits, coefficient))
            binders.append(build_binder(subcircuit.gates, subcircuit.num_qubits))
            for label, terms in enumerate(column_terms.values()):
                operator = SparsePauliOp.from_sparse_list(terms, subcircuit.num_qubits)
                binders[-1].circuit.save_expectation_value(
                    operator, range(subcircuit.num_qubits), label=str(label)
                )
            self._columns.append(list(column_terms))
        self._runner = _AerRunner(binders, method)

    def run(self, angles: Angles) -> np.ndarray:
        return run_in_batches(
            self._compute_values, angles, self.num_outputs, size=len(angles.parameter_indices)
        )

    def _compute_values(self, angles: Angles) -> np.ndarray:
        columns = np.zeros((angles.row_count, self._partition.num_columns))
        for indices, values in zip(self._columns, self._runner.run(angles), strict=True):
            columns[:, indices] += values
        return self._partition.outputs(columns)


class _AerRunner:
    """Runs several circuits in one Aer job. They save their results under the labels "0", "1", ..."""

    def __init__(self, binders: Sequence[ParameterBinder], method: str) -> None:
        self._binders = binders
        self._simulator = AerSimulator(
            method=method, runtime_parameter_bind_enable=True, zero_threshold=0.0, enable_truncation=False
        )

    def run(self, angles: Angles) -> list[np.ndarray]:
        """Return an array of shape ``(row_count, label_count, ...)`` for each circuit."""
        if not self._binders:
            return []
        bindings = [bind_rows(binder, angles) for binder in self._binders]
        result = run_circuits(self._simulator, self._binders, bindings, shots=1)
        saved_data = (vars(experiment.data) for experiment in result.results)
        arrays = []
        for binding in bindings:
            rows = [next(saved_data) for _ in range(angles.row_count if binding else 1)]
            labels = [str(k) for k in range(sum(label.isdigit() for label in rows[0]))]
            values = np.array([[row[label] for label in labels] for row in rows])
            arrays.append(np.broadcast_to(values, (angles.row_count, *values.shape[1:])))
        return arrays
