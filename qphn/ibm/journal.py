"""The journal: each job is recorded before it is submitted, and its raw result as soon as it is seen."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from qphn._utils.files import PathLike, write_atomically
from qphn._utils.validation import check_format_version

VERSION = 2
LOCK_TIMEOUT_SECONDS = 10.0
ACTIVE_STATES = ("queued", "running")
FAILED_STATES = ("failed", "cancelled")

type JobState = Literal["unsent", "sending", "queued", "running", "done", "failed", "cancelled"]


class JobRecord(BaseModel):
    """One submission of a request. docs/hardware.md describes the stored fields.

    Attributes:
        name: The request's name.
        tag: A unique tag, by which the service finds the job even if its id was never received.
        ids: The service's ids. Any but the first are duplicates, which are cancelled if they have not ended.
        submitted_at: When it was posted, in seconds since 1970.
        max_execution_time: The most QPU seconds that the service lets it use.
        estimate: The QPU seconds that the cost formula gave, or 0 if unknown.
        usage: The QPU seconds billed, once the service reports them.
        resource_units: The resource units billed, once the service reports them.
        timed_out: Whether the service stopped it at ``max_execution_time``.
        cancel_requested: Whether to cancel it if it appears.
        is_final: Whether it was looked up after the last moment at which a job with its tag could appear.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    tag: str = Field(default_factory=lambda: f"qphn-{uuid.uuid4().hex}", pattern=r"^qphn-\w+$")
    state: JobState = "sending"
    ids: list[str] = []
    submitted_at: float = Field(default=0.0, validation_alias="sent", serialization_alias="sent")
    max_execution_time: int = Field(default=0, validation_alias="cap", serialization_alias="cap")
    estimate: float = 0.0
    usage: float | None = None
    resource_units: float | None = None
    reason: str = ""
    timed_out: bool = False
    cancel_requested: bool = False
    is_final: bool = False

    @property
    def is_accounted(self) -> bool:
        """Whether its bill is known, in seconds or in resource units."""
        return self.state == "unsent" or self.usage is not None or self.resource_units is not None


class Partition(BaseModel):
    """How the rows of a request set are divided among jobs and copies. Decoding needs nothing else.

    Attributes:
        job_count: The number of jobs.
        copy_count: The number of copies in each job.
        qubits: The physical qubits of each copy, at the latest submission.
    """

    job_count: int = Field(ge=1)
    copy_count: int = Field(default=1, ge=1)
    qubits: list[tuple[int, ...]] = []


class JournalState(BaseModel):
    """The content of ``journal.json``.

    Attributes:
        key_version: The format version whose schema its job names, rows and ``inputs`` follow.
        instance: The CRN of the instance that is billed, which is no secret; ``None`` for a fake device.
        inputs: The value or digest of each input that must not change once a job is submitted.
        planned_job_count: The number of requests in the whole run, if that is known.
        schedule: The settings that a training run chose from its budget.
        dry_run: The estimated and the reported QPU seconds of a dry run.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal["qphn journal"] = "qphn journal"
    version: int = VERSION
    key_version: int = VERSION
    device: str | None = None
    instance: str | None = None
    inputs: dict[str, str] = {}
    planned_job_count: int = Field(default=0, validation_alias="planned", serialization_alias="planned")
    schedule: dict[str, int] = {}
    dry_run: tuple[float, float] | None = None
    partitions: dict[str, Partition] = {}
    jobs: list[JobRecord] = []


class Journal:
    """The jobs of one run, in ``directory`` or else in memory. Change it only inside ``acquire_lock``."""

    def __init__(self, directory: PathLike | None = None) -> None:
        self.directory = None if directory is None else Path(directory).absolute()
        self.state = JournalState()
        self._results: dict[str, str] = {}
        self._read_state()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other processes, and read what they wrote. The lock is released if this process dies."""
        if self.directory is None:
            yield
            return
        try:
            lock = FileLock(self.directory / "journal.lock").acquire(LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise TimeoutError(
                f"another process is working on {self.directory}: let it end, then try again"
            ) from None
        with lock:
            self._read_state()
            yield

    def write_state(self) -> None:
        """Replace ``journal.json`` atomically."""
        if self.directory is not None:
            write_atomically(self.directory / "journal.json", self.state.model_dump_json(indent=1).encode())

    def get_current_job(self, name: str) -> JobRecord | None:
        """Return a request's submission that has a result; or else an active one, or the latest."""
        return max(
            (job for job in reversed(self.state.jobs) if job.name == name),
            key=lambda job: (self.has_result(job), job.state == "running", job.state == "queued"),
            default=None,
        )

    def get_current_jobs(self) -> list[JobRecord]:
        """Return ``get_current_job`` of every request, in the order of their first submissions."""
        return [
            job
            for name in dict.fromkeys(j.name for j in self.state.jobs)
            if (job := self.get_current_job(name))
        ]

    def store_result(self, job: JobRecord, raw_result: str) -> None:
        """Store a job's raw result."""
        if self.directory is None:
            self._results[job.name] = raw_result
        else:
            write_atomically(self._get_result_path(job), raw_result.encode())

    def has_result(self, job: JobRecord) -> bool:
        """Return whether a job's result was stored, and has not been deleted since."""
        return job.state == "done" if self.directory is None else self._get_result_path(job).exists()

    def is_finished(self, name: str) -> bool:
        """Return whether a request has a result."""
        return any(job.name == name and self.has_result(job) for job in self.state.jobs)

    def read_result(self, name: str) -> str | None:
        """Return a request's raw result, if it has one. A journal in memory returns it once, and frees it."""
        if self.directory is None:
            return self._results.pop(name, None)
        job = self.get_current_job(name)
        return self._get_result_path(job).read_text("utf-8") if job and self.has_result(job) else None

    def _get_result_path(self, job: JobRecord) -> Path:
        assert self.directory is not None
        return self.directory / "raw" / f"{job.tag}.json"

    def _read_state(self) -> None:
        if self.directory is None or not (path := self.directory / "journal.json").exists():
            return
        try:
            content = json.loads(path.read_bytes())
            if (version := content["version"]) <= VERSION:
                self.state = JournalState.model_validate(
                    _migrate_version1(content) if version == 1 else content
                )
                return
        except ValueError, KeyError, TypeError:
            raise ValueError(
                f"{path} is damaged: restore it, since without it every job would be sent and billed again"
            ) from None
        check_format_version(path, version, VERSION)


def _migrate_version1(content: dict[str, Any]) -> dict[str, Any]:
    jobs = [
        job
        | {
            # Version 1 marked a job as unsent after 15 seconds, when it could still appear.
            "state": "sending" if job["state"] == "unsent" else job["state"],
            "timed_out": job["reason"].startswith("it ran into its time cap"),
        }
        for job in content.get("jobs", [])
    ]
    return content | {"version": VERSION, "key_version": 1, "jobs": jobs}
