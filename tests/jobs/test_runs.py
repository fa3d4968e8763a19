"""The three kinds of run, from a spec to its files."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import qphn
from qphn import jobs
from qphn.cli import app
from qphn.ibm import program

SPECS_DIRECTORY = Path(__file__).parents[2] / "hardware_jobs"


def run_spec(spec):
    jobs.submit(spec, wait=True)
    return jobs.collect(spec)


def invoke_command(*arguments):
    return CliRunner().invoke(app, ["jobs", *map(str, arguments)])


@pytest.mark.parametrize("name", ["predict", "sweep", "finetune", "train"])
def test_bundled_specs_run_without_account_within_open_plan(server, tmp_path, name):
    server.account_file.unlink()
    spec = shutil.copy(SPECS_DIRECTORY / f"{name}.toml", tmp_path)
    plan, sent, collected = (
        json.loads(invoke_command(c, spec, "--json").stdout) for c in ("plan", "submit", "collect")
    )
    assert plan["least_budget"] <= plan["budget"] <= 60
    assert (sent["finished"], sent["qpu_seconds"]) == (plan["jobs"], 0)
    assert sent["spent"] == pytest.approx(plan["qpu_seconds"])
    assert all(0 < stage["deviation"] < 0.15 for stage in collected["summary"])
    assert {"predictions.csv", "summary.json", "plot.png"} < {
        p.name for p in (tmp_path / f"{name}.rehearsal").iterdir()
    }


def test_collect_writes_predictions_branches_and_errors(server, write_spec, tmp_path, monkeypatch):
    monkeypatch.setattr(program, "MAX_EXECUTIONS", 12_000)
    x = np.array([2.0, -1, 0.5, 2, 1, -2, 0.5, -1.5, 1.5])
    pd.DataFrame({"=exact": x}).to_csv(tmp_path / "data.csv", index=False)
    server.at_once = True
    results = run_spec(write_spec(shots=4000, target=None))
    table = pd.read_csv(results.folder / "predictions.csv")
    assert [job.executions for job in server.jobs] == [12_000, 8000, 8000]
    assert table["'=exact"].tolist() == x.tolist() and table["row"].tolist() == list(range(2, 11))
    assert table["exact"].to_numpy() == pytest.approx(2 * np.cos(x + 0.3) + 0.5 * x - 1)
    assert table["classical"].to_numpy() == pytest.approx(0.5 * x - 1)
    assert table["quantum"].to_numpy() == pytest.approx(2 * results.readings[:, 0])
    assert table["standard_error"].to_numpy() == pytest.approx(2 * abs(np.sin(x + 0.3)) / 4000**0.5, rel=0.1)
    assert (abs(table["prediction"] - table["exact"]) < 4 * table["standard_error"]).all()


def test_spectral_errors_match_scatter_of_repeats(write_spec):
    results = run_spec(
        write_spec(
            kind="sweep", device="fake_manila", shots=list(range(400, 440)), spectral=True, budget=None
        )
    )
    by_row = results.table.groupby("row")
    assert by_row["prediction"].var().mean() == pytest.approx(
        (results.table["standard_error"] ** 2).mean(), rel=0.35
    )
    assert not results.refuted and 0.8 < results.summary["check"].mean() < 1.9


def test_spectral_check_detects_angle_dependent_noise(server, write_spec):
    def over_rotate(serve):
        answer, job = serve(), server.jobs[0]
        posted = job.program
        posted.items[0].samplex_arguments["parameter_values"][:] *= 1.2
        server.run_job(job, posted)
        return answer

    server.add_fault("POST /jobs", over_rotate)
    spec = write_spec(spectral=True, shots=4000)
    assert run_spec(spec).refuted
    assert "run without spectral" in str(invoke_command("collect", spec).exception)


def test_finetune_matches_adam_across_separate_submits(server, write_spec, model, tmp_path):
    keys = {"kind": "finetune", "shots": 4000, "quantum_lr": 0.1, "classical_lr": 0.01, "budget": 400}
    plan = jobs.plan(spec := write_spec(rounds=3, **keys))
    for number in (1, 2, 3):
        jobs.submit(spec)
        assert len(jobs.submit(spec).jobs) == len(server.jobs) == number
        server.run_all()
    assert sum(job.executions for job in server.jobs) == plan.executions == 3 * 8 * 3 * 4000
    assert jobs.collect(spec).status.complete
    server.at_once = True
    results = run_spec(write_spec(rounds=5, **keys))
    assert len(server.jobs) == 5

    data, reference = pd.read_csv(tmp_path / "data.csv"), copy.deepcopy(model)
    history = qphn.fit(reference, data[["x"]], data["y"], 5, quantum_lr=0.1, classical_lr=0.01)
    tuned = qphn.load(results.folder / "tuned.qphn")
    assert tuned.quantum.weight.item() == pytest.approx(reference.quantum.weight.item(), abs=0.02)
    assert results.summary["loss"].to_numpy() == pytest.approx(np.asarray(history.loss), abs=0.025)
    assert qphn.load(tmp_path / "model.qphn").quantum.weight.item() == pytest.approx(0.3)


def test_finetune_is_refused_unless_every_round_fits(server, write_spec):
    with pytest.raises(ValueError, match="needs 108 QPU seconds"):
        jobs.submit(write_spec(kind="finetune", rounds=12))
    assert not server.jobs


@pytest.fixture
def seasonal_table(tmp_path):
    days = np.arange(0, 1500, 25)
    table = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
    table["heat"] = 20 + 5 * np.sin(2 * np.pi * days / 365.25)
    table["warm"] = (table["heat"] > 20) * 7
    table.to_csv(tmp_path / "data.csv", index=False)
    return table


def test_regressor_results_are_in_target_units(server, write_spec, seasonal_table, tmp_path):
    server.at_once = True
    regressor = qphn.PHNRegressor(max_periods=2).fit(seasonal_table[["date"]], seasonal_table["heat"])
    qphn.save(regressor, tmp_path / "model.qphn")
    spec = write_spec(target="heat")
    table = run_spec(spec).table
    assert table["exact"].to_numpy() == pytest.approx(regressor.predict(seasonal_table[["date"]]))
    assert table["classical"].to_numpy() == pytest.approx(
        regressor.branches(seasonal_table[["date"]]).classical[:, 0]
    )
    for error in (jobs.plan(spec).error, np.sqrt(np.mean(table["standard_error"] ** 2))):
        assert error == pytest.approx(5 / 2000**0.5, rel=0.1)
    tuned = run_spec(write_spec(target="heat", kind="finetune", batch_size=10, out="tuning"))
    assert tuned.summary["loss"][0] == pytest.approx(
        tuned.summary["mse"][0] / seasonal_table["heat"].var(ddof=0)
    )
    assert (
        qphn.load(tuned.folder / "tuned.qphn").score(seasonal_table[["date"]], seasonal_table["heat"]) > 0.99
    )


def test_classifier_results_hold_classes(server, write_spec, seasonal_table, tmp_path):
    server.at_once = True
    classifier = qphn.PHNClassifier(max_periods=1).fit(seasonal_table[["date"]], seasonal_table["warm"])
    qphn.save(classifier, tmp_path / "model.qphn")
    results = run_spec(write_spec(target="warm", kind="finetune"))
    table = results.table
    assert (table["class"] == seasonal_table["warm"]).mean() > 0.9
    margins = table["prediction"] * np.where(seasonal_table["warm"], 1, -1)
    assert results.summary["loss"][0] == pytest.approx(np.logaddexp(0, -margins).mean())


def test_errors_propagate_through_linear_layer(server, write_spec, tmp_path):
    server.at_once = True
    branch = torch.nn.Sequential(
        qphn.QuantumLayer(qphn.reuploading(2, 1), ["IZ", "ZI", "ZZ"]), torch.nn.Linear(3, 2)
    )
    qphn.save(model := qphn.PHN(branch, qphn.mlp(1, 4, 2)), tmp_path / "model.qphn")
    results = run_spec(write_spec(features="x", target=None, shots=20_000))
    expected = qphn.standard_error(model, results.x, 20_000).flatten().numpy()
    assert results.table["standard_error"].to_numpy() == pytest.approx(expected, rel=0.1)


def test_readings_recalibrate_model(write_spec, model):
    results = run_spec(write_spec(device="fake_manila", initial_layout=[2], shots=20_000))
    exact = model(results.x).detach()
    refitted = qphn.recalibrate(model, results.x, exact, readings=results.readings)
    errors = [
        (qphn.with_backend(m, qphn.Simulator(noise="fake_manila", initial_layout=[2]))(results.x) - exact)
        .square()
        .mean()
        for m in (model, refitted)
    ]
    assert errors[1] < errors[0] / 5


def test_cli_prints_status_and_collect_fails_until_complete(server, write_spec):
    spec = write_spec()
    assert "submit" in str(invoke_command("collect", spec).exception)
    assert "8000" in invoke_command("plan", spec).stdout
    assert "queued" in invoke_command("submit", spec).stdout
    assert "0 of 1 jobs finished" in str(invoke_command("collect", spec).exception)
    assert "cancelled" in invoke_command("cancel", spec).stdout
    server.add_fault("GET /jobs/job1", lambda serve: server.run_all() or serve(), skip=3)
    assert "1 of 1 jobs finished; 5 QPU seconds billed" in invoke_command("submit", spec, "--wait").stdout
    assert "done" in invoke_command("status", spec).stdout
    assert invoke_command("collect", spec).exit_code == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shotz": 5}, "no key 'shotz'; did you mean 'shots'"),
        ({"device": None, "devise": "fake_manila"}, "no key 'devise'"),
        ({"model": None}, "'model' is missing"),
        ({"data": None}, "'data' is missing"),
        ({"shots": 0}, "shots = 0"),
        ({"shots": True}, "shots = True"),
        ({"shots": [1, 2]}, 'need kind = "sweep"'),
        ({"kind": "sweep", "shots": [5, 5]}, "twice"),
        ({"budget": "10 min"}, "budget = '10 min'"),
        ({"rounds": 3}, 'needs kind = "finetune"'),
        ({"kind": "train", "budget": None}, "set budget"),
        ({"kind": "train", "quantum_lr": 0.1}, 'quantum_lr needs kind = "finetune"'),
        ({"copies": "all"}, "copies must be a whole number or 'auto'"),
        ({"options": {"execution": {"rep_dlay": 0}}}, "execution.rep_dlay"),
        ({"options": {"resilience_level": 1}}, "set from resilience"),
        ({"kind": "finetune", "spectral": True}, "leave spectral out"),
        ({"kind": "finetune", "features": "x", "target": None}, "key 'target'"),
        ({"target": None}, "does not take 2 features"),
        ({"target": "z"}, "no column 'z'"),
        ({"model": "paper:3d"}, "choose from paper:1d"),
    ],
)
def test_plan_rejects_invalid_spec_by_key(write_spec, keys, message):
    with pytest.raises(ValueError, match=message):
        jobs.plan(write_spec(**{"device": "fake_manila"} | keys))
