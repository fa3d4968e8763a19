"""A run: a spec, its directory and its journal. The model, the data and the device are opened when needed."""

import zlib
from functools import cached_property, partial
from pathlib import Path

from qphn._utils.files import PathLike, write_atomically
from qphn.ibm.accounts import find_backend, open_service
from qphn.ibm.clients.base import JobClient, JobSubmitter
from qphn.ibm.clients.cloud import CloudJobClient
from qphn.ibm.clients.factory import create_job_client
from qphn.ibm.clients.local import LocalJobClient
from qphn.ibm.journal import Journal, JournalState
from qphn.jobs.inputs import Inputs, load_inputs
from qphn.jobs.rounds import FineTuning
from qphn.jobs.spec import PAPER_PREFIX, read_spec
from qphn.jobs.training import SurrogateTraining
from qphn.jobs.workloads import Prediction, Workload
from qphn.storage.models import save

_VERSION1_INPUTS = {"copies": "1", "options": "{}"}  # the values of the keys that version 1 lacked


class Run:
    """The run that the spec at ``path`` describes."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.spec = Path(path), read_spec(path)
        self.directory = self.spec.get_directory(self.path)
        self.journal = Journal(self.directory)

    @cached_property
    def submitter(self) -> JobSubmitter:
        """The client that submits jobs: once one is recorded, to the journal's device and instance."""
        spec, state = self.spec, self.journal.state
        name, instance = (state.device, state.instance) if state.jobs else (spec.device, spec.instance)
        backend = find_backend(str(name), account=spec.account, instance=instance)
        return create_job_client(backend, partial(derive_seed, spec.seed))

    @cached_property
    def client(self) -> JobClient:
        """The client that tracks the journal's jobs. It reads neither the device nor its calibration."""
        if (instance := self.journal.state.instance) is None:
            return LocalJobClient()
        return CloudJobClient(open_service(self.spec.account, instance), instance)

    @cached_property
    def inputs(self) -> Inputs:
        """The model and the data, unless they or the spec have changed since the first job."""
        state, model_path = self.journal.state, self.directory / "inputs" / "model.qphn"
        has_paper_model = state.jobs and state.inputs.get("paper") == self.spec.model
        inputs = load_inputs(self.spec, self.path.parent, model_path if has_paper_model else None)
        if state.jobs:
            current = self._compute_identity(inputs)
            if changed := [
                key for key, value in (_VERSION1_INPUTS | state.inputs).items() if current.get(key) != value
            ]:
                raise ValueError(
                    f"the jobs in {self.directory} were sent with another {' and '.join(changed)}: restore "
                    f"that from the copies in {model_path.parent}, or start a new run by setting out to a "
                    "new directory"
                )
        return inputs

    @cached_property
    def workload(self) -> Workload:
        """What the run measures."""
        spec, rounds_directory = self.spec, self.directory / "rounds"
        if spec.kind == "finetune":
            is_version1 = self.journal.state.key_version == 1 and bool(self.journal.state.jobs)
            return FineTuning(self.inputs, spec, rounds_directory, is_version1=is_version1)
        if spec.kind == "train":
            schedule = self.journal.state.schedule if self.journal.state.jobs else {}
            return SurrogateTraining(self.inputs, spec, rounds_directory, schedule, lambda: self.submitter)
        return Prediction(
            self.inputs, spec.task_settings, spec.shots, spec.resilience, spectral=spec.spectral
        )

    def record_inputs(self) -> None:
        """Before the first job, store the run's identity and copy its inputs. The journal must be locked."""
        state, inputs, schedule = self.journal.state, self.inputs, self.workload.schedule
        if state.jobs:
            return
        names = {path.name for path in self.directory.glob("[!.]*")} - {"journal.lock"}
        if names and "journal.json" not in names:
            raise FileExistsError(
                f"{self.directory} holds files but no journal: restore it, or set out to a new directory"
            )
        self.journal.state = JournalState(schedule=schedule)
        self.journal.state.inputs = self._compute_identity(inputs)
        self.journal.write_state()
        save(
            inputs.model if inputs.adapter.estimator is None else inputs.adapter.estimator,
            self.directory / "inputs" / "model.qphn",
        )
        write_atomically(self.directory / "inputs" / "spec.toml", self.path.read_bytes())
        if self.spec.data is not None:
            data_path = self.path.parent / Path(self.spec.data).expanduser()
            write_atomically(self.directory / "inputs" / f"data{data_path.suffix}", data_path.read_bytes())

    def _compute_identity(self, inputs: Inputs) -> dict[str, str]:
        paper = {"paper": self.spec.model} if self.spec.model.startswith(PAPER_PREFIX) else {}
        return self.spec.get_fixed_values() | paper | inputs.compute_digests(self.journal.state.key_version)


def derive_seed(seed: int, name: str) -> int:
    """Return the seed of a simulated job, which is the same in every process."""
    return zlib.crc32(f"{seed} {name}".encode())
