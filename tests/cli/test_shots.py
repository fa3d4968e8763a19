import json

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import qphn
from qphn.cli import app

T = np.linspace(0, 30, 60)
TABLE = pd.DataFrame({"t": T, "level": 100 + 20 * np.sin(T) + np.random.default_rng(0).normal(size=60)})


@pytest.fixture
def run_shots(tmp_path):
    def invoke_command(model, *arguments, table=TABLE):
        qphn.save(model, tmp_path / "model.qphn")
        table.to_csv(tmp_path / "data.csv", index=False)
        files = [tmp_path / "model.qphn", tmp_path / "data.csv", "--out", tmp_path / "out"]
        options = ["--shots", "100", "--jobs", "1", "--seeds", "1", *arguments]
        return CliRunner().invoke(app, ["shots", *map(str, files), *options], catch_exceptions=False).stdout

    return invoke_command


def test_shots_uses_target_units_of_estimator(run_shots, tmp_path):
    regressor = qphn.PHNRegressor(max_periods=1).fit(TABLE[["t"]], TABLE["level"])
    result = json.loads(
        run_shots(regressor, "--noise", "readout=0.1", "--error", "1", "--recalibrate", "--json")
    )
    assert (result["rows"], result["targets"]) == (60, ["level"])
    clean, noisy = result["shot_errors"]
    assert clean["exact_mse"] == pytest.approx(
        np.mean((regressor.predict(TABLE[["t"]]) - TABLE["level"]) ** 2)
    )
    assert noisy["bias2"] == pytest.approx(clean["exact_mse"] + (0.2 * 20) ** 2 / 2, rel=0.1)
    assert result["fewest_shots"][0]["shots"] == pytest.approx(20**2, rel=0.05)
    names = {"shot_errors", "error_bars", "fewest_shots", "recalibration"}
    assert {file.stem for file in (tmp_path / "out").glob("*.png")} == names


@pytest.mark.parametrize(
    ("columns", "targets"), [({"LEVEL": TABLE["level"]}, ["level"]), ({"level": np.nan}, None), ({}, None)]
)
def test_shots_reads_only_columns_of_estimator(run_shots, columns, targets):
    regressor = qphn.PHNRegressor(max_periods=1).fit(TABLE[["t"]], TABLE["level"])
    result = json.loads(
        run_shots(regressor, "--json", table=pd.DataFrame({"t": T, "humidity": "5%", **columns}))
    )
    assert (result["rows"], result["targets"]) == (60, targets)


def test_shots_uses_extra_last_column_as_target(run_shots):
    model = qphn.paper.models.phn()
    predictions = model(torch.tensor(T[:, None]).float()).detach().numpy()[:, 0]
    result = json.loads(run_shots(model, "--json"))
    assert result["shot_errors"][0]["exact_mse"] == pytest.approx(
        np.mean((predictions - TABLE["level"]) ** 2)
    )
    assert "scaled" in run_shots(model, "--target", "level", "--train", "2")


def test_shots_compares_classifier_with_exact_logits(run_shots):
    classifier = qphn.PHNClassifier(max_periods=1).fit(T[:, None], TABLE["level"] > 100)
    result = json.loads(run_shots(classifier, "--json", table=pd.DataFrame({"x0": T})))
    assert (result["targets"], result["shot_errors"][0]["exact_mse"]) == (None, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shots", "0"], "--shots takes whole numbers above 0"),
        (["--shots", "many"], "--shots takes"),
        (["--resilience", "3"], "--resilience takes 0, 1 or 2"),
        (["--baseline", "other.qphn"], "pass --train"),
        (["--error", "nan"], "--error takes"),
        (["--error", "1e-200"], "ask for a larger one"),
        (["--noise", "manila"], "try fake_manila"),
        (["--features", "t,level"], "does not take the columns t, level"),
        (["--features", "t", "--recalibrate"], "name it with --target"),
    ],
)
def test_shots_rejects_invalid_arguments(run_shots, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        run_shots(qphn.paper.models.phn(), *arguments)
    assert not (tmp_path / "out").exists()


def test_shots_reports_accuracy_at_each_resilience(run_shots):
    table = pd.DataFrame({"t": T, "tide": np.where(TABLE["level"] > 100, "high", "low")})
    classifier = qphn.PHNClassifier(max_periods=1).fit(table[["t"]], table["tide"])
    options = "--target tide --metric accuracy --noise readout=0.1 --resilience 0,1 --repeats 2 --json"
    rows = json.loads(run_shots(classifier, *options.split(), table=table))["shot_errors"]
    assert [row["resilience"] for row in rows] == [0, 1, 0, 1]
    assert rows[0]["exact_accuracy"] == classifier.score(table[["t"]], table["tide"])


def test_shots_compares_baseline_and_training_methods(run_shots, tmp_path):
    qphn.save(qphn.paper.models.quantum_then_classical(), baseline := tmp_path / "serial.qphn")
    output = run_shots(
        qphn.paper.models.phn(), "--train", "1", "--baseline", str(baseline), "--shot-budget", "1e5"
    )
    assert "baseline" in output and "SPSA" in output
    assert pd.read_csv(tmp_path / "out" / "training_methods.csv")["shot_count"].max() <= 10**5
