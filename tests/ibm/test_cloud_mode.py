"""``Runtime`` on a real device, a Batch and a Session, through the real client and the loopback server."""

import copy
import pickle
import socket
import time
import warnings
from datetime import UTC, datetime

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BackendEstimatorV2
from qiskit_ibm_runtime import Batch, Estimator, Session, server_side
from qiskit_machine_learning.neural_networks import EstimatorQNN

import qphn
from qphn.ibm import program
from tests.loopback import DEVICE, KEY

X = torch.tensor([[0.2], [1.0], [2.0], [2.5]])


def build_cosine_layer(backend=None):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    return qphn.QuantumLayer(circuit, backend=backend)


def is_close_to_cosine(values, shots=1000):
    return torch.allclose(values, X.cos(), atol=4.5 / shots**0.5)


def test_socket_guard_is_enabled(server):
    assert socket.socket.connect.__module__ == "pytest_socket"


@pytest.mark.parametrize("mode", [lambda device: device, lambda device: DEVICE, Batch, Session])
def test_runtime_requires_budget_on_real_device(server, mode):
    server.at_once, mode = True, mode(server.get_backend())
    with pytest.raises(ValueError, match="needs a budget"):
        qphn.Runtime(mode)
    backend = qphn.Runtime(mode, 1000, budget=30, options={"environment": {"job_tags": ["mine"]}})
    assert is_close_to_cosine(build_cosine_layer(backend)(X))
    (job,) = server.jobs
    assert job.posted.get("session_id") == getattr(mode, "session_id", None)
    assert "mine" in job.posted["tags"] and job.usage < job.posted["cost"] <= 30
    assert backend.spent == server.billed


def test_gradient_step_posts_distinct_effective_shifts(server):
    server.at_once = True
    exact = qphn.QuantumLayer(qphn.reuploading(2, 2, 1), ["IZ", "ZI", "ZZ", {"IZ": 0.5, "ZI": 0.5}])
    layer = qphn.with_backend(exact, qphn.Runtime(server.get_backend(), 256, budget=200))
    x = torch.rand(32, 2).repeat(2, 1)
    (gradient,), (expected,) = (torch.autograd.grad(m(x).mean(), exact.weight) for m in (layer, exact))
    assert torch.allclose(gradient, expected, atol=4.5 / (2 * 256 * 32) ** 0.5) and expected.abs().max() > 0.2
    # Of the 12 weights, the first and the last RZ on each qubit have no effect.
    for job, runs in zip(server.jobs, [32, 32 * 2 * 8], strict=True):
        (item,) = job.program.items
        values = item.samplex_arguments["parameter_values"]
        assert len(values) == len(np.unique(values, axis=0)) == runs
        assert job.executions == runs * 256


def test_deep_copies_share_budget(server):
    server.at_once = True
    layer = build_cosine_layer(qphn.Runtime(server.get_backend(), 1000, budget=8))
    layer(X)
    copy.deepcopy(layer)(X)
    with pytest.raises(ValueError, match=r"needs 4 QPU seconds, and 0 of the budget of 8"):
        copy.deepcopy(layer)(X)
    assert [job.posted["cost"] for job in server.jobs] == [8, 4]


def test_unaccounted_job_holds_its_time_limit(server):
    server.at_once, server.accounting = True, False
    layer = build_cosine_layer(qphn.Runtime(server.get_backend(), 1000, budget=10))
    layer(X)
    with pytest.raises(ValueError, match="budget"):
        layer(X)
    server.jobs[0].accounted = True
    assert is_close_to_cosine(layer(X))


def test_session_idle_time_counts_against_budget(server):
    session = Session(server.get_backend())
    server.sessions[session.session_id]["elapsed_time"] = 28
    with pytest.raises(ValueError, match="2 of the budget of 30"):
        build_cosine_layer(qphn.Runtime(session, 1000, budget=30))(X)
    assert not server.jobs


def test_split_call_resumes_after_failure(server, monkeypatch):
    def fail_second_job(serve):
        answer = serve()
        server.jobs[1].end("Failed", "lost lock")
        return answer

    monkeypatch.setattr(program, "MAX_EXECUTIONS", 2000)
    server.at_once = True
    server.add_fault("POST /jobs", fail_second_job, skip=1)
    layer = build_cosine_layer(qphn.Runtime(server.get_backend(), 1000, budget=30))
    with pytest.raises(OSError, match=r"part 2.*lost lock.*same call"):
        layer(X)
    assert is_close_to_cosine(layer(X))
    assert [job.executions for job in server.jobs] == [2000] * 3 and len(server.sessions) == 1


def test_journal_replays_results_in_order(server, tmp_path):
    server.at_once = True

    def run_script(calls):
        layer = build_cosine_layer(qphn.Runtime(server.get_backend(), 1000, budget=30, journal=tmp_path))
        return torch.stack([layer(X) for _ in range(calls)])

    first, second = run_script(2), run_script(3)
    assert torch.equal(first, second[:2]) and not torch.equal(*first)
    assert len(server.jobs) == 3


def test_keyboard_interrupt_cancels_queued_job(server, monkeypatch):
    def raise_interrupt(seconds):
        if seconds:
            raise KeyboardInterrupt

    layer = build_cosine_layer(qphn.Runtime(server.get_backend(), 1000, budget=30))
    monkeypatch.setattr(time, "sleep", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        layer(X)
    assert [job.status for job in server.jobs] == ["Cancelled"]


def test_api_key_is_in_no_pickle_or_file(server, tmp_path):
    layer = build_cosine_layer(qphn.Runtime(server.get_backend(), budget=30))
    with pytest.raises(TypeError, match="API key"):
        pickle.dumps(layer)
    qphn.save(layer, tmp_path / "layer.qphn")
    assert KEY.encode() not in (tmp_path / "layer.qphn").read_bytes() + repr(layer).encode()
    assert qphn.standard_error(layer, X).max() == pytest.approx(1 / 64, rel=0.1) and not server.jobs


@pytest.mark.parametrize("mode", [lambda device: device, Batch, Session])
def test_primitive_and_from_qnn_reject_ibm_estimators(server, mode):
    device = server.get_backend()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        estimators = (
            Estimator(mode(device)),
            server_side.EstimatorV2(mode(device)),
            BackendEstimatorV2(backend=device),
        )
    circuit = build_cosine_layer().circuit
    for estimator in estimators:
        with pytest.raises(ValueError, match=r"qphn\.Runtime"):
            qphn.Primitive(estimator)
        qnn = EstimatorQNN(circuit=circuit, estimator=estimator, input_params=circuit.parameters)
        with pytest.raises(ValueError, match="pass backend="):
            qphn.QuantumLayer.from_qnn(qnn)
    assert not server.jobs


@pytest.mark.parametrize("batch_device", [DEVICE, "ibm_lima"])
def test_runtime_by_name_joins_enclosing_batch_only_on_same_device(server, batch_device):
    server.at_once, server.device_names = True, [DEVICE, "ibm_lima"]
    with Batch(server.get_backend(batch_device)) as batch:
        assert is_close_to_cosine(build_cosine_layer(qphn.Runtime(DEVICE, 1000, budget=30))(X))
    assert server.jobs[0].posted.get("session_id") == (batch.session_id if batch_device == DEVICE else None)


def test_session_without_elapsed_time_counts_wall_clock_time(server):
    session = Session(server.get_backend())
    started_at = datetime.fromtimestamp(time.time() - 100, UTC).isoformat()
    server.sessions[session.session_id] |= {
        "elapsed_time": None,
        "usage": {"value": 1.5},
        "started_at": started_at,
    }
    with pytest.raises(ValueError, match="0 of the budget of 30"):
        build_cosine_layer(qphn.Runtime(session, 1000, budget=30))(X)


def test_faulty_qubits_are_never_posted(server):
    best_qubits = {
        qubit for (qubit,) in qphn.jobs.plan(build_cosine_layer(), X, "fake_kingston", copies=4).qubits
    }
    server.at_once, server.device_names, server.faulty_qubits = True, ["ibm_kingston"], best_qubits
    backend = server.get_backend("ibm_kingston")
    assert is_close_to_cosine(build_cosine_layer(qphn.Runtime(backend, 1000, 30, resilience=1, copies=4))(X))
    with pytest.raises(ValueError, match=f"qubit {min(best_qubits)} of ibm_kingston is faulty"):
        build_cosine_layer(qphn.Runtime(backend, 1000, 30, initial_layout=[min(best_qubits)]))


def test_fractional_rzz_angles_are_folded_into_valid_range(server):
    server.at_once, server.device_names = True, ["ibm_fractional"]
    circuit = QuantumCircuit(2)
    circuit.ry(1.0, [0, 1])
    circuit.rzz(Parameter("x"), 0, 1)
    circuit.rx(0.3, 0)
    circuit.rzz(-2.5, 0, 1)
    exact, x = qphn.QuantumLayer(circuit, ["IX", "YZ"]), torch.tensor([[-2.5], [0], [-0.4], [np.pi / 2], [7]])
    backend = qphn.Runtime(
        server.get_backend("ibm_fractional", use_fractional_gates=True), 10_000, budget=100
    )
    assert torch.allclose(qphn.with_backend(exact, backend)(x), exact(x), atol=0.045)
    assert server.jobs[0].program.items[0].circuit.count_ops()["rzz"] == 2
