"""Executing runs in local processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor

import joblib
lazy import distributed

from qphn._utils.garbage_collection import reduce_collections
from qphn.sweeps.isolation import Failure, Outcome

type Tasks = Mapping[int, Callable[[], Outcome]]
type Outcomes = Iterator[tuple[int, Outcome]]
CONNECT_TIMEOUT_SECONDS = 5


def run_in_processes(tasks: Tasks, jobs: int | None) -> Outcomes:
    """Yield each task's index and outcome as it ends. With one job, tasks run in this process."""
    process_count = min(jobs or joblib.cpu_count(), max(len(tasks), 2))

    def submit_tasks(batch: Tasks) -> Outcomes:
        with joblib.parallel_config("loky", inner_max_num_threads=1, initializer=reduce_collections):
            parallel = joblib.Parallel(process_count, return_as="generator_unordered", batch_size=1)
        return parallel([joblib.delayed(_run_indexed_task)(*item) for item in batch.items()])

    return _retry_after_worker_crash(BrokenExecutor, submit_tasks, tasks)


def run_on_cluster(tasks: Tasks, address: str) -> Outcomes:
    """Yield each task's index and outcome as it ends on the Dask cluster at ``address``.

    joblib's Dask backend is not used: it runs the tasks of a single-threaded cluster locally, and it never
    returns if a task kills its worker.
    """
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise ValueError("Dask is not installed: pip install 'qphn[dask]'") from error
    except (OSError, ValueError) as error:
        raise OSError(f"no Dask scheduler answers at {address}: start one, or correct the address") from error

    def submit_tasks(batch: Tasks) -> Outcomes:
        futures = [client.submit(_run_indexed_task, *item, pure=False) for item in batch.items()]
        try:
            yield from (future.result() for future in distributed.as_completed(futures, loop=client.loop))
        finally:
            client.cancel(futures)

    with client:
        yield from _retry_after_worker_crash(distributed.KilledWorker, submit_tasks, tasks)


def _retry_after_worker_crash(
    crash_error_type: type[Exception], submit_tasks: Callable[[Tasks], Outcomes], tasks: Tasks
) -> Outcomes:
    """Submit tasks until each has an outcome, even if some crash their workers.

    A crash also aborts the other running tasks. The first pending task is then retried alone, so that only a
    task that causes a crash is reported as failed.
    """
    pending = dict(tasks)
    while pending:
        try:
            for index, outcome in submit_tasks(pending):
                del pending[index]
                yield index, outcome
        except crash_error_type:
            index = min(pending)
            try:
                yield from submit_tasks({index: pending.pop(index)})
            except crash_error_type:
                yield index, Failure("its worker died, perhaps because it ran out of memory")


def _run_indexed_task(index: int, task: Callable[[], Outcome]) -> tuple[int, Outcome]:
    return index, task()
