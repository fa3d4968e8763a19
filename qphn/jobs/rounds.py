"""Training on a device: each round measures some rows and their shifts, and then updates the weights."""

import copy
from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import nn

from qphn._utils.archive import read_archive, write_archive
from qphn.ibm.job_requests import JobRequestSet
from qphn.ibm.journal import Journal
from qphn.jobs.inputs import Inputs
from qphn.jobs.spec import Spec
from qphn.jobs.stages import Stage
from qphn.jobs.workloads import Workload
from qphn.surrogate.expansion import LocalSurrogate
from qphn.surrogate.measurement import MeasurementOptions, ModelMeasurement
from qphn.surrogate.objective import compute_loss, select_batch
from qphn.training.optimizers import get_trainable_parameters, parameter_groups
from qphn.training.step import NonFiniteError, check_finite_parameters, run_training_step

VERSION = 1

# The stored state after a round: "model" maps names to weights, "loss" was measured before the update, and
# the rest is the update rule's.
type RoundState = dict[str, Any]


class Rounds(Workload):
    """Rounds whose states are stored in ``directory``, so that any process can continue them."""

    def __init__(self, inputs: Inputs, round_count: int, directory: Path) -> None:
        self._inputs, self.round_count, self._directory = inputs, round_count, directory
        self._targets = inputs.convert_targets()
        get_trainable_parameters(inputs.model)

    @property
    def completed_count(self) -> int:
        """The number of rounds whose update is stored."""
        return next(
            (k for k in range(self.round_count) if not self._get_path(k + 1).exists()), self.round_count
        )

    def load_model(self, round_number: int) -> nn.Module:
        """Return a copy of the model as it was after a round; at 0, the original."""
        model = copy.deepcopy(self._inputs.model)
        if round_number:
            weights = self.read_state(round_number)["model"]
            with torch.no_grad():
                for name, parameter in model.named_parameters():
                    parameter.copy_(weights[name])
        return model

    def read_state(self, round_number: int) -> RoundState:
        """Return what a completed round stored."""
        return read_archive(self._get_path(round_number), "round", VERSION)

    def list_planned_stages(self) -> list[tuple[Stage, int]]:
        return [(self._build_stage(1, self._inputs.model), self.round_count)]

    def get_pending_requests(self, journal: Journal) -> tuple[list[JobRequestSet], list[JobRequestSet]]:
        """Apply the update of each round that has been measured, and return the requests of the next."""
        for number in range(self.completed_count + 1, self.round_count + 1):
            stage = self._build_stage(number, self.load_model(number - 1))
            measurement, known, *_ = stage.read_results(journal)
            if pending := [request_set for request_set in known if not request_set.is_finished(journal)]:
                planned = self.list_planned_stages()[0][0].traced_requests.request_sets
                return pending, planned[len(known) :] + planned * (self.round_count - number)
            try:
                state = self._update_weights(
                    stage, measurement, self.read_state(number - 1) if number > 1 else {}
                )
            except NonFiniteError as error:
                raise ValueError(f"in round {number}, {error}: set rounds = {number - 1}") from None
            weights = {name: parameter.detach() for name, parameter in stage.model.named_parameters()}
            write_archive(self._get_path(number), "round", VERSION, state | {"model": weights})
        return [], []

    def list_measured_stages(self, journal: Journal) -> list[Stage]:
        self.get_pending_requests(journal)
        return [self._build_stage(k + 1, self.load_model(k)) for k in range(max(1, self.completed_count))]

    @abstractmethod
    def _build_stage(self, round_number: int, model: nn.Module) -> Stage:
        """Return a round, counted from 1, that measures ``model``."""

    @abstractmethod
    def _update_weights(
        self, stage: Stage, measurement: ModelMeasurement, previous: RoundState
    ) -> RoundState:
        """Update ``stage.model`` in place, and return the round's state without the weights."""

    def _get_path(self, round_number: int) -> Path:
        return self._directory / f"{round_number:04}.qphn"


class FineTuning(Rounds):
    """One step of Adam in each round. A run of version 1 measures every shift, as its stored results do."""

    def __init__(self, inputs: Inputs, spec: Spec, directory: Path, *, is_version1: bool) -> None:
        super().__init__(inputs, spec.rounds, directory)
        self._spec, self._options = spec, MeasurementOptions(shifts="all" if is_version1 else "effective")
        self._tasks = spec.task_settings.build_tasks(inputs.model, spec.resilience[0])

    def _build_stage(self, round_number: int, model: nn.Module) -> Stage:
        rows = select_batch(len(self._targets), self._spec.batch_size, self._spec.seed, round_number)
        x, shots = self._inputs.x[rows], self._spec.shots[0]
        return Stage(
            f"round {round_number}",
            {"round": round_number},
            model,
            rows,
            x,
            self._tasks,
            shots,
            self._options,
        )

    def _update_weights(
        self, stage: Stage, measurement: ModelMeasurement, previous: RoundState
    ) -> RoundState:
        rates = {"quantum_lr": self._spec.quantum_lr, "classical_lr": self._spec.classical_lr}
        optimizer = torch.optim.Adam(parameter_groups(stage.model, **rates))
        if previous:
            optimizer.load_state_dict(previous["optimizer"])
        surrogate = LocalSurrogate(stage.model, stage.x, measurement.calls)
        targets = self._targets[stage.rows]
        loss = run_training_step(optimizer, lambda: compute_loss(surrogate.compute_outputs(), targets))
        check_finite_parameters(optimizer)
        return {"optimizer": optimizer.state_dict(), "loss": loss}
