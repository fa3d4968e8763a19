"""The stages of a run, and the order in which they are measured."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from qphn.ibm.job_requests import JobRequestSet
from qphn.ibm.journal import Journal
from qphn.jobs.inputs import Inputs
from qphn.jobs.spec import TaskSettings
from qphn.jobs.stages import Stage
from qphn.surrogate.measurement import MeasurementOptions


class Workload(ABC):
    """What a run measures.

    Attributes:
        can_stop_early: Whether it is worth starting even if the budget does not cover all of it.
    """

    can_stop_early = False

    @property
    def schedule(self) -> dict[str, int]:
        """The settings that it chose from the budget, which the journal stores."""
        return {}

    @abstractmethod
    def list_planned_stages(self) -> list[tuple[Stage, int]]:
        """Return the stages that price the whole run, each with the number of stages that it represents."""

    @abstractmethod
    def get_pending_requests(self, journal: Journal) -> tuple[list[JobRequestSet], list[JobRequestSet]]:
        """Return the unfinished requests that can be submitted now, and placeholders for later ones."""

    @abstractmethod
    def list_measured_stages(self, journal: Journal) -> list[Stage]:
        """Return the stages that the results report."""


class Prediction(Workload):
    """Every row, at each pair of a shot count and a resilience level."""

    def __init__(
        self,
        inputs: Inputs,
        settings: TaskSettings,
        shots: Sequence[int],
        resilience: Sequence[int],
        *,
        spectral: bool,
    ) -> None:
        tasks = {level: settings.build_tasks(inputs.model, level) for level in resilience}
        self._stages = [
            Stage(
                f"{count} shots, resilience {level}",
                {"shots": count, "resilience": level},
                inputs.model,
                np.arange(len(inputs.x)),
                inputs.x,
                tasks[level],
                count,
                MeasurementOptions(nodes="if_fewer" if spectral else "never"),
            )
            for count, level in itertools.product(shots, resilience)
        ]

    def list_planned_stages(self) -> list[tuple[Stage, int]]:
        return [(stage, 1) for stage in self._stages]

    def get_pending_requests(self, journal: Journal) -> tuple[list[JobRequestSet], list[JobRequestSet]]:
        pending, later = [], []
        for stage in self._stages:
            known = stage.read_results(journal).request_sets
            pending += [request_set for request_set in known if not request_set.is_finished(journal)]
            later += stage.traced_requests.request_sets[len(known) :]
        return pending, later

    def list_measured_stages(self, journal: Journal) -> list[Stage]:
        return self._stages
