"""A stage is one measurement of a model on some rows: a prediction, a setting of a sweep, or a round."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qphn.execution.angles import Angles
from qphn.execution.estimate import Estimate, Usage
from qphn.ibm import version1
from qphn.ibm.device import Device
from qphn.ibm.job_requests import JobRequest, JobRequestSet, find_shift_pairs
from qphn.ibm.journal import Journal
from qphn.ibm.task import Copies, EstimatorTask
from qphn.surrogate.measurement import CircuitRequest, MeasurementOptions, ModelMeasurement, measure_model


class StageResult(NamedTuple):
    """What a journal holds of a stage.

    Attributes:
        measurement: The model's calls; NaN where a job has no result.
        request_sets: The stage's requests, as far as the results determine them.
        resilience: The highest level that ran, or NaN.
        crosstalk: The largest gap between packed and unpacked rows in standard errors, or NaN.
    """

    measurement: ModelMeasurement
    request_sets: list[JobRequestSet]
    resilience: float = math.nan
    crosstalk: float = math.nan


@dataclass(frozen=True, eq=False)
class Stage:
    """The circuits that one set of predictions needs.

    Attributes:
        name: The start of its jobs' names.
        labels: What distinguishes it from the run's other stages, such as its shots.
        model: The model, with the weights that are measured.
        rows: The indices of the rows of the data that it predicts.
        x: The model's inputs at those rows.
        tasks: One for each ``QuantumLayer``.
        repeats: How many times each unshifted row is measured; the results are averaged.
    """

    name: str
    labels: dict[str, int]
    model: nn.Module
    rows: np.ndarray
    x: Tensor
    tasks: Sequence[EstimatorTask]
    shots: int
    options: MeasurementOptions
    repeats: int = 1

    @cached_property
    def traced_requests(self) -> StageResult:
        """All the stage's requests, with random numbers for the results that later passes need."""
        rng = np.random.default_rng(0)

        def draw_estimate(request_set: JobRequestSet, is_last_pass: bool) -> Estimate:
            shape = (request_set.angles.row_count, len(request_set.task.constant))
            values = np.zeros(shape) if is_last_pass else rng.random(shape)  # zeros need no interpolation
            covariance = torch.zeros(()).double().expand(*shape, shape[1])
            return Estimate(torch.from_numpy(values), covariance, Usage())

        return self._measure_model(draw_estimate)

    def read_results(self, journal: Journal) -> StageResult:
        """Decode the stage's results in ``journal``."""
        summaries = []

        def decode_estimate(request_set: JobRequestSet, _: bool) -> Estimate:
            estimate, *summary = request_set.decode_results(journal)
            summaries.append(summary)
            return estimate

        measurement, request_sets, *_ = self._measure_model(decode_estimate)
        return StageResult(measurement, request_sets, *np.fmax.reduce(summaries).tolist())

    def _measure_model(self, get_estimate: Callable[[JobRequestSet, bool], Estimate]) -> StageResult:
        request_sets = []

        def measure_request(request: CircuitRequest) -> Estimate:
            request_set, order = self._build_request_set(request)
            request_sets.append(request_set)
            values, covariance, usage = get_estimate(request_set, request.is_last_pass)
            assert covariance is not None
            if order is not None:
                values, covariance = values[order.argsort()], covariance[order.argsort()]
            if self.repeats > 1:
                values, covariance = (
                    _average_repeats(t, request.angles.row_count, self.repeats) for t in (values, covariance)
                )
                covariance[: request.angles.row_count] /= self.repeats
            return Estimate(values, covariance, usage)

        measurement = measure_model(
            self.model, self.x, lambda requests: list(map(measure_request, requests)), self.options
        )
        return StageResult(measurement, request_sets)

    def _build_request_set(self, request: CircuitRequest) -> tuple[JobRequestSet, np.ndarray | None]:
        """Return the repeated rows and then their shifts; for a version 1 run, also their permutation."""
        name = self.name + f", layer {request.layer_index + 1}" * (len(self.tasks) > 1)
        name += f", pass {request.pass_index + 1}" * (request.pass_index > 0)
        angles, pairs, order = request.angles, None, None
        if shift_count := len(request.shift_indices):
            shifted = angles.to_tensors().shift_angles(request.shift_indices).to_numpy().dense()
            dense = np.concatenate([angles.dense()] * self.repeats + [shifted])
            pairs = self.repeats * angles.row_count + find_shift_pairs(angles.row_count, shift_count)
            if self.options.shifts == "all":
                order = version1.compute_round_order(angles.row_count, shift_count, dense.shape[1])
                dense, pairs = dense[order], None
            angles = Angles.from_dense(dense)
        elif self.repeats > 1:
            angles = angles.select_rows(np.tile(np.arange(angles.row_count), self.repeats))
        task = self.tasks[request.layer_index]
        return JobRequestSet(name, task, angles, self.shots, pairs, deduplicate=self.repeats == 1), order


def _average_repeats(tensor: Tensor, row_count: int, repeats: int) -> Tensor:
    repeated = tensor[: row_count * repeats].unflatten(0, (repeats, row_count))
    return torch.cat([repeated.mean(dim=0), tensor[row_count * repeats :]])


def list_job_requests(
    stages: Sequence[tuple[Stage, int]], device: Device, copies: Copies | None = None
) -> list[JobRequest]:
    """Return the jobs of ``stages``, each repeated by its count, on ``copies`` or the tasks' own."""
    return [
        request
        for stage, count in stages
        for request_set in stage.traced_requests.request_sets
        for request in request_set.build_requests(device, request_set.choose_partition(device, copies))
        * count
    ]
