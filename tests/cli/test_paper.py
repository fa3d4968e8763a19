import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from qphn.cli import app


def run_paper(*arguments):
    options = ["--seeds", "2", "--epochs", "3", "--jobs", "1"]
    return CliRunner().invoke(app, ["paper", *options, *map(str, arguments)], catch_exceptions=False)


def test_paper_prints_medians_and_resumes(tmp_path):
    first = run_paper("1d", "doubled", "--json", "--out", tmp_path)
    runs = pd.read_csv(tmp_path / "1d" / "runs.csv")
    medians = json.loads(first.stdout)
    assert list(medians) == ["1d", "doubled"]
    assert list(medians["1d"]) == ["quantum", "classical", "phn"]
    assert medians["1d"] == pytest.approx(runs.groupby("model")["train_mse"].median().to_dict())
    assert (tmp_path / "doubled" / "fig8.png").read_bytes().startswith(b"\x89PNG")
    stored = {file: file.stat().st_ino for file in (tmp_path / "store").iterdir()}
    assert len(stored) == 2 * 5  # both experiments have the same PHN
    again = run_paper("doubled", "--json", "--out", tmp_path)
    assert json.loads(again.stdout) == {"doubled": medians["doubled"]}
    assert "Replacing" in again.stderr
    assert stored == {file: file.stat().st_ino for file in (tmp_path / "store").iterdir()}


def test_paper_writes_sigmoid_results_to_separate_directory(tmp_path):
    result = run_paper("sequential", "--output", "sigmoid", "--out", tmp_path)
    assert "phn beats quantum_then_classical" in result.stdout
    assert len(pd.read_csv(tmp_path / "sequential-sigmoid" / "verdicts.csv")) == 2


def test_paper_rejects_invalid_arguments_before_running(tmp_path):
    with pytest.raises(ValueError, match="no experiment '3d'"):
        run_paper("1d", "3d", "--out", tmp_path)
    (tmp_path / "1d").mkdir()
    with pytest.raises(FileExistsError, match="choose another --out"):
        run_paper("1d", "--out", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["1d"]
