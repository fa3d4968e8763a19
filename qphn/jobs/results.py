"""From a run's raw results to predictions, error bars and files."""

import copy
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import nn

from qphn._utils.files import write_atomically
from qphn.execution.comparison import MAX_GAP
from qphn.ibm.budget import compute_charges
from qphn.ibm.journal import Journal
from qphn.jobs.rounds import Rounds
from qphn.jobs.run import Run
from qphn.jobs.run_status import Status, get_status
from qphn.jobs.stages import Stage, StageResult
from qphn.jobs.tabulation import tabulate_stage
from qphn.jobs.training import SurrogateTraining
from qphn.plots.hardware import hardware_errors, hardware_predictions
from qphn.plots.style import render_png
from qphn.storage.models import save
from qphn.tables.writing import write_table
lazy from qphn.estimators.base import PHNEstimator

_CHECK_FAILURES = {
    "check": "Checked rows contradict the interpolation: distrust the results, and run without spectral.",
    "crosstalk": "Unpacked rows contradict the packed ones: distrust the results, and use fewer copies.",
}


@dataclass(frozen=True, eq=False)
class Results:
    """What a run has measured so far. Rows whose job has not finished are NaN.

    Attributes:
        table: A row for each stage, row and output, in the target's units: the features, ``prediction``,
            its ``standard_error``, the ``exact`` value, and a PHN's ``quantum`` and ``classical`` parts.
        summary: A row for each stage: the root mean squares ``deviation`` from the exact values and
            ``standard_error``; with targets, ``mse`` and ``exact_mse``; a round's ``loss`` and the
            ``qpu_seconds`` up to it; the ``effective_resilience``, if it differs from the requested one; and,
            as the largest gap in standard errors, a spectral run's ``check`` and a packed run's
            ``crosstalk``.
        stage_readings: For each stage, the measured outputs of the ``QuantumLayer``, with shape ``(row_count,
            output_count)``. Several calls, of one layer or more, stand side by side in the order in which
            they occur.
        x: The inputs of the torch model.
        model: The model or estimator; after training, with its new weights.
        status: The jobs, and the QPU time used.
        folder: Where the files are.
    """

    table: pd.DataFrame
    summary: pd.DataFrame
    stage_readings: list[np.ndarray]
    x: torch.Tensor
    model: nn.Module | PHNEstimator
    status: Status
    folder: Path

    @property
    def readings(self) -> np.ndarray:
        """The readings at ``x`` of a run with one setting, as ``qphn.recalibrate`` takes them."""
        if len(self.stage_readings) != 1 or "round" in self.summary:
            raise ValueError(
                "only a run with one setting has one set of readings: choose from stage_readings"
            )
        return self.stage_readings[0]

    @property
    def refuted(self) -> bool:
        """Whether the checked rows contradict a spectral run's interpolation or a packed run's copies."""
        return bool(self.describe_failed_checks())

    def describe_failed_checks(self) -> str:
        """Return a sentence for each check that failed, or an empty string."""
        failed = [
            name for name in _CHECK_FAILURES if name in self.summary and (self.summary[name] > MAX_GAP).any()
        ]
        return " ".join(_CHECK_FAILURES[name] for name in failed)

    def to_dict(self) -> dict[str, object]:
        """Return the status and the summary as plain data."""
        summary = json.loads(self.summary.to_json(orient="records", double_precision=15))
        return self.status.to_dict() | {"summary": summary, "refuted": self.refuted}

    def _repr_html_(self) -> str:
        verdict = f"<p><b>{self.describe_failed_checks()}</b></p>" * self.refuted
        return (
            self.summary.to_html(index=False, float_format="{:.3g}".format)
            + verdict
            + self.status._repr_html_()
        )


def collect_results(run: Run) -> Results:
    """Decode every stored result. Training first applies the updates that they allow."""
    inputs, workload, journal = run.inputs, run.workload, run.journal
    tables, summaries, readings = [], [], []
    for stage in workload.list_measured_stages(journal):
        result = stage.read_results(journal)
        table, summary = tabulate_stage(inputs, stage, result.measurement)
        if isinstance(workload, Rounds):
            number = stage.labels["round"]
            summary["loss"] = workload.read_state(number)["loss"] if workload.completed_count else math.nan
        if isinstance(workload, SurrogateTraining):
            summary["qpu_seconds"] = _sum_charges(journal, result)
        tables.append(table)
        summaries.append(summary | _summarize_checks(stage, result))
        values = [call.values.numpy() for call in result.measurement.calls]
        readings.append(
            np.hstack([each.reshape(math.gcd(len(stage.x), *map(len, values)), -1) for each in values])
        )
    summary_table, model = pd.DataFrame(summaries), inputs.model
    if "qpu_seconds" in summary_table:
        summary_table["qpu_seconds"] = summary_table["qpu_seconds"].cumsum()
    if isinstance(workload, Rounds):
        model = workload.load_model(workload.completed_count)
    if inputs.adapter.estimator is not None:
        estimator = copy.copy(inputs.adapter.estimator)
        estimator.model_, model = model, estimator  # type: ignore[assignment]
    table = pd.concat(tables, ignore_index=True)
    return Results(table, summary_table, readings, inputs.x, model, get_status(journal), run.directory)


def write_results(results: Results) -> None:
    """Write the predictions, the summary, the plot, and a trained model."""
    directory = results.folder
    write_table(results.table, directory / "predictions.csv")
    write_atomically(directory / "summary.json", json.dumps(results.to_dict(), indent=2).encode())
    panel_count = min(2, len(results.summary))
    figure = Figure(figsize=(2 + 5 * panel_count, 4), dpi=130, layout="constrained")
    hardware_predictions(results.table, figure.add_subplot(1, panel_count, 1))
    if panel_count > 1:
        hardware_errors(results.summary, figure.add_subplot(1, 2, 2))
    write_atomically(directory / "plot.png", render_png(figure))
    if "round" in results.summary:
        save(results.model, directory / "tuned.qphn")


def _summarize_checks(stage: Stage, result: StageResult) -> dict[str, float]:
    summary = {}
    if result.measurement.checks:
        summary["check"] = result.measurement.compute_check_gap(stage.shots)
    if not math.isnan(result.crosstalk):
        summary["crosstalk"] = result.crosstalk
    if not math.isnan(result.resilience) and result.resilience != stage.tasks[0].options.resilience_level:
        summary["effective_resilience"] = int(result.resilience)
    return summary


def _sum_charges(journal: Journal, result: StageResult) -> float:
    """Return the QPU seconds of every attempt at a stage's jobs."""
    partitions = ((each, each.get_partition(journal)) for each in result.request_sets)
    names = {name for each, partition in partitions if partition for name in each.get_job_names(partition)}
    charges = zip(journal.state.jobs, compute_charges(journal), strict=True)
    return sum(charge for job, charge in charges if job.name in names)
