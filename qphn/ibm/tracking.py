"""Bringing a journal up to date with the service. Nothing here spends QPU time, or needs the device."""

import time
from collections.abc import Collection, Iterable

from qphn.ibm.budget import get_observations
from qphn.ibm.clients.base import JobClient
from qphn.ibm.journal import ACTIVE_STATES, FAILED_STATES, JobRecord, Journal
from qphn.ibm.pricing import correct_estimate

LISTING_DELAY_SECONDS = 15.0  # the time that the service is given to list a job that it has accepted
POLL_INTERVAL_SECONDS = (1.0, 30.0)  # the first and the longest
_STATE_PREFERENCE = ("done", "running", "queued", "failed", "cancelled")


def get_pending_jobs(journal: Journal, *, include_duplicates: bool = True) -> list[JobRecord]:
    """Return the jobs whose state or bill may have changed on the service.

    With ``include_duplicates``, those include the accounted jobs whose tag could still gain a duplicate.
    """
    finished_names = {job.name for job in journal.state.jobs if journal.has_result(job)}
    return [
        job
        for job in journal.state.jobs
        if job.state != "unsent"
        and (
            not job.is_accounted
            or job.name not in finished_names
            or (include_duplicates and not job.is_final and journal.state.instance)
        )
    ]


def sync_jobs(journal: Journal, client: JobClient, *, include_duplicates: bool = True) -> None:
    """Update every pending job, and cancel those that would waste QPU time."""
    for job in get_pending_jobs(journal, include_duplicates=include_duplicates):
        sync_job(journal, client, job)
    observations = get_observations(journal)
    for job in journal.state.jobs:
        if job.state not in ACTIVE_STATES:
            continue
        if job.state == "queued" and job.max_execution_time < round(
            correct_estimate(job.estimate, observations), 6
        ):
            job.cancel_requested, job.reason = True, "the bills of other jobs show that it would time out"
        if job.cancel_requested or job is not journal.get_current_job(job.name):
            client.cancel_job(job.ids[0])
            sync_job(journal, client, job)
            journal.write_state()


def sync_job(journal: Journal, client: JobClient, job: JobRecord) -> None:
    """Find a job by its tag, cancel its duplicates, store its result if it has one, and record its state."""
    before = job.model_copy()
    is_final = time.time() >= job.submitted_at + client.submission_window_seconds
    statuses = sorted(
        client.list_jobs(job.tag, job.ids), key=lambda status: _STATE_PREFERENCE.index(status.state)
    )
    if statuses:
        best, *duplicates = statuses
        for duplicate in duplicates:
            if duplicate.state in ACTIVE_STATES:
                client.cancel_job(duplicate.id)
        state, reason = best.state, (job.cancel_requested and job.reason) or best.reason
        if journal.has_result(job):
            state, reason = "done", ""
        elif state == "done" and (raw_result := client.download_result(best.id)):
            journal.store_result(job, raw_result)
        elif state == "done":
            state, reason = "failed", "the service has no result for it"
        if not job.is_accounted or len(statuses) > len(job.ids):  # a known bill outlives the service's record
            job.usage = _sum_if_known(status.usage for status in statuses)
            job.resource_units = _sum_if_known(status.resource_units for status in statuses)
        job.ids, job.state, job.reason = [status.id for status in statuses], state, reason
        job.timed_out |= state != "done" and any(status.timed_out for status in statuses)
    elif is_final:
        job.state = "unsent"
    job.is_final = is_final
    if job != before:
        journal.write_state()


def reconcile_submissions(journal: Journal, client: JobClient, *, include_duplicates: bool = True) -> None:
    """Sync, and wait for the service to list each job whose submission was interrupted."""
    sync_jobs(journal, client, include_duplicates=include_duplicates)
    submission_times = [job.submitted_at for job in journal.state.jobs if job.state == "sending"]
    if submission_times and (delay := max(submission_times) + LISTING_DELAY_SECONDS - time.time()) >= 0:
        time.sleep(min(delay, LISTING_DELAY_SECONDS))
        sync_jobs(journal, client, include_duplicates=False)


def wait_for_jobs(journal: Journal, client: JobClient, names: Collection[str]) -> None:
    """Return once none of these requests is queued or running. The journal is locked only for each poll."""
    interval, max_interval = POLL_INTERVAL_SECONDS
    while any(job.name in names and job.state in ACTIVE_STATES for job in journal.state.jobs):
        time.sleep(interval)
        interval = min(1.5 * interval, max_interval)
        with journal.acquire_lock():
            sync_jobs(journal, client, include_duplicates=False)


def cancel_jobs(journal: Journal, client: JobClient) -> None:
    """Cancel every job that has not ended, and any that appears later. Finished results are stored first."""
    for job in journal.state.jobs:
        job.cancel_requested |= job.state in ("sending", *ACTIVE_STATES)
    journal.write_state()
    reconcile_submissions(journal, client)


def describe_failures(jobs: Iterable[JobRecord]) -> str:
    """Name the failed and cancelled ones among ``jobs``, with the reasons; or return an empty string."""
    descriptions = []
    for job in jobs:
        if job.state in FAILED_STATES:
            reason = job.reason
            if job.timed_out:
                reason = (
                    f"it ran into its time cap of {job.max_execution_time} s, and a retry needs at least "
                    f"{2 * job.max_execution_time} s of the budget"
                )
            outcome = "failed" if job.state == "failed" else "was cancelled"
            descriptions.append(f"'{job.name}' ({job.ids[0]}) {outcome}{reason and ': '}{reason}")
    return "; ".join(descriptions)


def _sum_if_known(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return None if None in listed else sum(filter(None, listed))
