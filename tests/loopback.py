"""IBM's service on the loopback interface, for the real client to talk to. It follows IBM's documentation.

Import ``server`` as a fixture. It saves an account that leads only here, and hides any real one.
"""

import base64
import functools
import json
import math
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import numpy as np
import pytest
from qiskit_ibm_runtime import QiskitRuntimeService, fake_provider
from qiskit_ibm_runtime.accounts import management
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

from qphn.ibm import tracking, transport
from tests import loopback_qpu

KEY = "loopback-api-key-5e1f0c7a"
CRN = "crn:v1:bluemix:public:quantum-computing:us-east:a/0:loopback::"
DEVICE = "ibm_loopback"
BATCH_TTL_SECONDS = 600  # on the Open Plan, from the start of the first job
SECONDS_PER_UNIT = 64.0  # arbitrary: IBM states no fixed rate
TRUNCATED = "truncated"  # a status with which a fault drops the connection inside the body
CHILD_SCRIPT = """
import pytest_socket
pytest_socket.socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
from qphn.cli import main
main()
"""


@functools.cache
def get_snapshot(device_name):
    """Return the fake device behind a name such as ``ibm_kingston`` or ``mock_kingston``."""
    city = device_name.partition("_")[2].capitalize()
    class_names = {"Loopback": "FakeManilaV2", "Lima": "FakeLimaV2", "Fractional": "FakeFractionalBackend"}
    return getattr(fake_provider, class_names.get(city, f"Fake{city}"))()


@dataclass
class ServedJob:
    id: str
    posted: dict
    status: str = "Queued"
    reason: dict = field(default_factory=dict)
    result: str = ""
    usage: float = 0.0
    accounted: bool = True

    @property
    def program(self):
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS["v2.0"]
        program, _ = converter.decoder(converter.model.model_validate(self.posted["params"]))
        for item in program.items:
            item.samplex.finalize()
        return program

    @property
    def executions(self):
        return loopback_qpu.count_executions(self.program)

    def end(self, status, reason, *, code=1000, usage=0.0):
        self.status, self.reason, self.usage = status, {"reason": reason, "reason_code": code}, usage

    def to_dict(self):
        state = {"status": self.status, **self.reason}
        return {
            "id": self.id,
            "backend": self.posted.get("backend"),
            "state": state,
            "tags": self.posted.get("tags"),
        }


class Server(ThreadingHTTPServer):
    """Jobs stay queued until ``run_job`` or ``run_all``, unless ``at_once`` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.children, self.closing = [], threading.Event()
        self.reset_state()

    def reset_state(self):
        self.jobs, self.dry_runs, self.sessions, self.faults = [], [], {}, []
        self.device_names, self.faulty_qubits, self.noisy_readout = [DEVICE], set(), False
        self.at_once, self.accounting, self.offers_dry_runs = False, True, False
        self.quota, self.quota_kind, self.usage_units = 600, "limit", ("seconds", "ru")
        self.slowdown = 1.0  # of the executions, against the documented formula
        self.clock = 0.0  # seconds for which the QPU has run

    @property
    def billed(self):
        return sum(job.usage for job in self.jobs)

    def run_all(self):
        for job in self.jobs:
            if job.status == "Queued":
                self.run_job(job)

    def run_job(self, job, program=None):
        """Validate, run and bill a job, as far as its batch and its time limit allow."""
        batch = self.sessions.get(job.posted.get("session_id"), {})
        if batch.get("mode") == "batch" and self.clock >= batch.setdefault(
            "expires_at", self.clock + BATCH_TTL_SECONDS
        ):
            batch["accepting_jobs"] = False
            return job.end("Failed", "The batch reached its maximum time to live.")
        program = program or job.program
        params = job.posted["params"]
        backend = get_snapshot(job.posted["backend"])
        instructions = (
            each for item in program.items for each in loopback_qpu.list_instructions(item.circuit)
        )
        if any(self.faulty_qubits.intersection(qubits) for _, qubits, _ in instructions):
            return job.end("Failed", "The circuit operates on a faulty qubit.")
        if violation := loopback_qpu.find_violation(program, params["options"], backend):
            return job.end("Failed", violation)
        seconds = math.ceil(
            2 + self.slowdown * (loopback_qpu.compute_usage(program, params["options"], backend) - 2)
        )
        time_limit = min(job.posted.get("cost", math.inf), 3 * 3600)
        self.clock += min(seconds, time_limit)
        if seconds > time_limit:
            return job.end("Cancelled", "RAN TOO LONG", code=1305, usage=time_limit)
        rng = np.random.default_rng(int(job.id[3:]))
        try:
            data = loopback_qpu.run_program(program, backend.target, rng, noisy_readout=self.noisy_readout)
        except ValueError as error:
            return job.end("Failed", str(error))
        echoed = {key: params["quantum_program"][key] for key in ("passthrough_data", "semantic_role")}
        job.result = json.dumps(
            {"schema_version": "v2.0", "data": data, "metadata": {"chunk_timing": []}, **echoed}
        )
        job.status, job.usage = "Completed", seconds
        return None

    def add_fault(self, pattern, action, *, skip=0, times=1):
        """Let ``action(serve)`` answer matching requests; ``None`` hangs up. ``serve()`` is the default."""
        self.faults.append([pattern, [None] * skip + [action] * times])

    def stay_silent(self, _serve=None):
        self.closing.wait()

    def get_backend(self, name=DEVICE, **options):
        return QiskitRuntimeService().backend(name, **options)

    def spawn_command(self, *arguments):
        """Start ``qphn`` in a process that can reach nothing but this machine."""
        command = [sys.executable, "-c", CHILD_SCRIPT, *map(str, arguments)]
        self.children.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        return self.children[-1]

    def answer_request(self, request, query, body):
        for pattern, actions in self.faults:
            if re.fullmatch(pattern, request) and actions and (action := actions.pop(0)):
                return action(lambda: self._serve_request(request, query, body))
        return self._serve_request(request, query, body)

    def _serve_request(self, request, query, body):
        method, path = request.split()
        match method, *path.strip("/").split("/"):
            case "POST", "identity", "token":
                return _create_token() if KEY in body else (400, {"errorMessage": f"bad key in {body}"})
            case "POST", "v3", "resources", "search":
                item = {
                    "crn": CRN,
                    "name": "open",
                    "service_plan_unique_id": "plan",
                    "doc": {"extensions": [1]},
                }
                return 200, {"items": [item]}
            case "GET", "plan":
                return 200, {
                    "overview_ui": {"en": {"display_name": "open"}},
                    "metadata": {"pricing": {"type": "free"}},
                }
            case "GET", "backends":
                mocks = [{"name": name.replace("ibm", "mock"), "class": "mock"} for name in self.device_names]
                is_listing_mocks = self.offers_dry_runs and "include_mocks" in query
                return 200, {
                    "devices": [{"name": name} for name in self.device_names] + mocks * is_listing_mocks
                }
            case "GET", "backends", _, "status":
                return 200, {"state": True, "status": "active"}
            case "GET", "backends", name, resource if name in self.device_names:
                return 200, self._describe_device(name, resource)
            case "GET", "instances", "usage":
                usage = {"usage_limit_reached": self.quota_kind == "limit" and self.billed >= self.quota}
                for name, seconds in {"consumed": self.billed, self.quota_kind: self.quota}.items():
                    usage |= self._format_usage(seconds, f"usage_{name}_seconds", f"usage_{name}_ru")
                return 200, usage
            case "POST", "sessions":
                name = f"session{len(self.sessions)}"
                self.sessions[name] = json.loads(body) | {
                    "id": name,
                    "accepting_jobs": True,
                    "elapsed_time": 0,
                }
                return 200, self.sessions[name]
            case _, "sessions", name:
                self.sessions[name] |= json.loads(body or "{}")
                return 200, self.sessions[name]
            case "POST", "jobs":
                return self._accept_job(json.loads(body))
            case "GET", "jobs":
                listed = [job.to_dict() for job in self.jobs if set(query["tags"]) <= set(job.posted["tags"])]
                return 200, {"jobs": listed, "count": len(listed)}
            case _, "jobs", name, *resource if job := next(
                (j for j in self.jobs + self.dry_runs if j.id == name), None
            ):
                return self._serve_job(job, *resource)
        return 404, {"errors": [{"message": "not found"}]}

    def _describe_device(self, name, resource):
        snapshot = get_snapshot(name)
        filename = snapshot.conf_filename if resource == "configuration" else snapshot.props_filename
        content = json.loads(Path(snapshot.dirname, filename).read_text()) | {"backend_name": name}
        for qubit in self.faulty_qubits if resource == "properties" else ():
            entries = content["qubits"][qubit]
            entries.append({"date": entries[0]["date"], "name": "operational", "unit": "", "value": 0})
        return content

    def _format_usage(self, seconds, seconds_key, units_key):
        fields = {"seconds": (seconds_key, seconds), "ru": (units_key, seconds / SECONDS_PER_UNIT)}
        return dict(fields[unit] for unit in self.usage_units)

    def _accept_job(self, posted):
        if session := self.sessions.get(posted.get("session_id")):
            if not session["accepting_jobs"]:
                return 409, {"errors": [{"code": 1217, "message": "Session has been closed."}]}
            if session["backend"] != posted["backend"]:
                return 400, {"errors": [{"message": "The session is on another backend."}]}
        if posted["backend"].startswith("mock_"):
            self.dry_runs.append(job := ServedJob(f"dry{len(self.dry_runs)}", posted))
        else:
            self.jobs.append(job := ServedJob(f"job{len(self.jobs)}", posted, accounted=self.accounting))
        if self.at_once or job in self.dry_runs:
            self.run_job(job)
        return 200, {"id": job.id, "backend": posted["backend"]}

    def _serve_job(self, job, resource=None):
        if resource == "cancel":
            if job.status not in ("Queued", "Running"):
                return 409, {"errors": [{"message": "the job has ended"}]}
            job.status = "Cancelled"
        usage = self._format_usage(job.usage * job.accounted, "qpu_charge_time_seconds", "value")
        metrics = {"usage": usage | {"status": "complete" if job.accounted else "pending"}}
        return 200, {None: job.to_dict(), "results": job.result, "metrics": metrics, "cancel": ""}[resource]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlparse(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = f"{self.command} {url.path.removeprefix('/experimental')}"
        if (answer := self.server.answer_request(request, parse_qs(url.query), body)) is None:
            return
        status, content = answer
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(200 if status == TRUNCATED else status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if status == TRUNCATED else data)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


def _create_token():
    now = int(time.time())
    parts = {"alg": "none"}, {"iat": now, "exp": now + 3600}, "signature"
    token = ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )
    return 200, {"access_token": token, "refresh_token": "", "expires_in": 3600, "expiration": now + 3600}


@contextmanager
def start_server(home_directory):
    """Serve on 127.0.0.1, and point every URL of the client and its only saved account there."""
    with pytest.MonkeyPatch.context() as patch, Server() as served:
        for name in list(os.environ):
            if name.startswith("QISKIT_IBM") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        (credentials_path := home_directory / "credentials").touch()
        environment = dict.fromkeys(["IAM_URL", "GLOBAL_SEARCH_URL", "GLOBAL_CATALOG_URL"], served.url)
        environment |= {
            "HOME": home_directory,
            "USERPROFILE": home_directory,
            "IBM_CREDENTIALS_FILE": credentials_path,
        }
        for name, value in (environment | {"USAGE_DATA_OPT_OUT": True, "OMP_NUM_THREADS": 1}).items():
            patch.setenv(name, str(value))
        served.account_file = home_directory / ".qiskit" / "qiskit-ibm.json"
        patch.setattr(management, "_DEFAULT_ACCOUNT_CONFIG_JSON_FILE", str(served.account_file))
        # The client uses a URL that contains "experimental" as it is, and derives no host from it.
        QiskitRuntimeService.save_account(token=KEY, url=f"{served.url}/experimental", instance=CRN)
        patch.setattr(transport, "BACKOFF_FACTOR", 0)
        patch.setattr(tracking, "LISTING_DELAY_SECONDS", 0)
        patch.setattr(tracking, "POLL_INTERVAL_SECONDS", (0.01, 0.01))
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield served
        finally:
            for child in served.children:
                child.kill()
                child.communicate()
            served.closing.set()
            served.shutdown()


@pytest.fixture
def server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("home")) as served:
        yield served
