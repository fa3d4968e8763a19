"""Local mode: a fake device or an ``AerSimulator`` behind the service's interface."""

from collections.abc import Callable, Sequence
from typing import final

import numpy as np
from qiskit.providers import BackendV2

from qphn._compat.ibm_runtime import encode_result
from qphn.ibm.clients.base import JobClient, JobSubmitter, RemoteJobStatus
from qphn.ibm.clients.simulation import ProgramSimulator
from qphn.ibm.device import Device
from qphn.ibm.job_requests import JobRequest


class LocalJobClient(JobClient):
    """The jobs that this process has simulated. Each is charged its estimate, so that a budget applies."""

    def __init__(self) -> None:
        self._results: dict[str, tuple[str, float]] = {}

    def list_jobs(self, tag: str, ids: Sequence[str]) -> list[RemoteJobStatus]:
        return [
            RemoteJobStatus(job_id, "done", usage=self._results[job_id][1])
            if job_id in self._results
            else RemoteJobStatus(job_id, "failed", "its process ended before the result was stored", 0.0)
            for job_id in ids
        ]

    def download_result(self, job_id: str) -> str:
        return self._results.pop(job_id)[0]

    def cancel_job(self, job_id: str) -> None:
        """Do nothing: every job has ended by the time that it has an id."""


@final
class LocalJobSubmitter(LocalJobClient, JobSubmitter):
    """Simulates each job as it is posted.

    Args:
        backend: A fake device or an ``AerSimulator``.
        derive_seed: Returns the seed of a job's shots, given its name.
    """

    def __init__(self, backend: BackendV2, derive_seed: Callable[[str], int]) -> None:
        super().__init__()
        self.device, self._derive_seed = Device(backend), derive_seed
        self._simulator = ProgramSimulator(self.device.noise)

    def prepare_job(self, request: JobRequest) -> Callable[[str, int], str]:
        seed = self._derive_seed(request.name) + (request.transpiled.options.simulator.seed_simulator or 0)
        program = request.build_program()
        items = self._simulator.run_program(program, request.qubits, np.random.default_rng(seed))
        raw_result = encode_result(items, program.passthrough_data)

        def post_job(tag: str, time_limit: int) -> str:
            self._results[job_id := f"local-{seed}"] = raw_result, request.price.qpu_seconds
            return job_id

        return post_job
