"""Executor programs: the Estimator prepares one row, and a job repeats it with its own angles.

A program is written on the qubits in use alone, numbered from 0, copy after copy. Its items are, in order,
the packed circuit at each noise factor; with several copies, the first copy alone at each noise factor; and
with readout mitigation, the calibration circuit. One execution of a circuit at one set of angles for each
copy is a slot.
"""

import math
from collections.abc import Sequence

import numpy as np
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import Target
from qiskit_ibm_runtime.options_models import EstimatorOptions
from qiskit_ibm_runtime.quantum_program import QuantumProgram
from samplomatic.exceptions import BuildError

from qphn._compat.ibm_runtime import prepare_program
from qphn.circuits.gates import Gate, circuit_of, list_gates
from qphn.circuits.lowering import substitute_angles
from qphn.ibm.pricing import JOB_OVERHEAD_SECONDS, MAX_JOB_SECONDS, Price, compute_circuit_seconds

MAX_EXECUTIONS = 10_000_000  # of one job
MAX_RESULT_BITS = 1 << 27  # of one job, unless a single slot has more
MAX_CHECK_SLOTS = 3
_ROLES = _PACKED, _CHECK, _CALIBRATION = range(3)  # of a program's items


def count_check_slots(slot_count: int, copy_count: int) -> int:
    """Return how many of a job's first slots the first copy repeats alone, as a check for crosstalk."""
    return 0 if copy_count == 1 else min(MAX_CHECK_SLOTS, math.ceil(slot_count / 10))


class ProgramTemplate:
    """The program of one slot, from which jobs of any size are priced and built.

    Args:
        circuit: One copy, in the device's gates, with one plain parameter for each angle.
        terms: Its Pauli terms.
        options: The Estimator's options, with ``default_shots``.
        copy_count: The number of copies.
        target: The device, restricted to the qubits of all copies.
        rep_delay: The seconds between executions.

    Attributes:
        basis_count: The measurement bases of each row.
        slot_executions: The executions of one slot, over all bases and noise factors.
        calibration_executions: The executions of the calibration circuit.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        terms: Sequence[SparsePauliOp],
        options: EstimatorOptions,
        copy_count: int = 1,
        target: Target | None = None,
        rep_delay: float = 0.0,
    ) -> None:
        self._copy_count, self._qubit_count = copy_count, copy_count * circuit.num_qubits
        pubs = [_build_pub(circuit, terms, count) for count in dict.fromkeys([copy_count, 1])]
        try:
            self._program = prepare_program(pubs, options, target)
        except (BuildError, QiskitError) as error:
            raise ValueError(
                f"IBM's Estimator cannot run this circuit with these options ({error}): "
                "lower the resilience, or remove any delays and fractional gates"
            ) from error
        items = self._program.items
        tasks = self._program.passthrough_data["qiskit_mitigation"]
        factor_count = len(tasks[0].get("noise_factors", [1]))
        self._roles = [_PACKED] * factor_count + [_CHECK] * factor_count * (copy_count > 1)
        self._roles += [_CALIBRATION] * (len(items) - len(self._roles))
        executions = [self._program.shots * item.size() for item in items]
        durations = [
            rep_delay
            + compute_circuit_seconds(item.circuit, target, init_qubits=options.execution.init_qubits)
            for item in items
        ]
        self._executions = [
            sum(n for n, r in zip(executions, self._roles, strict=True) if r == role) for role in _ROLES
        ]
        self._seconds = np.bincount(
            self._roles, np.multiply(executions, durations, dtype=float), minlength=len(_ROLES)
        )
        self.basis_count = items[0].shape[-1]
        self.slot_executions, _, self.calibration_executions = self._executions

    def get_max_slots(self) -> int:
        """Return the most slots that one job may hold. Its estimate leaves room for twice the time."""
        seconds_per_execution = self._seconds[_PACKED] / self.slot_executions
        limit = min(MAX_EXECUTIONS, int(MAX_JOB_SECONDS / 2 / seconds_per_execution))
        fixed = self.calibration_executions + MAX_CHECK_SLOTS * self._executions[_CHECK]
        if (minimum := fixed + self.slot_executions * min(2, self._copy_count)) > limit:
            raise ValueError(
                f"one row takes {minimum:,} executions, and a job holds {limit:,}: use fewer shots"
            )
        return (
            max(minimum, min(limit, MAX_RESULT_BITS // self._qubit_count)) - fixed
        ) // self.slot_executions

    def compute_price(self, row_count: int, slot_count: int) -> Price:
        """Return the price of one job that holds ``row_count`` rows in ``slot_count`` slots."""
        counts = [slot_count, count_check_slots(slot_count, self._copy_count), 1]
        seconds = JOB_OVERHEAD_SECONDS + float(self._seconds @ counts)
        return Price(row_count * self.basis_count, int(math.sumprod(self._executions, counts)), 1, seconds)

    def build_program(self, parameters: np.ndarray) -> QuantumProgram:
        """Return the program for ``parameters`` of shape ``(slot_count, copy_count, parameter_count)``."""
        check_count = count_check_slots(len(parameters), self._copy_count)
        slots_by_role = [parameters.reshape(len(parameters), -1), parameters[:check_count, 0]]
        tasks = [dict(task) for task in self._program.passthrough_data["qiskit_mitigation"]]
        for task, slots in zip(tasks, slots_by_role[: 1 + bool(check_count)], strict=False):
            bases = [basis for _, basis in task["param_basis_pairs"]]
            task["param_basis_pairs"] = [((slot,), basis) for slot in range(len(slots)) for basis in bases]
            task["param_shape"] = (len(slots),)
        passthrough_data = self._program.passthrough_data | {"qiskit_mitigation": tasks, "qphn_version": 2}
        program = QuantumProgram(self._program.shots, passthrough_data=passthrough_data)
        for item, role in zip(self._program.items, self._roles, strict=True):
            arguments, shape = dict(item.samplex_arguments), item.shape
            if role != _CALIBRATION:
                slots, (randomization_count, basis_count) = slots_by_role[role], shape
                arguments = {
                    name: np.tile(value, (len(slots), 1)) if value.ndim == 2 else value
                    for name, value in arguments.items()
                }
                if "parameter_values" in arguments:
                    arguments["parameter_values"] = slots.repeat(basis_count, axis=0)
                shape = (randomization_count, len(slots) * basis_count)
            program.append_samplex_item(
                item.circuit, samplex=item.samplex, samplex_arguments=arguments, shape=shape
            )
        return program


def _build_pub(circuit: QuantumCircuit, terms: Sequence[SparsePauliOp], copy_count: int) -> tuple:
    """Return a PUB in which every term of every copy meets one row of zeros."""
    width, gates = circuit.num_qubits, list_gates(circuit)
    offsets = range(0, copy_count * width, width)
    copies = [
        Gate(op, tuple(offset + qubit for qubit in qubits)) for offset in offsets for op, qubits in gates
    ]
    packed = circuit_of(substitute_angles(copies)[0], copy_count * width)
    observables = [
        [term.apply_layout(list(range(offset, offset + width)), packed.num_qubits)]
        for offset in offsets
        for term in terms
    ]
    return packed, observables, {tuple(packed.parameters): np.zeros((1, packed.num_parameters))}
