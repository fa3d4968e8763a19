"""Prices, time limits and accounting, against a server that bills by IBM's documentation."""

import numpy as np
import pytest
import torch

import qphn
from qphn import jobs
from qphn.errors import BudgetError
from qphn.ibm.clients import cloud
from tests.loopback import DEVICE, SECONDS_PER_UNIT, TRUNCATED

POST = "POST /jobs"


@pytest.mark.parametrize(
    ("device", "keys"),
    [
        (
            "ibm_kingston",
            {"shots": 20_000, "resilience": 2, "options": {"dynamical_decoupling": {"enable": True}}},
        ),
        ("ibm_kingston", {"shots": 40_000, "copies": "auto", "resilience": 1}),
        ("ibm_miami", {"shots": 1000}),
        ("ibm_miami", {"shots": 4000, "options": {"execution": {"rep_delay": 0.001}}}),
    ],
)
def test_plan_is_within_15_percent_of_bill(server, write_spec, tmp_path, device, keys):
    server.device_names, server.at_once = [device], True
    qphn.save(qphn.QuantumLayer(qphn.reuploading(2, 1), "IZ"), tmp_path / "model.qphn")
    plan = jobs.plan(spec := write_spec(device=device, budget=400, **keys))
    assert jobs.submit(spec).complete
    assert server.billed > 20 and plan.qpu_seconds == pytest.approx(server.billed, rel=0.15)
    measured_counts = {item.circuit.count_ops()["measure"] for item in server.jobs[0].program.items}
    assert measured_counts == {2, 2 * plan.copies}


def test_plan_prices_circuit_duration_when_rep_delay_is_zero(model):
    """On Manila a reset and a measurement take 5.5 and 5.4 µs."""
    plan = jobs.plan(model, np.arange(100), "fake_manila", 10_000, options={"execution": {"rep_delay": 0}})
    assert plan.qpu_seconds == pytest.approx(2 + 11, rel=0.02)


def test_dry_run_corrects_plan_and_time_limit(server, write_spec):
    server.offers_dry_runs, server.slowdown, server.at_once = True, 16, True
    plan = jobs.plan(spec := write_spec())
    assert plan.is_corrected and not server.jobs
    with pytest.raises(BudgetError, match=f"raise the budget to at least {plan.least_budget}"):
        jobs.submit(write_spec(budget=20))
    assert jobs.submit(write_spec()).complete
    assert plan.qpu_seconds == pytest.approx(server.billed) == jobs.plan(spec).qpu_seconds


def test_accounted_round_corrects_estimate_of_the_rest(server, write_spec):
    server.slowdown, server.at_once = 2, True
    with pytest.raises(BudgetError, match="needs 30 QPU seconds, and 25 of"):
        jobs.submit(write_spec(kind="finetune", rounds=3, budget=40), wait=True)
    assert server.billed == 15


def test_timed_out_job_is_not_resubmitted_without_twice_its_limit(server, write_spec):
    server.slowdown, server.at_once = 16, True
    assert "needs at least 40 s" in jobs.submit(write_spec(budget=50)).advice
    with pytest.raises(BudgetError, match="raise the budget to at least 60"):
        jobs.submit(write_spec(budget=50))
    assert jobs.submit(write_spec(budget=60)).complete
    assert [job.usage for job in server.jobs] == [20, 36]


def test_queued_job_that_would_time_out_is_cancelled(server, write_spec):
    server.slowdown = 8
    jobs.submit(spec := write_spec(kind="sweep", shots=[1000, 4000], budget=200))
    server.run_job(server.jobs[0])
    assert "would time out" in jobs.status(spec).advice and server.jobs[1].status == "Cancelled"
    server.at_once = True
    assert jobs.submit(spec).complete and [job.usage for job in server.jobs] == [19, 0, 69]


def test_unanswered_submission_holds_its_limit_until_it_cannot_appear(server, write_spec, monkeypatch):
    server.add_fault(POST, lambda serve: None)
    with pytest.raises(OSError, match="may have arrived"):
        jobs.submit(spec := write_spec(budget=20))
    with pytest.raises(BudgetError, match="try again in 30 minutes"):
        jobs.submit(spec)
    assert jobs.status(spec).spent == 20
    monkeypatch.setattr(cloud, "SUBMISSION_WINDOW_SECONDS", 0)
    jobs.submit(spec)
    assert [job.posted["cost"] for job in server.jobs] == [20]


@pytest.mark.parametrize("has_run", [False, True])
def test_submit_detects_submission_that_arrives_after_its_retry(server, write_spec, has_run):
    delayed = []
    server.add_fault(POST, delayed.append)
    with pytest.raises(OSError, match="may have arrived"):
        jobs.submit(spec := write_spec(budget=35))
    server.at_once = True
    assert jobs.submit(spec).complete
    server.at_once = has_run
    delayed.pop()()
    assert sum(job.posted["cost"] for job in server.jobs) == 35
    assert jobs.status(spec).qpu_seconds == server.billed == 5 * (1 + has_run)
    assert server.jobs[1].status == ("Completed" if has_run else "Cancelled")


def test_duplicate_created_after_accounting_is_counted(server, write_spec):
    server.at_once, replays = True, []
    server.add_fault(POST, lambda serve: replays.append(serve) or serve())
    assert jobs.submit(spec := write_spec()).qpu_seconds == 5
    replays.pop()()
    assert jobs.cancel(spec).qpu_seconds == server.billed == 10


def test_cancel_applies_to_submission_that_appears_later(server, write_spec):
    delayed = []
    server.add_fault(POST, delayed.append)
    with pytest.raises(OSError, match="may have arrived"):
        jobs.submit(spec := write_spec())
    jobs.cancel(spec)
    delayed.pop()()
    assert jobs.status(spec).failed and server.jobs[0].status == "Cancelled"


def test_resource_units_alone_count_as_time_limit_unless_zero(server, write_spec):
    server.usage_units = ("ru",)
    jobs.submit(spec := write_spec())
    assert jobs.cancel(spec).spent == 0
    server.at_once = True
    status = jobs.submit(spec)
    assert status.resource_units == server.billed / SECONDS_PER_UNIT
    assert status.spent == status.qpu_seconds == server.jobs[1].posted["cost"]


def test_resource_units_convert_at_rate_of_earlier_job(server, model):
    server.at_once, backend = True, qphn.Runtime(DEVICE, 1000, budget=100)
    for server.usage_units in [("seconds", "ru"), ("ru",)]:
        qphn.with_backend(model, backend)(torch.rand(8, 1).double())
    assert backend.spent == pytest.approx(server.billed)


@pytest.mark.parametrize(
    "usage", [{"status": "complete"}, {"status": "complete", "qpu_charge_time_seconds": None}, None]
)
def test_unreadable_usage_counts_as_time_limit(server, write_spec, usage):
    server.at_once = True
    server.add_fault("GET /jobs/job0/metrics", lambda serve: (200, {"usage": usage}), times=9)
    assert jobs.submit(write_spec()).spent == server.jobs[0].posted["cost"]


def test_quota_is_a_limit_in_either_unit_but_not_an_allocation(server, write_spec):
    exhausted = {"usage_limit_ru": 10, "usage_consumed_ru": 10.5, "usage_limit_reached": False}
    server.add_fault("GET /instances/usage", lambda serve: (200, exhausted))
    with pytest.raises(BudgetError, match="quota has 0"):
        jobs.submit(write_spec())
    server.quota, server.quota_kind = 1, "allocation"
    jobs.submit(write_spec())
    assert len(server.jobs) == 1


def test_status_cancel_and_collect_need_no_device(server, write_spec):
    jobs.submit(spec := write_spec(kind="sweep", shots=[500, 1000]))
    server.run_job(server.jobs[0])
    server.device_names = []
    assert jobs.status(spec).finished == 1
    assert jobs.cancel(spec).failed == ["1000 shots, resilience 0"]
    assert jobs.collect(spec).table["prediction"].count() == 8


def test_wait_survives_dropped_connections(server, write_spec):
    for pattern in ("GET /jobs", "GET /jobs/job0", "GET /jobs/job0/results"):
        server.add_fault(pattern, lambda serve: None, times=2)
        server.add_fault(pattern, lambda serve: (TRUNCATED, serve()[1]))
    server.add_fault("GET /jobs/job0", lambda serve: server.run_all() or serve(), skip=2)
    assert jobs.submit(write_spec(), wait=True).complete
    assert len(server.jobs) == 1 and not any(actions for _, actions in server.faults)


def test_jobs_of_expired_batch_are_resubmitted_without_charge(server, write_spec):
    jobs.submit(spec := write_spec(kind="sweep", shots=[500, 1000]))
    server.run_job(server.jobs[0])
    server.clock += 600
    server.run_all()
    assert "time to live" in jobs.status(spec).advice
    server.at_once = True
    assert jobs.submit(spec).complete and [job.usage for job in server.jobs] == [4, 0, 5]


def test_resilience_2_without_two_qubit_gate_is_posted_and_reported_as_level_1(server, write_spec):
    server.at_once = True
    jobs.submit(spec := write_spec(resilience=2, shots=1024))
    assert server.jobs[0].executions == (8 + 1) * 1024
    assert jobs.collect(spec).summary["effective_resilience"].tolist() == [1]
