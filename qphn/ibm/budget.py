"""The budget: each job's time limit counts against it until the job's bill is known in seconds."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

from qphn.errors import BudgetError
from qphn.ibm.journal import JobRecord, Journal
from qphn.ibm.pricing import MAX_JOB_SECONDS, correct_estimate


def check_budget(budget: float | None, *, billed: bool) -> float:
    """Return ``budget`` in QPU seconds. Only jobs that are not ``billed`` may go without one."""
    if budget is None and billed:
        raise BudgetError(
            "a real device needs a budget in QPU seconds, such as budget = 60; a plan gives the price"
        )
    if budget is None:
        return math.inf
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < budget < math.inf:
        raise ValueError(f"budget must be a positive, finite number of QPU seconds, got {budget!r}")
    return float(budget)


def compute_minimum_budget(estimates: Iterable[float]) -> int:
    """Return the smallest budget for jobs of these estimated seconds. Each time limit is a whole number."""
    return sum(math.ceil(round(seconds, 6)) for seconds in estimates)


def get_seconds_per_unit(journal: Journal) -> float | None:
    """Return the highest ratio of seconds to resource units among the jobs that reported both.

    IBM states no fixed rate, so only this run's own jobs, on its own device, give one.
    """
    return max(
        (job.usage / job.resource_units for job in journal.state.jobs if job.usage and job.resource_units),
        default=None,
    )


def compute_charges(journal: Journal) -> list[float]:
    """Return the QPU seconds that each job takes from the budget: its bill, or else an upper bound."""
    seconds_per_unit = get_seconds_per_unit(journal)

    def compute_charge(job: JobRecord) -> float:
        if job.usage is not None:
            return job.usage
        if job.state == "unsent" or (job.resource_units == 0 and job.state != "done"):
            return 0.0
        limit = job.max_execution_time * max(1, len(job.ids))
        return (
            min(limit, job.resource_units * seconds_per_unit)
            if job.resource_units and seconds_per_unit
            else limit
        )

    return list(map(compute_charge, journal.state.jobs))


def get_observations(journal: Journal) -> list[tuple[float, float]]:
    """Return the estimated and billed seconds of completed or timed-out jobs, or else of the dry run."""
    completed = {job.name for job in journal.state.jobs if job.state == "done"}
    observations = [
        (job.estimate, job.max_execution_time if job.timed_out else job.usage or 0.0)
        for job in journal.state.jobs
        if job.estimate
        and (
            job.name not in completed
            if job.timed_out
            else job.state == "done" and job.usage and len(job.ids) == 1
        )
    ]
    return observations or ([journal.state.dry_run] if journal.state.dry_run else [])


def allocate_time_limits(
    journal: Journal, estimates: dict[str, float], later_estimates: Sequence[float], remaining_budget: float
) -> tuple[list[int], int]:
    """Return a time limit for each job, and the QPU seconds that they and the later jobs need.

    A limit is twice the corrected estimate plus 10 seconds, and at most the job's share of what the later
    jobs leave. A job that timed out needs twice the limit that it exceeded. While there is one, every job
    gets its whole share, since a second timeout would be billed too.

    Args:
        journal: The run's journal.
        estimates: The formula's seconds for each job to submit now, by name.
        later_estimates: Those of the jobs that must follow.
        remaining_budget: The QPU seconds that no earlier job holds.
    """
    observations = get_observations(journal)
    exceeded_limits = {
        job.name: job.max_execution_time
        for job in journal.state.jobs
        if job.timed_out and job.name in estimates
    }
    for name, limit in exceeded_limits.items():
        if limit >= MAX_JOB_SECONDS:
            raise BudgetError(
                f"the job '{name}' timed out at the service's limit of {limit} s: use fewer shots"
            )
    required = [
        max(
            compute_minimum_budget([correct_estimate(seconds, observations)]),
            2 * exceeded_limits.get(name, 0),
        )
        for name, seconds in estimates.items()
    ]
    reserve = compute_minimum_budget(correct_estimate(seconds, observations) for seconds in later_estimates)
    available = max(0.0, remaining_budget - reserve)
    limits = [
        int(
            min(
                seconds * available / sum(required),
                math.inf if exceeded_limits else 2 * seconds + 10,
                MAX_JOB_SECONDS,
            )
        )
        for seconds in required
    ]
    return limits, sum(required) + reserve
