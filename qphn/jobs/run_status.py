"""The state of a run's jobs, and what to do next."""

from dataclasses import asdict, dataclass
from html import escape

import pandas as pd

from qphn.ibm import tracking
from qphn.ibm.budget import compute_charges
from qphn.ibm.journal import ACTIVE_STATES, FAILED_STATES, Journal


@dataclass(frozen=True)
class Status:
    """A run's jobs, as its journal has them.

    Attributes:
        jobs: Each job's current attempt: its ``name``, ``state``, ``id``, ``cap``, ``usage`` and ``reason``.
        planned: How many jobs the run has, counting those not yet submitted.
        finished: How many have their results stored.
        failed: The names of those that failed or were cancelled.
        qpu_seconds: The QPU time billed so far, for all attempts; an upper bound for a job that is billed
            only in resource units. A fake device bills none.
        spent: What counts against the budget: also the time limits of jobs that are not yet accounted.
        advice: What to do next.
        resource_units: The resource units billed so far, for the attempts that report them.
    """

    jobs: list[dict[str, object]]
    planned: int
    finished: int
    failed: list[str]
    qpu_seconds: float
    spent: float
    advice: str
    resource_units: float = 0.0

    @property
    def complete(self) -> bool:
        """Whether every result is stored."""
        return 0 < self.planned <= self.finished

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as plain data."""
        return asdict(self) | {"complete": self.complete}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each job."""
        return pd.DataFrame(self.jobs, columns=["name", "state", "id", "cap", "usage"])

    def __str__(self) -> str:
        units = f" ({self.resource_units:.4g} resource units)" if self.resource_units else ""
        return (
            f"{self.finished} of {self.planned} jobs finished; {self.qpu_seconds:.4g} QPU seconds "
            f"billed{units}, {self.spent:.4g} counted against the budget. {self.advice}"
        )

    def _repr_html_(self) -> str:
        return (
            f"{self.to_frame().to_html(index=False, float_format='{:.1f}'.format)}<p>{escape(str(self))}</p>"
        )


def get_status(journal: Journal) -> Status:
    """Summarize a journal."""
    state, jobs, charges = journal.state, journal.get_current_jobs(), compute_charges(journal)
    finished_count = sum(map(journal.has_result, jobs))
    if failures := tracking.describe_failures(jobs):
        advice = f"The job {failures}. Submit again to retry; finished jobs are kept."
    elif any(job.state in ACTIVE_STATES for job in jobs):
        advice = "Collect when the jobs have run; nothing needs to stay open until then."
    elif not jobs or finished_count < state.planned_job_count:
        advice = "Submit to send what is missing."
    else:
        advice = "Every result is stored."
    billed = [
        charge for job, charge in zip(state.jobs, charges, strict=True) if job.is_accounted and state.instance
    ]
    return Status(
        jobs=[
            job.model_dump(include={"name", "state", "max_execution_time", "usage", "reason"})
            | {"id": next(iter(job.ids), "")}
            for job in jobs
        ],
        planned=state.planned_job_count,
        finished=finished_count,
        failed=[job.name for job in jobs if job.state in FAILED_STATES],
        qpu_seconds=float(sum(billed)),
        spent=round(float(sum(charges)), 6),
        advice=advice,
        resource_units=float(sum(job.resource_units or 0 for job in state.jobs)),
    )
