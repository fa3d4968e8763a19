"""IBM Runtime's Estimator as a backend."""

import copy
import functools
import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import final

import numpy as np
import torch
from qiskit.quantum_info import SparsePauliOp

from qphn._compat.ibm_runtime import finalize_options
from qphn._utils.files import PathLike
from qphn._utils.validation import check_shots
from qphn.backends.simulator import Simulator
from qphn.circuits.gates import list_gates
from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.structure import find_effective_angles
from qphn.errors import ServiceError
from qphn.execution.angles import Angles, AngleTensors
from qphn.execution.comparison import MAX_GAP
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Backend, Executable
from qphn.ibm import tracking, version1
from qphn.ibm.budget import check_budget, compute_charges
from qphn.ibm.clients.factory import Mode, create_job_client, is_billed
from qphn.ibm.job_requests import JobRequestSet, find_shift_pairs
from qphn.ibm.journal import Journal
from qphn.ibm.options import build_estimator_options, get_explicit_options
from qphn.ibm.submission import submit_requests
from qphn.ibm.task import Copies, EstimatorTask, check_copies
from qphn.noise.source import NoiseSource


@final
class Runtime(Backend):
    """Run through IBM Runtime's Estimator, and wait for each result.

    A forward pass is one job, and so is a backward pass, unless the service's limits split them. Equal rows
    run once and share their result. If a call fails, the same call resumes its jobs. ``shots``, ``budget``
    and ``rng`` can be assigned later; the other attributes are read-only.

    Args:
        mode: A real device, or a ``Batch`` or ``Session`` on one; a fake device or an ``AerSimulator``,
            which run on this machine; or a device's name.
        shots: Samples for each row and each group of commuting terms.
        budget: The most QPU seconds that all its jobs may use. A real device needs one. A call that would
            exceed it raises ``BudgetError``, and submits nothing. Deep copies share it.
        resilience: IBM's resilience level. The default is 0, no mitigation, as on the simulators.
        copies: How many copies of the circuit run different rows side by side, or ``"auto"`` for as many as
            the device has good qubits for.
        options: Further ``EstimatorOptions``, such as ``{"dynamical_decoupling": {"enable": True}}``.
        initial_layout: The physical qubit for each of the circuit's, in the first copy; by default the best.
        seed: Seeds the shots of a fake device or an ``AerSimulator``.
        journal: A directory in which to store jobs and results. A script that is run again then receives the
            results that it has paid for, in order, and the budget counts them.
    """

    rng: np.random.Generator

    def __init__(
        self,
        mode: Mode,
        shots: int = 4096,
        budget: float | None = None,
        *,
        resilience: int | None = None,
        copies: Copies = 1,
        options: Mapping[str, object] | None = None,
        initial_layout: Sequence[int] | None = None,
        seed: int | np.random.Generator | None = None,
        journal: PathLike | None = None,
    ) -> None:
        self._options, self._copies = build_estimator_options(resilience, options), check_copies(copies)
        self._is_billed, self._initial_layout = is_billed(mode), copy.copy(initial_layout)
        self.shots, self.budget, self.rng = shots, budget, np.random.default_rng(seed)
        self._client = create_job_client(mode, self._draw_seed)
        self._journal = Journal(journal)
        self._call_counts: Counter[str] = Counter()
        self._has_synced = False

    @property
    def shots(self) -> int:
        """Samples for each circuit. Assigning it affects the next call."""
        return self._shots

    @shots.setter
    def shots(self, shots: int) -> None:
        self._shots = check_shots(shots)

    @property
    def budget(self) -> float:
        """The most QPU seconds that all its jobs may use."""
        return self._budget

    @budget.setter
    def budget(self, budget: float | None) -> None:
        self._budget = check_budget(budget, billed=self._is_billed)

    @property
    def spent(self) -> float:
        """The QPU seconds charged to the budget: each job's bill, or until that is known, its time limit.

        On a fake device it is the estimate of what a real one would have used.
        """
        return sum(compute_charges(self._journal))

    @property
    def noise(self) -> NoiseSource:
        """A snapshot of the device's calibration."""
        return self._client.device.noise

    @property
    def resilience(self) -> int:
        """The mitigation level that was requested."""
        return self._options.resilience_level

    @property
    def copies(self) -> Copies:
        """The number of copies that was requested."""
        return self._copies

    @property
    def initial_layout(self) -> list[int] | None:
        """The physical qubits that were requested."""
        return None if self._initial_layout is None else list(map(int, self._initial_layout))

    def get_settings(self) -> dict[str, object]:
        # A real device is recalibrated daily, and a checkpoint must resume after that.
        device = self.noise.name if self._is_billed else f"{self.noise.name} ({self.noise.fingerprint})"
        return super().get_settings() | {
            "noise": device,
            "initial_layout": self.initial_layout,
            "copies": self.copies,
            "options": json.loads(json.dumps(get_explicit_options(self._options))),
        }

    def compile(self, circuit: LoweredCircuit, observables: Sequence[SparsePauliOp]) -> Executable:
        task = EstimatorTask(circuit, observables, self._options, self._initial_layout, self._copies)
        return RuntimeExecutable(self, task)

    def _measure_rows(
        self, task: EstimatorTask, batches: Sequence[tuple[Angles, int, np.ndarray | None]]
    ) -> list[Estimate]:
        """Measure batches of angles, with their shots and row pairs, after one check of the budget."""
        uses_version1_keys = self._journal.state.key_version == 1 and task.copies == 1
        keys = [
            version1.compute_call_key(task, angles, shots)
            if uses_version1_keys
            else task.compute_key(angles, shots, pairs)
            for angles, shots, pairs in batches
        ]
        request_sets = [
            JobRequestSet(f"{key}-{self._call_counts[key] + 1}", task, *batch)
            for key, batch in zip(keys, batches, strict=True)
        ]
        if not all(request_set.is_finished(self._journal) for request_set in request_sets):
            self._run_jobs(request_sets)
        self._call_counts.update(keys)
        results = [request_set.decode_results(self._journal) for request_set in request_sets]
        if (crosstalk := max(result.crosstalk for result in results)) > MAX_GAP:
            message = f"packed and unpacked rows differ by {crosstalk:.1f} standard errors: use fewer copies"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return [result.estimate for result in results]

    def _run_jobs(self, request_sets: Sequence[JobRequestSet]) -> None:
        journal, client = self._journal, self._client
        try:
            with journal.acquire_lock():
                if not self._has_synced and journal.state.instance == client.instance:
                    tracking.sync_jobs(journal, client)
                    self._has_synced = True
                names = submit_requests(journal, client, request_sets, self.budget)
            tracking.wait_for_jobs(journal, client, names)
        except KeyboardInterrupt:
            if journal.directory is None:  # without a journal on disk, nothing could collect the results
                with suppress(ServiceError):
                    tracking.cancel_jobs(journal, client)
            raise
        if failures := tracking.describe_failures(filter(None, map(journal.get_current_job, names))):
            raise ServiceError(
                f"the job {failures}; the same call sends it again, and keeps what has finished"
            )

    def _draw_seed(self, name: str) -> int:
        return int(self.rng.integers(2**31))

    def __getstate__(self) -> dict[str, object]:
        if self._is_billed:
            raise TypeError(
                "a Runtime on a real device holds your API key, so it cannot be pickled: use qphn.save, "
                "or move the model with qphn.with_backend(model, qphn.Simulator())"
            )
        return vars(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Runtime:
        return self

    def __repr__(self) -> str:
        copies = "" if self.copies == 1 else f", copies={self.copies!r}"
        return f"Runtime({self.noise.name}, shots={self.shots}, resilience={self.resilience}{copies})"


class RuntimeExecutable(Executable):
    """Submits all the finite rows of a call together, so that the budget is checked for the whole pass."""

    def __init__(self, runtime: Runtime, task: EstimatorTask) -> None:
        self._runtime, self._task, self.num_outputs = runtime, task, len(task.constant)
        self._transpiled = runtime._client.device.transpile_task(task)
        self._transpiled.count_copies(task.copies)  # what the device cannot run is rejected now
        self._transpiled.get_template(runtime.shots, 1).get_max_slots()
        self.effective_angles = find_effective_angles(task.circuit, task.observables)
        if runtime._journal.state.key_version == 1:  # its stored results hold every shift
            self.effective_angles = np.ones_like(self.effective_angles)
        self._get_simulation = functools.cache(self._compile_simulation)

    def run(self, angles: Angles) -> np.ndarray:
        return self._execute_rows(angles, ExecutionConfig(), None).values.numpy()

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        return self._execute_rows(angles.to_numpy(), config, None)

    def execute_shifts(
        self, angles: AngleTensors, angle_indices: np.ndarray, config: ExecutionConfig
    ) -> Estimate:
        shift_count = len(angle_indices)
        return self._execute_rows(
            angles.shift_angles(angle_indices).to_numpy(), config.repeat_rows(2 * shift_count), shift_count
        )

    def compute_moments(self, angles: AngleTensors) -> Estimate:
        """Simulate each row on the copy that would run it."""
        arrays, device = angles.to_numpy(), self._runtime._client.device
        values, covariance = self._allocate_results(arrays.row_count)
        if len(rows := np.flatnonzero(arrays.find_finite_rows())):
            request_set = JobRequestSet("", self._task, arrays.select_rows(rows), self._runtime.shots)
            copy_indices = request_set.find_copy_indices(request_set.choose_partition(device))
            for copy_index in np.unique(copy_indices):
                selected = rows[copy_indices == copy_index]
                parameters = Angles.from_dense(
                    self._transpiled.compute_parameters(arrays.select_rows(selected))
                )
                moments = self._get_simulation(int(copy_index)).compute_moments(parameters.to_tensors())
                values[selected], covariance[selected] = moments[:2]  # type: ignore[index, assignment]
        return Estimate(values, covariance, Usage())

    def _execute_rows(self, angles: Angles, config: ExecutionConfig, shift_count: int | None) -> Estimate:
        """Run one request set for each distinct shot count, since a job has only one."""
        shots = np.broadcast_to(
            self._runtime.shots if config.shots is None else config.shots, angles.row_count
        )
        is_finite = angles.find_finite_rows()
        row_groups = {
            check_shots(n): np.flatnonzero(is_finite & (shots == n)) for n in np.unique(shots[is_finite])
        }
        batches = [
            (
                angles.select_rows(rows),
                count,
                find_shift_pairs(len(rows) // (2 * shift_count), shift_count) if shift_count else None,
            )
            for count, rows in row_groups.items()
        ]
        estimates = self._runtime._measure_rows(self._task, batches) if batches else []
        values, covariance = self._allocate_results(angles.row_count)
        for rows, estimate in zip(row_groups.values(), estimates, strict=True):
            values[rows], covariance[rows] = estimate[:2]  # type: ignore[assignment]
        return Estimate(
            values.to(config.device or "cpu", config.dtype),
            covariance.to(config.device or "cpu") if config.covariance else None,
            functools.reduce(Usage.add, (estimate.usage for estimate in estimates), Usage()),
        )

    def _allocate_results(self, row_count: int) -> tuple[torch.Tensor, torch.Tensor]:
        shape = (row_count, self.num_outputs)
        return torch.from_numpy(np.full(shape, np.nan)), torch.from_numpy(np.full((*shape, shape[1]), np.nan))

    def _compile_simulation(self, copy_index: int) -> Executable:
        task, transpiled = self._task, self._transpiled
        mitigation = finalize_options(transpiled.options).resilience
        simulator = Simulator(
            1,
            self._runtime.noise,
            initial_layout=transpiled.get_layouts(copy_index + 1)[-1],
            resilience=2 if mitigation.zne_mitigation else int(mitigation.measure_mitigation),
            optimization_level=0,
        )
        paulis = SparsePauliOp.sum(transpiled.terms).paulis
        identity = SparsePauliOp("I" * paulis.num_qubits)
        observables = [
            SparsePauliOp(paulis, weights) + constant * identity
            for weights, constant in zip(task.weights.T, task.constant, strict=True)
        ]
        return simulator.compile(
            LoweredCircuit(tuple(list_gates(transpiled.circuit)), paulis.num_qubits), observables
        )
