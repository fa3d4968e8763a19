"""A snapshot of a device, and tasks transpiled for it."""

import functools
from collections.abc import Sequence

import numpy as np
from qiskit.providers import BackendV2
from qiskit_ibm_runtime.options_models import EstimatorOptions

from qphn._compat.ibm_runtime import finalize_options
from qphn.circuits.gates import Gate, circuit_of, list_gates, renumber_qubits
from qphn.circuits.lowering import substitute_angles
from qphn.execution.angles import Angles
from qphn.execution.binding import ParameterBinder
from qphn.ibm.fractional import fold_rzz_angles, fold_rzz_gates
from qphn.ibm.packing import CopySelector, Layout
from qphn.ibm.pricing import DEFAULT_REP_DELAY_SECONDS
from qphn.ibm.program import ProgramTemplate
from qphn.ibm.task import Copies, EstimatorTask
from qphn.noise.placement import transpile_for_noise
from qphn.noise.source import NoiseSource
from qphn.transpilation.folding import FOLDABLE_GATE_NAMES
from qphn.transpilation.scheduling import align_delays, schedule_gates
from qphn.transpilation.targets import restrict_target

_MAX_CACHED_TEMPLATES = 16


class Device:
    """A device's calibration and timing. It holds no reference to ``backend``, and so no API key.

    Attributes:
        noise: The device's name, target and noise.
    """

    def __init__(self, backend: BackendV2) -> None:
        self.noise = NoiseSource(backend)
        configuration = backend.configuration() if hasattr(backend, "configuration") else None
        self._default_rep_delay = getattr(configuration, "default_rep_delay", DEFAULT_REP_DELAY_SECONDS)
        self._rep_delay_range = getattr(configuration, "rep_delay_range", (0, np.inf))
        self._transpiled_tasks: dict[EstimatorTask, TranspiledTask] = {}

    def transpile_task(self, task: EstimatorTask) -> TranspiledTask:
        """Return ``task`` in this device's gates. The result is cached."""
        if task not in self._transpiled_tasks:
            self._transpiled_tasks[task] = TranspiledTask(task, self.noise, self._get_rep_delay(task.options))
        return self._transpiled_tasks[task]

    def _get_rep_delay(self, options: EstimatorOptions) -> float:
        if (rep_delay := options.execution.rep_delay) is None:
            return self._default_rep_delay
        minimum, maximum = self._rep_delay_range
        if not minimum - 1e-12 <= rep_delay <= maximum + 1e-12:
            raise ValueError(
                f"options.execution.rep_delay must be from {minimum:g} to {maximum:g} seconds on "
                f"{self.noise.name}, got {rep_delay:g}"
            )
        return rep_delay

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_transpiled_tasks": {}}


class TranspiledTask:
    """A task in a device's gates, on the qubits that it uses, which are renumbered from 0.

    Attributes:
        circuit: One copy, with a plain parameter for each angle.
        terms: The task's Pauli terms, on the qubits of ``circuit``.
        options: The task's options, without an extrapolation that would amplify nothing.
        skips_extrapolation: Whether such an extrapolation was removed.
    """

    def __init__(self, task: EstimatorTask, noise: NoiseSource, rep_delay: float) -> None:
        self._noise, self._rep_delay = noise, rep_delay
        _check_operational(noise, () if task.initial_layout is None else task.initial_layout)
        transpiled = transpile_for_noise(task.circuit, noise, task.initial_layout)
        sparse_terms = [term.to_sparse_list()[0][:2] for term in task.terms]
        layout = tuple(transpiled.find_used_qubits({qubit for _, qubits in sparse_terms for qubit in qubits}))
        indices = {qubit: index for index, qubit in enumerate(layout)}
        gates = list_gates(transpiled.circuit)
        if noise.timing_target is not None:
            if any(gate.operation.name == "barrier" for gate in gates):
                # The Estimator removes barriers, so the idle time that they cause is written as delays.
                gates = schedule_gates(gates, noise.timing_target)[0]
            gates = align_delays(gates, noise.timing_target)
        self._binder = ParameterBinder(circuit_of(renumber_qubits(gates, indices), len(layout)))
        self._unfolded_gates = gates = list_gates(self._binder.circuit)
        self._has_rzz = noise.target is not None and any(gate.operation.name == "rzz" for gate in gates)
        if self._has_rzz:
            gates = substitute_angles(fold_rzz_gates(gates))[0]
        self.circuit = circuit_of(gates, len(layout))
        self.terms = [
            term.from_sparse_list([(axes, [indices[transpiled.layout[q]] for q in qubits], 1)], len(layout))
            for term, (axes, qubits) in zip(task.terms, sparse_terms, strict=True)
        ]
        self.options = _drop_useless_extrapolation(task.options, gates)
        self.skips_extrapolation = self.options is not task.options
        _check_operational(noise, layout)
        self._layouts = [layout]
        self.get_template = functools.lru_cache(_MAX_CACHED_TEMPLATES)(self._build_template)

    def compute_parameters(self, angles: Angles) -> np.ndarray:
        """Return the values of ``circuit.parameters``, with shape ``(row_count, parameter_count)``."""
        values = self._binder.compute_values(angles)
        return fold_rzz_angles(self._unfolded_gates, values) if self._has_rzz else values

    def count_copies(self, copies: Copies) -> int:
        """Return the number of copies that ``copies`` stands for on this device."""
        if copies == "auto":
            return 1 if self._packing_obstacle else len(self._automatic_layouts)
        return len(self.get_layouts(copies))

    def get_layouts(self, copy_count: int) -> list[Layout]:
        """Return, for the best ``copy_count`` copies, the physical qubit of each qubit of ``circuit``."""
        if copy_count > len(self._layouts):
            if self._packing_obstacle:
                raise ValueError(f"copies must be 1, since {self._packing_obstacle}; got {copy_count}")
            is_automatic = copy_count <= len(self._automatic_layouts)
            self._layouts = self._automatic_layouts if is_automatic else self._select_layouts(copy_count)
        if copy_count > len(self._layouts):
            raise ValueError(
                f"copies must be at most {len(self._layouts)} for this circuit on {self._noise.name}, with "
                f"an unused qubit between copies; got {copy_count}"
            )
        return self._layouts[:copy_count]

    @functools.cached_property
    def _automatic_layouts(self) -> list[Layout]:
        return self._select_layouts(None)

    @functools.cached_property
    def _packing_obstacle(self) -> str:
        """Why the circuit cannot be packed, or an empty string."""
        if self._noise.target is None:
            return f"{self._noise.name} has no calibration from which to choose qubits"
        mitigation = finalize_options(self.options).resilience
        factors = mitigation.zne.noise_factors
        if mitigation.zne_mitigation and factors != "auto" and any(factor % 2 != 1 for factor in factors):
            return f"noise_factors={factors} are not all odd, and would fold the copies differently"
        return ""

    def _select_layouts(self, count: int | None) -> list[Layout]:
        return CopySelector(list_gates(self.circuit), self._layouts[0], self._noise.target).select_layouts(
            count
        )

    def _build_template(self, shots: int, copy_count: int) -> ProgramTemplate:
        options = self.options.model_copy(deep=True)
        options.default_shots = shots
        qubits = [qubit for layout in self.get_layouts(copy_count) for qubit in layout]
        target = self._noise.timing_target
        target = None if target is None else restrict_target(target, qubits)
        return ProgramTemplate(self.circuit, self.terms, options, copy_count, target, self._rep_delay)


def _check_operational(noise: NoiseSource, qubits: Sequence[int]) -> None:
    """Refuse a faulty qubit, which a device's target lists without a measurement."""
    if (target := noise.target) is None:
        return
    for qubit in qubits:
        if 0 <= qubit < target.num_qubits and not target.instruction_supported("measure", (qubit,)):
            raise ValueError(f"qubit {qubit} of {noise.name} is faulty: set initial_layout to other qubits")


def _drop_useless_extrapolation(options: EstimatorOptions, gates: Sequence[Gate]) -> EstimatorOptions:
    """Return ``options``, at level 1 if they extrapolate though no gate can be folded."""
    is_foldable = any(gate.operation.name in FOLDABLE_GATE_NAMES for gate in gates)
    if is_foldable or not finalize_options(options).resilience.zne_mitigation:
        return options
    reduced = options.model_copy(deep=True)
    reduced.resilience_level, reduced.resilience.zne_mitigation = min(options.resilience_level, 1), False
    return reduced
