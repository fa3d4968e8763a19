"""Jobs on IBM's service."""

import functools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from numbers import Real
from typing import final

from qiskit import QuantumCircuit
from qiskit_ibm_runtime import Batch, IBMBackend, QiskitRuntimeService, Session
from qiskit_ibm_runtime.api.exceptions import RequestsApiError

from qphn._compat.ibm_runtime import (
    encode_program,
    get_api_client,
    get_context_session,
    get_instance,
    get_session_backend,
)
from qphn.errors import ServiceError
from qphn.ibm import tracking
from qphn.ibm.clients.base import JobClient, JobSubmitter, NotSubmittedError, RemoteJobStatus
from qphn.ibm.device import Device
from qphn.ibm.job_requests import JobRequest
from qphn.ibm.journal import ACTIVE_STATES, FAILED_STATES, JobState
from qphn.ibm.transport import redact_credentials, use_retry_adapter

SUBMISSION_WINDOW_SECONDS = 1800.0  # twice the time that the client waits for a job to be accepted
DRY_RUN_TIMEOUT_SECONDS = 120.0
_TIMEOUT_REASON_CODE = 1305
_STATES: dict[str, JobState] = {
    "running": "running",
    "completed": "done",
    "failed": "failed",
    "cancelled": "cancelled",
}


class CloudJobClient(JobClient):
    """The jobs of one instance, given by its CRN."""

    def __init__(self, service: QiskitRuntimeService, instance: str) -> None:
        self.instance, self._service = instance, service
        self._api = get_api_client(service, instance)

    @property
    def submission_window_seconds(self) -> float:
        return SUBMISSION_WINDOW_SECONDS

    def list_jobs(self, tag: str, ids: Sequence[str]) -> list[RemoteJobStatus]:
        with use_retry_adapter(self._service, "ask for the jobs' states"):
            listed = self._api.jobs_get(limit=50, job_tags=[tag], descending=False)["jobs"]
            tagged_ids = [job["id"] for job in listed if tag in (job.get("tags") or ())]
            return list(map(self._get_job_status, dict.fromkeys([*ids, *tagged_ids])))

    def download_result(self, job_id: str) -> str:
        with use_retry_adapter(self._service, f"download the result of job {job_id}"):
            return _ignore_http_status(404, self._api.job_results, job_id) or ""

    def cancel_job(self, job_id: str) -> None:
        with use_retry_adapter(self._service, f"cancel job {job_id}"):
            _ignore_http_status(409, self._api.job_cancel, job_id)

    def _get_job_status(self, job_id: str) -> RemoteJobStatus:
        if (job := _ignore_http_status(404, self._api.job_get, job_id)) is None:
            return RemoteJobStatus(job_id, "failed", "the service no longer has it")
        details = job["state"]
        if (state := _STATES.get(details["status"].lower(), "queued")) in ACTIVE_STATES:
            return RemoteJobStatus(job_id, state)
        timed_out = _TIMEOUT_REASON_CODE in (details.get("reason_code"), details.get("reasonCode"))
        usage = (_ignore_http_status(404, self._api.job_metadata, job_id) or {}).get("usage") or {}
        if usage.get("status", "pending") == "pending":
            usage = {}
        return RemoteJobStatus(
            job_id,
            "failed" if timed_out else state,
            redact_credentials(self._service, details.get("reason") or ""),
            _parse_amount(usage.get("qpu_charge_time_seconds")),
            _parse_amount(usage.get("value")),
            timed_out,
        )


@final
class CloudJobSubmitter(CloudJobClient, JobSubmitter):
    """Submits to ``backend``, in ``session`` or in that of an enclosing ``with`` block on that device."""

    def __init__(self, backend: IBMBackend, session: Session | None = None) -> None:
        super().__init__(backend.service, get_instance(backend))
        self._backend, self._session = backend, session
        with use_retry_adapter(self._service, f"read the calibration of {backend.name}"):
            self.device = Device(backend)

    def prepare_job(self, request: JobRequest) -> Callable[[str, int], str]:
        session = self._get_session()
        post_job = self._prepare_post(request, self._backend.name, session and session.session_id)
        user_tags = request.transpiled.options.environment.job_tags
        return lambda tag, time_limit: post_job([tag, *user_tags], time_limit)

    def submit_dry_run(self, request: JobRequest) -> tuple[float, float] | None:
        with suppress(ServiceError):  # without a dry run, the cost formula is used
            if self._mock_name is None:
                return None
            job_id = self._prepare_post(request, self._mock_name, None)([], None)
            deadline = time.monotonic() + DRY_RUN_TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                with use_retry_adapter(self._service, "ask for the dry run's state"):
                    status = self._get_job_status(job_id)
                if (
                    status.state in FAILED_STATES
                    or status.usage is not None
                    or status.resource_units is not None
                ):
                    return (
                        (request.price.qpu_seconds, status.usage)
                        if status.state == "done" and status.usage
                        else None
                    )
                time.sleep(tracking.POLL_INTERVAL_SECONDS[0])
            self._mock_name = None  # too slow to try again
            self.cancel_job(job_id)
        return None

    def get_quota_seconds(self, seconds_per_unit: float | None) -> float:
        with use_retry_adapter(self._service, "ask for the account's quota"):
            usage = self._api.cloud_usage()
        if usage.get("usage_limit_reached"):
            return 0.0
        for unit, rate in (("seconds", 1.0), ("ru", seconds_per_unit)):  # an allocation is not a limit
            limit, consumed = (
                _parse_amount(usage.get(f"usage_{name}_{unit}")) for name in ("limit", "consumed")
            )
            if limit and limit <= (consumed or 0):
                return 0.0
            if limit and rate:
                return (limit - (consumed or 0)) * rate
        return math.inf

    def get_session_seconds(self) -> float:
        if (session := self._get_session()) is None or isinstance(session, Batch):
            return 0.0
        with use_retry_adapter(self._service, "ask what the session has used"):
            details = self._api.session_details(session.session_id)
        if (seconds := _parse_amount(details.get("elapsed_time"))) is not None:
            return seconds
        if details.get("started_at"):  # a session is billed for no more than its wall-clock time
            return time.time() - datetime.fromisoformat(details["started_at"]).timestamp()
        if (details.get("usage") or {}).get("value"):
            raise ServiceError(
                "the session reports its usage only in resource units, which cannot be counted against a "
                "budget in seconds: use the device or a Batch as the mode"
            )
        return 0.0

    @contextmanager
    def open_batch(self) -> Iterator[None]:
        if self._get_session():
            yield
            return
        with use_retry_adapter(self._service, "open a batch"):
            batch = self._session = Batch(self._backend)
        try:
            yield
        finally:
            self._session = None
            with suppress(ServiceError), use_retry_adapter(self._service, "close the batch"):
                batch.close()  # its jobs still run, and a batch that stays open costs nothing

    @functools.cached_property
    def _mock_name(self) -> str | None:
        """The device that takes dry runs. The service lists it only on the plans that offer them."""
        name = re.sub(r"^[^_]+", "mock", self._backend.name)
        with use_retry_adapter(self._service, "list the devices"):
            devices = self._api.list_backends(include_mocks=True)
        return name if any((d["name"], d.get("class")) == (name, "mock") for d in devices) else None

    def _get_session(self) -> Session | None:
        if self._session is not None or (session := get_context_session()) is None:
            return self._session
        backend = get_session_backend(session)
        is_same_device = isinstance(backend, IBMBackend) and backend.name == self._backend.name
        return session if is_same_device and get_instance(backend) == self.instance else None

    def _prepare_post(
        self, request: JobRequest, backend_name: str, session_id: str | None
    ) -> Callable[[list[str], int | None], str]:
        program, options = request.build_program(), request.transpiled.options
        qubits = [qubit for layout in request.qubits for qubit in layout]
        for item in program.items:  # the Estimator itself would measure every qubit of the device
            physical = QuantumCircuit(self._backend.num_qubits)
            physical.add_register(*item.circuit.cregs)
            item.circuit = physical.compose(item.circuit, qubits[: item.circuit.num_qubits])
        params = encode_program(program, options)

        def post_job(tags: list[str], time_limit: int | None) -> str:
            try:
                with use_retry_adapter(self._service, f"send the job '{request.name}'", advice="") as adapter:
                    return self._api.program_run(
                        program_id="executor",
                        backend_name=backend_name,
                        params=params,
                        image=options.environment.image,
                        log_level=options.environment.log_level,
                        session_id=session_id,
                        job_tags=tags,
                        max_execution_time=time_limit,
                        calibration_id=self._backend.calibration_id,
                    )["id"]
            except ServiceError as error:
                if adapter.may_have_posted:
                    raise
                raise NotSubmittedError(error) from None

        return post_job


def _parse_amount(value: object) -> float | None:
    """Return a reported amount, or ``None`` unless it is a finite number of at least 0."""
    return float(value) if isinstance(value, Real) and 0 <= float(value) < math.inf else None


def _ignore_http_status[Result](
    status_code: int, request: Callable[[str], Result], job_id: str
) -> Result | None:
    """Return ``request(job_id)``, or ``None`` if the service answers with ``status_code``."""
    try:
        return request(job_id)
    except RequestsApiError as error:
        if error.status_code != status_code:
            raise
        return None
