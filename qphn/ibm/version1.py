"""The frozen schema of version 1 journals: how jobs were named, and which rows each held.

A journal finds a paid result by its name, so nothing here may change. Version 1 hashed the ``repr`` of
objects of Qiskit and of qiskit-ibm-runtime 0.52; this module writes that text itself.
"""

import hashlib
import math
from collections.abc import Mapping

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qphn.circuits.gates import is_unbound
from qphn.execution.angles import Angles
from qphn.ibm.options import get_explicit_options
from qphn.ibm.program import ProgramTemplate
from qphn.ibm.task import EstimatorTask


class _Fields(dict[str, object]):
    """The fields of one options class, in order, with their defaults."""

    def __init__(self, class_name: str, /, **defaults: object) -> None:
        super().__init__(defaults)
        self.class_name = class_name


_OPTIONS = _Fields(
    "EstimatorOptions",
    default_precision=0.015625,
    default_shots=None,
    execution=_Fields(
        "ExecutionOptions", init_qubits=True, rep_delay=None, scheduler_timing=False, stretch_values=False
    ),
    twirling=_Fields(
        "TwirlingOptions",
        enable_gates=None,
        enable_measure=None,
        group="pauli",
        num_randomizations="auto",
        shots_per_randomization="auto",
        strategy="active-accum",
    ),
    dynamical_decoupling=_Fields(
        "DynamicalDecouplingOptions",
        enable=False,
        sequence_type="XX",
        extra_slack_distribution="middle",
        scheduling_method="alap",
        skip_reset_qubits=False,
    ),
    simulator=_Fields(
        "SimulatorOptions", angle_decimals=15, layer_noise_model=None, seed_simulator=None, warn_absent=True
    ),
    experimental={},
    environment=_Fields(
        "EnvironmentOptions",
        log_level="WARNING",
        job_tags=[],
        private=False,
        max_execution_time=None,
        image=None,
    ),
    resilience=_Fields(
        "ResilienceOptions",
        measure_mitigation=None,
        measure_noise_learning=_Fields("MeasureNoiseLearningOptions", num_randomizations="auto"),
        pec_mitigation=False,
        pec=_Fields("PecOptions", max_overhead=100, noise_gain="auto"),
        zne_mitigation=None,
        zne=_Fields(
            "ZneOptions",
            amplifier="gate_folding",
            noise_factors="auto",
            extrapolator=("exponential", "linear"),
            extrapolated_noise_factors="auto",
        ),
        layer_noise_model=None,
    ),
    resilience_level=0,
    max_execution_time=None,
)


class _Text(str):
    """A string whose ``repr`` has no quotes."""

    __repr__ = str.__str__


def compute_call_key(task: EstimatorTask, angles: Angles, shots: int) -> str:
    """Return the key under which version 1 stored a call of ``Runtime``."""
    gates = [
        (operation.name, qubits, list(map(_convert_parameter, operation.params)))
        for operation, qubits in task.circuit.gates
    ]
    labels = [label if len(label) <= 50 else f"{label[:50]}..." for label in task.labels]
    options = get_explicit_options(task.options) | {"default_shots": shots}
    options["simulator"] = options.get("simulator", {}) | {"angle_decimals": 15}  # type: ignore[operator]
    described = gates, labels, _format_options(_OPTIONS, options), task.initial_layout
    digest = hashlib.sha256(repr(described).encode())
    digest.update(angles.per_row.astype("<f8").tobytes())
    digest.update(angles.shared.astype("<f8").tobytes())
    digest.update(angles.parameter_indices.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def count_jobs(task: EstimatorTask, row_count: int, shots: int) -> int:
    """Return the number of jobs over which version 1 split ``row_count`` distinct rows."""
    probe = QuantumCircuit(task.circuit.num_qubits)
    probe.rz(Parameter("angle"), 0)
    options = task.options.model_copy(deep=True)
    options.default_shots, options.dynamical_decoupling.enable = shots, False
    template = ProgramTemplate(probe, task.terms, options)
    max_executions = min(10_000_000, int(5400 / (100e-6 + (options.execution.rep_delay or 250e-6))))
    return math.ceil(
        row_count / ((max_executions - template.calibration_executions) // template.slot_executions)
    )


def compute_round_order(row_count: int, shift_count: int, angle_count: int) -> np.ndarray:
    """Return the order in which version 1 measured a round's rows and their shifts.

    The indices refer to the rows, followed by the rows of one ``shift_angles`` of ``shift_count`` angles.
    Version 1 shifted the angles in batches.
    """
    batch_size = max(1, (1 << 24) // max(1, 2 * row_count * angle_count))
    shifted = row_count + np.arange(2 * row_count * shift_count).reshape(row_count, 2, shift_count)
    batches = [
        shifted[..., start : start + batch_size].ravel() for start in range(0, shift_count, batch_size)
    ]
    return np.concatenate([np.arange(row_count), *batches])


def _convert_parameter(value: object) -> list[object]:
    if is_unbound(value):
        return [_Text(f"ParameterVectorElement(θ[{value.index}])")]  # type: ignore[attr-defined]
    return np.ravel(value).tolist()  # type: ignore[call-overload]


def _format_options(fields: _Fields, values: Mapping[str, object]) -> _Text:
    formatted = {
        name: _format_options(default, values.get(name, {}))  # type: ignore[arg-type]
        if isinstance(default, _Fields)
        else values.get(name, default)
        for name, default in fields.items()
    }
    return _Text(
        f"{fields.class_name}({', '.join(f'{name}={value!r}' for name, value in formatted.items())})"
    )
