"""Plan, submit, status, collect and cancel. Each may run in a new process, at any time, and again."""

import functools
import os
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike
from torch import Tensor, nn

from qphn._utils.files import PathLike
from qphn._utils.validation import check_shots
from qphn.ibm import tracking
from qphn.ibm.accounts import is_fake_name
from qphn.ibm.budget import check_budget
from qphn.ibm.clients.factory import Mode, create_job_client
from qphn.ibm.job_requests import JobRequest, JobRequestSet
from qphn.ibm.journal import Journal
from qphn.ibm.submission import submit_requests
from qphn.ibm.task import Copies, check_copies
from qphn.jobs.inputs import Inputs
from qphn.jobs.plans import Plan, build_plan
from qphn.jobs.run import Run, derive_seed
from qphn.jobs.run_status import Status, get_status
from qphn.jobs.spec import TaskSettings
from qphn.jobs.workloads import Prediction
lazy from qphn.estimators.base import PHNEstimator
lazy from qphn.jobs.results import Results, collect_results, write_results


def plan(
    model: nn.Module | PHNEstimator | PathLike,
    x: ArrayLike | Tensor | None = None,
    device: Mode | None = None,
    shots: int = 4096,
    *,
    resilience: int = 0,
    spectral: bool = False,
    copies: Copies = 1,
    options: Mapping[str, object] | None = None,
    initial_layout: Sequence[int] | None = None,
) -> Plan:
    """Price a run, using no QPU time. If the account's plan offers free dry runs, one corrects the price.

    Args:
        model: A model with at least one ``QuantumLayer``, or a fitted estimator; or, alone, the path of a
            spec.
        x: The rows to predict, with shape ``(row_count, feature_count)``. Repeated rows run once.
        device: A real or fake device, or its name.
        shots: Samples for each circuit.
        resilience: IBM's resilience level: 0, 1 or 2.
        spectral: Whether to run only the Fourier nodes, if they are fewer. The plan shows both prices.
        copies: How many copies of the circuit run side by side, or ``"auto"``. The plan shows both prices.
        options: Further ``EstimatorOptions``, such as ``{"execution": {"rep_delay": 100e-6}}``.
        initial_layout: The physical qubit for each of the circuit's; by default the device's best.

    Returns:
        The prices, and the expected standard error.
    """
    if isinstance(model, str | os.PathLike):
        arguments = device, shots, resilience, spectral, copies, options, initial_layout
        if x is not None or arguments != (None, 4096, 0, False, 1, None, None):
            raise ValueError("a spec holds all the options: pass its path alone")
        run = Run(model)
        return build_plan(run.inputs, run.workload, run.submitter, run.journal, run.spec.budget)
    if x is None or device is None:
        raise ValueError("plan needs a model, its inputs and a device, or the path of a spec")
    inputs = Inputs.from_model(model, x)
    settings = TaskSettings(initial_layout, check_copies(copies), options)
    workload = Prediction(inputs, settings, [check_shots(shots)], [resilience], spectral=spectral)
    return build_plan(
        inputs, workload, create_job_client(device, functools.partial(derive_seed, 0)), Journal()
    )


def submit(spec: PathLike, *, wait: bool = False) -> Status:
    """Submit the jobs that are missing or have failed, if the budget and the account's quota cover the run.

    Training applies the last round's update and submits the next round. A fake device runs everything at
    once.

    Args:
        spec: The spec's path.
        wait: Return only when the jobs have ended, and submit each further round. Interrupting it loses
            nothing.

    Returns:
        The state of the run's jobs.
    """
    run = Run(spec)
    journal, is_billed = run.journal, not is_fake_name(run.spec.device)
    budget = check_budget(run.spec.budget, billed=is_billed)
    _sync_jobs(run)
    while True:
        with journal.acquire_lock():
            run.record_inputs()
            names = _submit_pending(run, budget)
        if names and (wait or not is_billed):
            tracking.wait_for_jobs(journal, run.submitter, names)
            if all(map(journal.is_finished, names)):
                continue
        return get_status(journal)


def status(spec: PathLike) -> Status:
    """Ask the service about the jobs of the spec at the path ``spec``, and store finished results."""
    run = Run(spec)
    _sync_jobs(run)
    return get_status(run.journal)


def collect(spec: PathLike, *, wait: bool = False) -> Results:
    """Store the raw results that are ready, and then write the predictions, a summary and a plot.

    Args:
        spec: The spec's path.
        wait: First wait for the jobs that are queued or running.

    Returns:
        What the run has measured so far.
    """
    run = Run(spec)
    journal = run.journal
    if not journal.state.jobs:
        raise ValueError(f"there are no jobs in {run.directory}: submit {spec} first")
    _sync_jobs(run)
    if wait and not get_status(journal).complete:
        tracking.wait_for_jobs(journal, run.client, {job.name for job in journal.state.jobs})
    with journal.acquire_lock():
        results = collect_results(run)
        write_results(results)
    return results


def cancel(spec: PathLike) -> Status:
    """Cancel the unfinished jobs of the spec at the path ``spec``. A later ``submit`` resumes the run."""
    run = Run(spec)
    if tracking.get_pending_jobs(run.journal):
        with run.journal.acquire_lock():
            tracking.cancel_jobs(run.journal, run.client)
    return get_status(run.journal)


def _sync_jobs(run: Run) -> None:
    """Connect only if there may be news. A run whose results are all stored works without an account."""
    if tracking.get_pending_jobs(run.journal):
        with run.journal.acquire_lock():
            try:
                tracking.sync_jobs(run.journal, run.client)
            except OSError, ValueError:
                if not get_status(run.journal).complete:
                    raise


def _submit_pending(run: Run, budget: float) -> list[str]:
    """Submit what the run needs now, and return the names of those jobs: none, if it needs no more."""
    journal = run.journal
    pending, later = run.workload.get_pending_requests(journal)

    @functools.cache
    def build_requests(request_set: JobRequestSet, is_placeholder: bool) -> list[JobRequest]:
        device = run.submitter.device
        partition = None if is_placeholder else request_set.get_partition(journal)
        return request_set.build_requests(device, partition or request_set.choose_partition(device))

    later_estimates = [request.price.qpu_seconds for each in later for request in build_requests(each, True)]
    names = {request.name for each in pending for request in build_requests(each, False)}
    names |= {job.name for job in journal.state.jobs if journal.has_result(job)}
    journal.state.planned_job_count = len(names) + len(later_estimates)
    journal.write_state()
    if not pending:
        return []
    return submit_requests(
        journal,
        run.submitter,
        pending,
        budget,
        later_estimates=later_estimates,
        require_later=not run.workload.can_stop_early,
    )
