"""Whatever goes wrong, no result is lost, nothing is billed twice, and the message says what to do."""

import json
import logging
import time

import numpy as np
import pytest
from qiskit_ibm_runtime import QiskitRuntimeService

import qphn
from qphn import jobs
from qphn.ibm import journal, tracking, transport
from tests.loopback import CRN, KEY

POST = "POST /jobs"


@pytest.fixture
def spec(write_spec):
    """A run of three jobs."""
    return write_spec(kind="sweep", shots=[500, 1000, 2000])


def assert_run_completes(server, spec, *, wasted=0.0):
    """Resume the run, and check its values and that each job was paid for once."""
    jobs.submit(spec)
    server.run_all()
    results = jobs.collect(spec)
    table = results.table
    assert results.status.complete
    expected = 2 * np.cos(table["x"] + 0.3) + 0.5 * table["x"] - 1
    assert (abs(table["prediction"] - expected) < 4.5 * 2 / np.sqrt(table["shots"])).all()
    completed = [job for job in server.jobs if job.status == "Completed"]
    assert len(completed) == results.status.planned
    assert server.billed == sum(job.usage for job in completed) + wasted
    assert results.status.qpu_seconds == pytest.approx(server.billed)


def test_collect_in_new_process_completes_run(server, spec):
    plan = jobs.plan(spec)
    assert (server.jobs, server.sessions, list(spec.parent.glob("*.run"))) == ([], {}, [])
    assert "Collect when" in jobs.submit(spec).advice
    assert [job["state"] for job in jobs.submit(spec).jobs] == ["queued"] * 3
    assert (len(server.jobs), sum(job.executions for job in server.jobs)) == (plan.jobs, plan.executions)
    assert plan.qpu_seconds < sum(job.posted["cost"] for job in server.jobs) <= 100
    (batch,) = server.sessions.values()
    assert (batch["mode"], batch["accepting_jobs"]) == ("batch", False)
    assert {job.posted["session_id"] for job in server.jobs} == {batch["id"]}

    server.run_all()
    child = server.spawn_command("jobs", "collect", spec, "--json")
    out, err = child.communicate()
    assert child.returncode == 0, err
    assert json.loads(out)["qpu_seconds"] == server.billed
    directory = spec.with_suffix(".run")
    assert {path.read_text() for path in (directory / "raw").iterdir()} == {job.result for job in server.jobs}
    assert (directory / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert not any(KEY.encode() in path.read_bytes() for path in directory.rglob("*") if path.is_file())
    assert_run_completes(server, spec)

    server.account_file.unlink()
    assert jobs.collect(spec).status.complete  # a finished run needs no account


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_submit_resumes_after_sigkill(server, spec, moment):
    def kill_child(serve):
        if moment == "during":
            serve()
        child.kill()
        child.wait()

    server.add_fault("GET /jobs" if moment == "after" else POST, kill_child, skip=1)
    child = server.spawn_command("jobs", "submit", spec)
    assert child.wait() == -9
    assert len(server.jobs) == (1 if moment == "before" else 2)
    server.run_job(server.jobs[0])
    assert_run_completes(server, spec)
    assert len(server.jobs) == 3


def test_concurrent_submits_create_each_job_once(server, spec):
    children = [server.spawn_command("jobs", "submit", spec) for _ in range(2)]
    errors = [child.communicate()[1] for child in children]
    assert "" in errors and all(error == "" or "another process" in error for error in errors)
    assert len(server.jobs) == 3
    assert_run_completes(server, spec)


def test_submit_refuses_locked_journal(server, spec, monkeypatch):
    monkeypatch.setattr(journal, "LOCK_TIMEOUT_SECONDS", 0)
    with (
        journal.Journal(spec.with_suffix(".run")).acquire_lock(),
        pytest.raises(OSError, match="another process"),
    ):
        jobs.submit(spec)
    assert not server.jobs


def test_submit_records_job_before_posting(server, write_spec):
    spec, recorded = write_spec(), []

    def read_journal(serve):
        recorded.extend(json.loads((spec.with_suffix(".run") / "journal.json").read_text())["jobs"])
        return serve()

    server.add_fault(POST, read_journal)
    jobs.submit(spec)
    assert [(job["state"], [job["tag"]]) for job in recorded] == [("sending", server.jobs[0].posted["tags"])]


@pytest.mark.parametrize("answer", [(500, {}), (503, {}), None])
def test_submit_finds_job_accepted_without_answer(server, spec, answer):
    server.at_once = True  # a second post would be billed before it could be cancelled
    server.add_fault(POST, lambda serve: serve() and answer, times=3)
    assert jobs.submit(spec).complete
    assert_run_completes(server, spec)
    assert len(server.jobs) == 3


def test_submit_resends_after_5xx_without_job(server, spec):
    server.add_fault(POST, lambda serve: (502, {}), skip=1)
    with pytest.raises(OSError, match="may have arrived: submit again"):
        jobs.submit(spec)
    assert_run_completes(server, spec)


def test_submit_waits_for_job_that_is_listed_late(server, spec, monkeypatch):
    server.add_fault(POST, lambda serve: serve() and (500, {}))
    server.add_fault("GET /jobs", lambda serve: (200, {"jobs": [], "count": 0}), times=3)
    with pytest.raises(OSError, match="submit again"):
        jobs.submit(spec)
    delays = []
    monkeypatch.setattr(tracking, "LISTING_DELAY_SECONDS", 1000)
    monkeypatch.setattr(time, "sleep", delays.append)
    assert_run_completes(server, spec)
    assert len(server.jobs) == 3 and max(delays) > 500


def test_submit_cancels_duplicate_jobs(server, spec):
    server.add_fault(POST, lambda serve: serve() and serve())
    jobs.submit(spec)
    assert [job.status for job in server.jobs] == ["Cancelled", "Queued", "Queued", "Queued"]
    assert_run_completes(server, spec)


def test_submit_retries_or_reports_rate_limit(server, spec):
    server.add_fault(POST, lambda serve: (429, {}), times=2)
    server.add_fault(POST, lambda serve: (429, {}), skip=1, times=7)
    with pytest.raises(OSError, match=r"429.*made no job: submit again"):
        jobs.submit(spec)
    assert len(server.jobs) == 1
    assert_run_completes(server, spec)


def test_submit_retries_failed_and_cancelled_jobs(server, spec):
    jobs.submit(spec)
    server.jobs[0].end("Failed", "a qubit is out of calibration", usage=1.5)
    server.jobs[1].end("Cancelled", "")
    server.run_all()
    results = jobs.collect(spec)
    assert results.status.failed == ["500 shots, resilience 0", "1000 shots, resilience 0"]
    for words in ("(job0) failed: a qubit is out", "(job1) was cancelled", "Submit again"):
        assert words in results.status.advice
    assert results.table.groupby("shots")["prediction"].count().tolist() == [0, 0, 8]
    assert_run_completes(server, spec, wasted=1.5)


def test_submit_retries_timed_out_job_with_remaining_budget(server, write_spec):
    spec = write_spec()
    jobs.submit(spec)
    server.jobs[0].end("Cancelled", "RAN TOO LONG", code=1305, usage=(cap := server.jobs[0].posted["cost"]))
    assert "time cap" in jobs.status(spec).advice
    assert_run_completes(server, spec, wasted=cap)
    assert server.jobs[1].posted["cost"] == 100 - cap


def test_submit_downloads_empty_result_again_before_retrying(server, spec):
    jobs.submit(spec)
    server.run_all()
    server.add_fault("GET /jobs/job0/results", lambda serve: (200, ""))
    assert "no result" in jobs.status(spec).advice
    assert_run_completes(server, spec)


def test_collect_downloads_removed_raw_result_again(server, spec):
    assert_run_completes(server, spec)
    path = next((spec.with_suffix(".run") / "raw").iterdir())
    path.write_text(path.read_text()[:100])
    with pytest.raises(ValueError, match="move it away"):
        jobs.collect(spec)
    path.unlink()
    assert_run_completes(server, spec)


def test_submit_replaces_closed_batch(server, spec):
    def close_batch(serve):
        server.sessions["session0"]["accepting_jobs"] = False
        server.run_job(server.jobs[0])
        server.jobs[1].end("Failed", "Session has been closed.")
        return serve()

    server.add_fault(POST, close_batch, skip=2)
    with pytest.raises(OSError, match=r"closed.*submit again"):
        jobs.submit(spec)
    assert_run_completes(server, spec)
    assert [job.posted["session_id"] for job in server.jobs] == ["session0"] * 2 + ["session1"] * 2


@pytest.mark.parametrize("request_", ["GET /backends", POST, "GET /jobs"])
def test_submit_times_out_on_silent_server(server, spec, monkeypatch, request_):
    def withhold_answer(serve):
        serve()
        server.add_fault("GET /jobs", server.stay_silent, times=int(request_ == POST))
        server.stay_silent()

    server.add_fault(request_, withhold_answer)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"(try|submit) again"):
        patch.setattr(transport, "REQUEST_TIMEOUT_SECONDS", 1.5 if request_ == "GET /backends" else 0.5)
        patch.setattr(transport, "SUBMISSION_TIMEOUT_SECONDS", 0.5)
        patch.setattr(transport, "_MAX_READ_RETRIES", 0)
        jobs.submit(spec)
    assert_run_completes(server, spec)
    assert len(server.jobs) == 3


def test_cancel_keeps_finished_jobs_without_model_file(server, spec):
    jobs.submit(spec)
    server.run_job(server.jobs[0])
    model = (spec.parent / "model.qphn").rename(spec.parent / "away")
    assert [job["state"] for job in jobs.cancel(spec).jobs] == ["done", "cancelled", "cancelled"]
    assert [job.status for job in server.jobs] == ["Completed", "Cancelled", "Cancelled"]
    model.rename(spec.parent / "model.qphn")
    assert_run_completes(server, spec)


@pytest.mark.parametrize(
    ("budget", "quota", "message"),
    [
        (None, 600, "needs a budget"),
        (4, 600, "needs 5 QPU.*raise the budget"),
        (100, 4, "quota has 4"),
        (100, 0, "quota has 0"),
    ],
)
def test_submit_sends_nothing_beyond_budget_or_quota(server, write_spec, budget, quota, message):
    server.quota = quota
    with pytest.raises(ValueError, match=message):
        jobs.submit(write_spec(budget=budget))
    assert not server.jobs
    server.quota = 5
    jobs.submit(write_spec(budget=5))
    assert server.jobs[0].posted["cost"] == 5


def test_submit_reserves_time_limit_of_unaccounted_job(server, write_spec):
    spec, server.accounting = write_spec(budget=12), False
    jobs.submit(spec)
    server.jobs[0].end("Failed", "", usage=3)
    with pytest.raises(ValueError, match="0 of the budget of 12"):
        jobs.submit(spec)
    server.jobs[0].accounted = server.accounting = True
    assert_run_completes(server, spec, wasted=3)
    assert server.jobs[1].posted["cost"] == 9


def test_submit_reports_missing_or_wrong_credentials(server, write_spec):
    with pytest.raises(ValueError, match="no IBM account called 'lab' is saved"):
        jobs.submit(write_spec(account="lab"))
    with pytest.raises(ValueError, match="no device called 'ibm_lopback'; try ibm_loopback"):
        jobs.submit(write_spec(device="ibm_lopback"))
    QiskitRuntimeService.save_account("stale-key", f"{server.url}/experimental", CRN, overwrite=True)
    with pytest.raises(OSError, match="check the saved API key") as caught:
        jobs.submit(write_spec())
    assert "stale-key" not in str(caught.getrepr(style="short"))
    server.account_file.unlink()
    with pytest.raises(ValueError, match="save_account"):
        jobs.submit(write_spec())
    assert not server.jobs


def test_errors_and_journal_omit_echoed_api_key(server, write_spec, caplog):
    spec = write_spec()
    caplog.set_level(logging.INFO)
    server.add_fault(POST, lambda serve: (401, {"errors": [f"apikey {KEY} is not allowed"]}))
    with pytest.raises(OSError, match="apikey … is not allowed") as caught:
        jobs.submit(spec)
    jobs.submit(spec)
    server.jobs[0].end("Failed", f"no access for {KEY}")
    messages = str(jobs.status(spec)), (spec.with_suffix(".run") / "journal.json").read_text()
    assert KEY not in "".join([*messages, str(caught.getrepr(style="short")), caplog.text])


def test_commands_refuse_changed_inputs(server, write_spec, model):
    spec = write_spec()
    jobs.submit(spec)
    server.run_all()
    with pytest.raises(ValueError, match="another shots"):
        jobs.submit(write_spec(shots=999))
    copies_directory, data = spec.with_suffix(".run") / "inputs", spec.parent / "data.csv"
    write_spec(budget=200)
    data.write_text(data.read_text().replace("-2.0,", "-2.1,"))
    qphn.save(model.float(), spec.parent / "model.qphn")
    for command in (jobs.submit, jobs.collect):
        with pytest.raises(ValueError, match="another model and data: restore"):
            command(spec)
    for name in ("model.qphn", "data.csv"):
        (spec.parent / name).write_bytes((copies_directory / name).read_bytes())
    assert_run_completes(server, spec)


@pytest.mark.parametrize(
    ("text", "message"), [("{", "damaged"), ('{"version": 3}', "upgrade"), (None, "no journal")]
)
def test_submit_refuses_unreadable_journal(server, write_spec, text, message):
    spec = write_spec()
    jobs.submit(spec)
    path = spec.with_suffix(".run") / "journal.json"
    path.write_text(text) if text else path.unlink()
    with pytest.raises((ValueError, OSError), match=message):
        jobs.submit(spec)
    assert len(server.jobs) == 1
