"""The one path by which a job reaches a device.

The bills of the accounted jobs and the time limits of the others never add up to more than the budget. Every
post has a record, a tag and a time limit of its own, so that holds even if a post that seemed lost arrives
late.
"""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from qphn.errors import BudgetError, ServiceError
from qphn.ibm import tracking
from qphn.ibm.budget import allocate_time_limits, compute_charges, get_observations, get_seconds_per_unit
from qphn.ibm.clients.base import JobSubmitter, NotSubmittedError
from qphn.ibm.job_requests import JobRequest, JobRequestSet
from qphn.ibm.journal import ACTIVE_STATES, JobRecord, Journal


def submit_requests(
    journal: Journal,
    client: JobSubmitter,
    request_sets: Sequence[JobRequestSet],
    budget: float,
    *,
    later_estimates: Sequence[float] = (),
    require_later: bool = True,
) -> list[str]:
    """Submit the jobs that are neither finished nor active, or none if the budget does not cover them all.

    Args:
        journal: The run's journal, locked.
        client: Where the jobs run.
        request_sets: The rows that the run needs now.
        budget: QPU seconds for all the journal's jobs.
        later_estimates: The estimated seconds of each job that is to follow these.
        require_later: Whether the budget must cover all later jobs. If not, it is shared with those that fit.

    Returns:
        The names of all the jobs of ``request_sets``.
    """
    _bind_journal_to_device(journal, client)
    tracking.reconcile_submissions(journal, client, include_duplicates=False)
    partitions = {s.name: s.get_partition(journal) or s.choose_partition(client.device) for s in request_sets}
    requests = {s.name: s.build_requests(client.device, partitions[s.name]) for s in request_sets}
    names = [request.name for group in requests.values() for request in group]
    missing = [
        request for group in requests.values() for request in group if _is_missing(journal, request.name)
    ]
    if not missing:
        return names
    if not get_observations(journal):
        journal.state.dry_run = client.submit_dry_run(
            max(missing, key=lambda request: request.price.qpu_seconds)
        )
    limits = _reserve_time_limits(journal, client, missing, budget, later_estimates, require_later)
    for name, partition in partitions.items():
        journal.state.partitions[name] = partition.model_copy(update={"qubits": requests[name][0].qubits})
    with client.open_batch() if len(missing) > 1 else nullcontext():
        for request, limit in zip(missing, limits, strict=True):
            _submit_request(journal, client, request, limit)
    return names


def _is_missing(journal: Journal, name: str) -> bool:
    job = journal.get_current_job(name)
    return job is None or not (journal.has_result(job) or job.state in ACTIVE_STATES)


def _bind_journal_to_device(journal: Journal, client: JobSubmitter) -> None:
    """Record the device and the instance. Through another instance, the journal's jobs would not be found."""
    state, location = journal.state, (client.device.noise.name, client.instance)
    if state.jobs and (state.device, state.instance) != location:
        raise ValueError(
            f"the journal in {journal.directory} belongs to another device or instance ({state.device}): "
            "use that one, or give this run a new directory"
        )
    state.device, state.instance = location


def _reserve_time_limits(
    journal: Journal,
    client: JobSubmitter,
    requests: Sequence[JobRequest],
    budget: float,
    later_estimates: Sequence[float],
    require_later: bool,
) -> list[int]:
    """Return each job's time limit, or raise ``BudgetError`` if the budget or the quota is too small."""
    estimates = {request.name: request.price.qpu_seconds for request in requests}
    session_seconds, later = client.get_session_seconds(), list(later_estimates)

    def allocate_remaining() -> tuple[list[int], int, float]:
        remaining = max(0.0, budget - max(sum(compute_charges(journal)), session_seconds))
        return *allocate_time_limits(journal, estimates, later, remaining), remaining

    limits, required, remaining = allocate_remaining()
    if remaining < required <= budget and any(
        j.state == "done" and not j.is_accounted for j in journal.state.jobs
    ):
        time.sleep(tracking.LISTING_DELAY_SECONDS)  # accounting lags, and will release part of those limits
        tracking.sync_jobs(journal, client, include_duplicates=False)
        limits, required, remaining = allocate_remaining()
    while remaining < required and later and not require_later:
        later.pop()
        limits, required, remaining = allocate_remaining()
    if remaining < required:
        raise BudgetError(
            f"this needs {required} QPU seconds, and {remaining:.4g} of the budget of {budget:g} are left, "
            f"so it was not sent: {_suggest_remedy(journal, client, budget + required - remaining)}"
        )
    if required > (quota := client.get_quota_seconds(get_seconds_per_unit(journal))):
        raise BudgetError(
            f"this needs {required} QPU seconds, and the account's quota has {quota:.4g} left, so it was not "
            "sent: wait until the quota renews, or use fewer rows or shots"
        )
    return limits


def _suggest_remedy(journal: Journal, client: JobSubmitter, required_budget: float) -> str:
    remedy = f"raise the budget to at least {math.ceil(required_budget)}"
    if unknown := [job for job in journal.state.jobs if job.state == "sending"]:
        release_time = max(job.submitted_at for job in unknown) + client.submission_window_seconds
        return (
            f"{remedy}, or try again in {math.ceil((release_time - time.time()) / 60)} minutes, when the "
            f"{sum(job.max_execution_time for job in unknown)} s held by an unanswered submission are "
            "released"
        )
    return f"{remedy}, or use fewer rows or shots"


def _submit_request(journal: Journal, client: JobSubmitter, request: JobRequest, time_limit: int) -> None:
    post_job = client.prepare_job(request)  # any error here comes before the record, so it reserves nothing
    job = JobRecord(
        name=request.name,
        submitted_at=time.time(),
        max_execution_time=time_limit,
        estimate=request.price.qpu_seconds,
    )
    journal.state.jobs.append(job)
    journal.write_state()
    try:
        job.ids, job.state = [post_job(job.tag, time_limit)], "queued"
    except NotSubmittedError as error:
        job.state = "unsent"
        raise NotSubmittedError(
            f"{error}; it made no job: submit again, which sends only what is missing"
        ) from None
    except ServiceError as error:
        job.submitted_at = time.time()
        with suppress(ServiceError):
            tracking.sync_job(journal, client, job)
        if not job.ids:
            raise ServiceError(
                f"{error}; it may have arrived: submit again, which looks for it before sending anything"
            ) from None
    finally:
        journal.write_state()
    tracking.sync_job(journal, client, job)
