"""The interfaces through which jobs are tracked and submitted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from qphn.errors import ServiceError
from qphn.ibm.device import Device
from qphn.ibm.job_requests import JobRequest
from qphn.ibm.journal import JobState


class NotSubmittedError(ServiceError):
    """A submission failed, and it is certain that it created no job."""


class RemoteJobStatus(NamedTuple):
    """A job as the service reports it. ``usage`` is in QPU seconds; an unknown amount is ``None``."""

    id: str
    state: JobState
    reason: str = ""
    usage: float | None = None
    resource_units: float | None = None
    timed_out: bool = False


class JobClient(ABC):
    """Reads and cancels jobs. It needs no device, since results outlive one.

    Attributes:
        instance: The CRN of the IBM instance that is billed, or ``None`` if nothing is.
    """

    instance: str | None = None

    @property
    def submission_window_seconds(self) -> float:
        """The time after a post within which its job can appear."""
        return 0.0

    @abstractmethod
    def list_jobs(self, tag: str, ids: Sequence[str]) -> list[RemoteJobStatus]:
        """Return the jobs with these ``ids``, and then any others with this ``tag``."""

    @abstractmethod
    def download_result(self, job_id: str) -> str:
        """Return a completed job's raw result, which may be empty."""

    @abstractmethod
    def cancel_job(self, job_id: str) -> None:
        """Cancel a job, unless it has ended."""


class JobSubmitter(JobClient):
    """A client that also submits jobs to ``device``."""

    device: Device

    @abstractmethod
    def prepare_job(self, request: JobRequest) -> Callable[[str, int], str]:
        """Return a function that posts the job once, given its tag and time limit, and returns its id."""

    def submit_dry_run(self, request: JobRequest) -> tuple[float, float] | None:
        """Return the estimated QPU seconds and those of a free dry run, if the account's plan offers one."""
        return None

    def get_quota_seconds(self, seconds_per_unit: float | None) -> float:
        """Return the QPU seconds that the account has left, converting resource units at a known rate."""
        return math.inf

    def get_session_seconds(self) -> float:
        """Return what the ``Session`` that jobs join has been billed, idle time included."""
        return 0.0

    @contextmanager
    def open_batch(self) -> Iterator[None]:
        """Group the jobs that are posted inside the block."""
        yield
