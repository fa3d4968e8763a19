"""Journals and runs written by the release at commit adb7e09 resume, and no finished job is sent again."""

import json

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qphn
from tests.loopback import DEVICE, ServedJob
from tests.stored import EXPECTED, X, Y
from tests.stored import stored_directory as stored_directory

INPUTS = torch.tensor(X)[:, None]


def count_results(directory):
    return len(list((directory / "raw").iterdir()))


def test_device_journal_replays_finished_jobs_and_then_continues(server, stored_directory):
    server.at_once, expected = True, EXPECTED["device_journal"]
    backend = qphn.Runtime(DEVICE, 256, budget=100, journal=stored_directory / "device_journal")
    model = qphn.with_backend(qphn.load(stored_directory / "model.qphn"), backend)
    outputs = model(INPUTS)
    outputs.sum().backward()
    np.testing.assert_allclose(outputs.detach().flatten(), expected["values"], atol=1e-12)
    np.testing.assert_allclose(model.quantum.weight.grad, expected["gradient"], atol=1e-12)
    assert (server.jobs, backend.spent) == ([], pytest.approx(expected["spent"]))
    model(INPUTS)
    assert len(server.jobs) == 1
    assert backend.spent == pytest.approx(expected["spent"] + server.billed)


def test_local_journal_with_options_replays_repeated_calls_in_order(stored_directory):
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("x"), 0)
    circuit.cx(0, 1)
    circuit.rz(0.25, 0)
    circuit.ry(2 * Parameter("w"), 1)
    backend = qphn.Runtime(
        "fake_manila",
        256,
        budget=100,
        resilience=1,
        options={"dynamical_decoupling": {"enable": True}},
        initial_layout=[1, 2],
        seed=0,
        journal=stored_directory / "local_journal",
    )
    layer = qphn.QuantumLayer(
        circuit, ["IZ", {"ZI": 0.5, "II": 1.0}], initial_weights=[0.2], backend=backend, dtype=torch.float64
    )
    for expected in EXPECTED["local_journal"]["values"]:
        np.testing.assert_allclose(layer(INPUTS).detach(), expected, atol=1e-12)
    assert count_results(stored_directory / "local_journal") == 2
    assert backend.spent == pytest.approx(EXPECTED["local_journal"]["spent"])


def test_half_finished_sweep_sends_only_the_cancelled_job(server, stored_directory):
    """The first job's result is stored, the second finished at the service, and the third was cancelled."""
    job = json.loads((stored_directory / "uncollected_job.json").read_text())
    posted = {"tags": job["tags"], "cost": job["cost"]}
    server.jobs += [ServedJob(f"job{index}", {"tags": []}, "Cancelled") for index in range(5)]
    server.jobs[3] = ServedJob(job["id"], posted, "Completed", result=job["result"], usage=job["usage"])
    qphn.jobs.submit(stored_directory / "sweep.toml")
    assert [job.executions for job in server.jobs[5:]] == [300 * len(X)]
    server.run_all()
    results = qphn.jobs.collect(stored_directory / "sweep.toml")
    assert results.status.complete
    errors = results.table["prediction"] - np.tile(Y, 3)
    assert (abs(errors) < 4.5 * 2 / np.sqrt(results.table["shots"])).all()


def test_finished_estimator_run_is_collected_without_a_new_job(stored_directory):
    assert qphn.jobs.submit(stored_directory / "estimator.toml").complete
    table = qphn.jobs.collect(stored_directory / "estimator.toml").table
    np.testing.assert_allclose(table["prediction"], EXPECTED["estimator_run"], atol=1e-9)
    assert count_results(stored_directory / "estimator.rehearsal") == 1


def test_fine_tuning_continues_after_one_round_of_two(stored_directory):
    status = qphn.jobs.submit(stored_directory / "spec.toml")
    assert status.complete and count_results(stored_directory / "tuning") == 2
    first_round = qphn.jobs.collect(stored_directory / "spec.toml").table.query("round == 1")
    np.testing.assert_allclose(first_round["exact"], Y, atol=1e-12)
    assert (abs(first_round["prediction"] - Y) < 4 * 2 / 8).all()  # four standard errors at 64 shots
