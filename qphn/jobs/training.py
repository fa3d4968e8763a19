"""``kind = "train"``: rounds of surrogate training, with a schedule that is chosen from the budget."""

import bisect
import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from qphn.errors import BudgetError
from qphn.ibm.clients.base import JobSubmitter
from qphn.ibm.job_requests import JobRequest
from qphn.ibm.pricing import JOB_OVERHEAD_SECONDS
from qphn.ibm.task import EstimatorTask
from qphn.jobs.inputs import Inputs
from qphn.jobs.rounds import Rounds, RoundState
from qphn.jobs.spec import Spec
from qphn.jobs.stages import Stage, list_job_requests
from qphn.surrogate.measurement import ModelMeasurement
from qphn.surrogate.objective import select_batch
from qphn.surrogate.training import MEASUREMENT_OPTIONS, VALUE_REPEATS, RoundResult, train_on_surrogate

_ROUND_COUNTS = (24, 20, 16, 14, 12, 10, 8, 6, 4, 3, 2, 1)
# Multiples of 64, to which twirling rounds shots up.
_SHOT_COUNTS = (64, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 3072, 4096, 8192)
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 2048
_CALIBRATION_RANDOMIZATIONS = 32  # at least 2,048 shots, however few each row has
_PLANNED_BUDGET_FRACTION = 0.97  # the rest absorbs errors of the estimate


class Schedule(NamedTuple):
    """The settings of every round. Journals store them under these names."""

    rounds: int
    batch_size: int
    shots: int
    resilience: int
    repeats: int = VALUE_REPEATS


class SurrogateTraining(Rounds):
    """Trains from the model's present weights.

    Args:
        inputs: The model and the data.
        spec: The spec. Its ``rounds``, ``batch_size``, ``shots`` and ``resilience`` apply where it sets them.
        directory: Where the rounds' states are stored.
        stored_schedule: The journal's schedule, once a job is recorded.
        get_submitter: Returns the device's client. It is called only to choose a new schedule.
    """

    can_stop_early = True

    def __init__(
        self,
        inputs: Inputs,
        spec: Spec,
        directory: Path,
        stored_schedule: dict[str, int],
        get_submitter: Callable[[], JobSubmitter],
    ) -> None:
        super().__init__(inputs, spec.rounds, directory)
        self._spec, self._tasks = spec, dict[int, list[EstimatorTask]]()
        # Trainable input scales that start equal share Fourier nodes, but only until the first update.
        self._generic_model, generator = copy.deepcopy(inputs.model), torch.Generator().manual_seed(0)
        with torch.no_grad():
            for weight in filter(lambda weight: weight.requires_grad, self._generic_model.parameters()):
                weight.add_(torch.rand(weight.shape, generator=generator).to(weight), alpha=1e-3)
        self._schedule = (
            Schedule(**stored_schedule) if stored_schedule else self._choose_schedule(get_submitter())
        )
        if "rounds" not in spec.model_fields_set:
            self.round_count = self._schedule.rounds

    @property
    def schedule(self) -> dict[str, int]:
        return self._schedule._replace(rounds=self.round_count)._asdict()

    def list_planned_stages(self) -> list[tuple[Stage, int]]:
        return [(self._build_stage(1, self._generic_model), self.round_count)]

    def _build_stage(self, round_number: int, model: nn.Module, schedule: Schedule | None = None) -> Stage:
        _, batch_size, shots, resilience, repeats = schedule or self._schedule
        if resilience not in self._tasks:
            self._tasks[resilience] = self._spec.task_settings.build_tasks(model, resilience)
            for task in self._tasks[resilience]:
                if (
                    calibration := task.options.resilience.measure_noise_learning
                ).num_randomizations == "auto":
                    calibration.num_randomizations = _CALIBRATION_RANDOMIZATIONS
        rows = select_batch(len(self._targets), batch_size, self._spec.seed, round_number)
        name, labels, x = f"round {round_number}", {"round": round_number}, self._inputs.x[rows]
        return Stage(
            name, labels, model, rows, x, self._tasks[resilience], shots, MEASUREMENT_OPTIONS, repeats
        )

    def _update_weights(
        self, stage: Stage, measurement: ModelMeasurement, previous: RoundState
    ) -> RoundState:
        previous_result = RoundResult(*(previous[name] for name in RoundResult._fields)) if previous else None
        progress = (stage.labels["round"] - 1) / self.round_count
        targets = self._targets[stage.rows]
        return train_on_surrogate(
            stage.model, stage.x, targets, measurement.calls, previous_result, progress
        )._asdict()

    def _choose_schedule(self, client: JobSubmitter) -> Schedule:
        """Fit the schedule to the budget, and fit it again if a dry run shows that the device is slower."""
        budget = self._spec.budget
        assert budget is not None
        schedule = self._fit_schedule(client, budget)
        if dry_run := client.submit_dry_run(self._list_requests(client, schedule)[0]):
            estimate, billed = dry_run
            if billed > math.ceil(estimate):
                return self._fit_schedule(
                    client, budget, (billed - JOB_OVERHEAD_SECONDS) / (estimate - JOB_OVERHEAD_SECONDS)
                )
        return schedule

    def _fit_schedule(self, client: JobSubmitter, budget: float, slowdown: float = 1.0) -> Schedule:
        """Prefer, in this order: many rounds, readout mitigation, many rows, and many shots."""
        spec, explicit_keys, row_count = self._spec, self._spec.model_fields_set, len(self._targets)
        max_batch_size = min(row_count, spec.batch_size or _MAX_BATCH_SIZE)
        min_batch_size = min(max_batch_size, spec.batch_size or _MIN_BATCH_SIZE)
        min_shots, max_shots = (
            spec.shots * 2 if "shots" in explicit_keys else (_SHOT_COUNTS[0], _SHOT_COUNTS[-1])
        )

        def compute_headroom(schedule: Schedule) -> float:
            """Return the factor by which a round's executions may grow. Jobs are billed in whole seconds."""
            requests = self._list_requests(client, schedule)
            seconds = sum(request.price.qpu_seconds - JOB_OVERHEAD_SECONDS for request in requests) * slowdown
            whole_seconds = math.floor(_PLANNED_BUDGET_FRACTION * budget / schedule.rounds) - (
                len(requests) - 1
            )
            available = whole_seconds - JOB_OVERHEAD_SECONDS * len(requests)
            # Further rounds are not worth it once overhead is over half of their price.
            is_worthwhile = (
                available >= JOB_OVERHEAD_SECONDS or schedule.rounds == 1 or "rounds" in explicit_keys
            )
            return _PLANNED_BUDGET_FRACTION * available / seconds if is_worthwhile else 0.0

        for rounds in [spec.rounds] if "rounds" in explicit_keys else _ROUND_COUNTS:
            for resilience in spec.resilience if "resilience" in explicit_keys else (1, 0):
                schedule = Schedule(rounds, max_batch_size, min_shots, resilience)
                while (
                    0 < (headroom := compute_headroom(schedule)) < 1 and schedule.batch_size > min_batch_size
                ):
                    schedule = schedule._replace(
                        batch_size=max(min_batch_size, int(schedule.batch_size * min(headroom, 0.9)))
                    )
                if headroom >= 1:
                    return _maximize_shots(
                        schedule, max_shots, lambda candidate: compute_headroom(candidate) >= 1
                    )
        minimum = sum(
            math.ceil(r.price.qpu_seconds)
            for r in self._list_requests(client, schedule._replace(batch_size=min_batch_size))
        )
        raise BudgetError(
            f"budget = {budget:g} does not cover {schedule.rounds} x {minimum} QPU seconds for rounds of "
            f"{min_batch_size} rows "
            f'at {min_shots} shots, with a margin: raise the budget, or set copies = "auto"'
        )

    def _list_requests(self, client: JobSubmitter, schedule: Schedule) -> list[JobRequest]:
        return list_job_requests([(self._build_stage(1, self._generic_model, schedule), 1)], client.device)


def _maximize_shots(
    schedule: Schedule, max_shots: int, is_affordable: Callable[[Schedule], bool]
) -> Schedule:
    """Return an affordable ``schedule`` with nearly the most shots, by bisection."""
    candidates = [shots for shots in _SHOT_COUNTS if schedule.shots < shots <= max_shots]
    count = bisect.bisect(
        candidates, False, key=lambda shots: not is_affordable(schedule._replace(shots=shots))
    )
    return schedule._replace(shots=candidates[count - 1]) if count else schedule
