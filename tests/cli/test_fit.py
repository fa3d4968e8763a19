import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import qphn
from qphn.cli import app


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demo")
    return output_directory, json.loads(run_command("demo", "--out", output_directory, "--json"))


def test_demo_finds_year_and_beats_each_branch(demo_run):
    _, result = demo_run
    errors = result["test_mse"]
    assert (result["rows"], result["skipped_rows"], result["test_rows"]) == (2225, 59, 445)
    assert result["periods"][0] == pytest.approx(365.25, abs=0.1)
    assert errors["phn"] < min(4, 0.7 * errors["quantum"], 0.7 * errors["classical"])


def test_fit_holds_out_last_20_percent_of_rows(demo_run):
    co2 = pd.read_csv(qphn.data.path("co2")).dropna()["co2"].to_numpy()
    assert demo_run[1]["naive_mse"] == pytest.approx(np.mean((co2[1780:] - co2[1779]) ** 2))


def test_fit_writes_self_contained_report(demo_run):
    page = (demo_run[0] / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "365.24 days" in page


def test_predict_ahead_continues_weekly_spacing(demo_run):
    table = pd.read_csv(
        io.StringIO(run_command("predict", demo_run[0], "--ahead", "2y")), parse_dates=["date"]
    )
    assert list(table["date"]) == list(pd.date_range("2002-01-05", periods=104, freq="7D"))
    assert table["co2"][52:].mean() - table["co2"][:52].mean() == pytest.approx(1.6, abs=0.3)  # ppm a year
    np.testing.assert_allclose(table["co2_circuit"] + table["co2_mlp"], table["co2"])
    assert table["co2"].between(table["co2_lower"], table["co2_upper"], inclusive="neither").all()


def test_predict_keeps_incomplete_rows_empty(demo_run, tmp_path):
    (tmp_path / "new.csv").write_text("Date;site\n31.12.1990;a\n;b\n01.06.1960;c\n")
    run_command("predict", demo_run[0] / "model.qphn", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["co2"], [354.6, np.nan, 319.8], atol=0.5)


def test_demo_and_predict_refuse_existing_output(demo_run):
    with pytest.raises(FileExistsError, match="--overwrite"):
        run_command("demo", "--out", demo_run[0])
    with pytest.raises(FileExistsError, match="--overwrite"):
        run_command("predict", demo_run[0], "--ahead", "1y", "--out", demo_run[0] / "periods.csv")


def test_fit_escapes_column_names_without_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "qphn-t").mkdir()
    x = np.random.default_rng(0).uniform(0, 30, (150, 2))
    target = r"<script>$\x$ 温度"
    pd.DataFrame({"=a": x[:, 0], "b": x[:, 1], "note": "fine", target: np.sin(x[:, 0]) + x[:, 1]}).to_csv(
        "t.csv"
    )
    assert "a random fifth" in run_command("fit", "t.csv", "--target", target)
    assert "<script>" not in (tmp_path / "qphn-t-2/report.html").read_text(encoding="utf-8")
    assert pd.read_csv("qphn-t-2/periods.csv")["feature"].item() == "'=a"
    assert run_command("predict", "qphn-t-2", "t.csv").startswith("'=a,b,")
    with pytest.raises(ValueError, match="cannot look ahead"):
        run_command("predict", "qphn-t-2", "--ahead", "3")


def test_fit_reports_when_baseline_has_lower_mse(tmp_path):
    pd.DataFrame({"year": range(1950, 2000), "y": np.minimum(np.arange(50), 39)}).to_csv(tmp_path / "t.csv")
    printed = run_command("fit", tmp_path / "t.csv", "--target", "y", "--out", tmp_path)
    assert "The PHN is not the best here: the last value" in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n2,3\n", "10 complete rows"),
        ("note,y\na,2\nb,3\n", "no usable column beside 'y'"),
        ("x,y\n1,2024-01-01\n", "not a number"),
        ("x,z,y\n1,,2\n2,,3\n3,1,4\n", "'z' is empty in 2 of 3 rows"),
    ],
)
def test_fit_rejects_unusable_table(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        run_command("fit", tmp_path / "t.csv", "--target", "y", "--out", tmp_path)


def test_demo_evaluates_trained_circuit_on_each_backend(demo_run):
    result = demo_run[1]["reuploading"]
    mse = result["test_mse"]
    assert result["period"] == demo_run[1]["tested_periods"][0]
    assert mse["aer_statevector"] == pytest.approx(mse["simulator"], rel=1e-4)
    assert mse["simulator"] < 3.8  # the annual cycle alone has a variance of 2.76² / 2 ppm²
    for name in ("aer_noisy", "runtime_fake_device"):
        assert 0.05 < mse[name] - mse["simulator"] < 1.5
    assert result["hardware"]["executions"] == 445 * result["shots"]


def make_hourly_table(day_count=30):
    hours = np.arange(24 * day_count)
    noise = np.random.default_rng(0).normal(size=len(hours))
    times = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    return pd.DataFrame({"time": times, "y": 50 + 5 * np.sin(2 * np.pi * hours / 8) + noise})


def fit_table(table, directory, *options):
    table.to_csv(directory / "t.csv", index=False)
    return run_command("fit", directory / "t.csv", "--target", "y", "--out", directory / "out", *options)


def test_fit_and_predict_apply_parser_options(tmp_path):
    table = make_hourly_table().rename(columns={"time": "durée"}).assign(cost=1.5)
    table.to_csv(tmp_path / "t.csv", index=False, encoding="cp1252", date_format="%y-%m-%d %Hh")
    options = [tmp_path / "t.csv", "--encoding", "cp1252", "--date-format", "%y-%m-%d %Hh"]
    printed = run_command(
        "fit", *options, "--target", "y", "--exclude", "cost", "--max-periods", 1, "--out", tmp_path
    )
    assert re.search(r"durée +(8|8\.000\d|7\.999\d) hours", printed)
    assert len(pd.read_csv(tmp_path / "periods.csv")) == 1
    assert "Not used: &#39;cost&#39; (excluded)." in (tmp_path / "report.html").read_text(encoding="utf-8")
    predictions = pd.read_csv(io.StringIO(run_command("predict", tmp_path, *options)), parse_dates=["durée"])
    assert list(predictions["durée"]) == list(table["durée"])
    assert (predictions["y"] - table["y"]).std() == pytest.approx(1, abs=0.1)


def test_fit_reports_period_that_only_the_refit_finds(tmp_path):
    table = make_hourly_table()
    table.loc[576:, "y"] += 12 * np.sin(2 * np.pi * np.arange(144) / 5)
    notice = json.loads(fit_table(table, tmp_path, "--json"))["notes"][-1]
    assert re.search(r"other periods than the tested fit: it adds (5|5\.0\d*|4\.9\d*) hours", notice)


def test_fit_and_predict_use_series_key_and_boolean(tmp_path):
    table = pd.concat([make_hourly_table(10).assign(store=store) for store in (1, 2, 3)], ignore_index=True)
    table["sale"] = np.random.default_rng(1).random(len(table)) < 0.3
    table["y"] += table["store"].map({1: 0, 2: 40, 3: 10}) + 8 * table["sale"]
    result = json.loads(fit_table(table, tmp_path, "--json"))
    assert (result["features"], result["series_keys"]) == (["time", "store", "sale"], ["store"])
    assert result["test_mse"]["phn"] < 2  # the variance of the noise is 1, of sale 13, and of store 289
    (tmp_path / "new.csv").write_text("time,store,sale\n2024-01-11,2,yes\n2024-01-11,3,no\n")
    predictions = pd.read_csv(io.StringIO(run_command("predict", tmp_path / "out", tmp_path / "new.csv")))
    np.testing.assert_allclose(predictions["y"], [98, 60], atol=0.7)


def test_predict_ahead_returns_each_series(tmp_path):
    table = pd.concat([make_hourly_table(5).assign(store=store) for store in "ab"], ignore_index=True)
    table["y"] += 40 * (table["store"] == "b")
    fit_table(table, tmp_path)
    predictions = pd.read_csv(io.StringIO(run_command("predict", tmp_path / "out", "--ahead", "8h")))
    assert len(predictions) == 16
    np.testing.assert_allclose(predictions.groupby("store")["y"].mean(), [50, 90], atol=1)


def test_fit_names_features_that_sum_to_target(tmp_path):
    table = make_hourly_table(10)
    table["online"] = np.random.default_rng(1).uniform(0, 30, len(table))
    table["shop"] = table["y"] - table["online"]
    result = json.loads(fit_table(table, tmp_path, "--json"))
    assert result["features"] == ["time"]
    assert result["notes"][0].startswith("Not used: 'online', 'shop' (the target 'y' can be computed")
    printed = fit_table(table, tmp_path, "--features", "time,online,shop", "--overwrite")
    assert "can be computed from 'online', 'shop'" in printed
    assert "lowest test error" not in printed
    with pytest.raises(ValueError, match="computed exactly from 'online', 'shop'"):
        fit_table(table.drop(columns="time"), tmp_path, "--overwrite")


def test_fit_reports_when_seasonal_naive_has_lower_mse(tmp_path):
    day = np.random.default_rng(0).normal(size=24)
    table = make_hourly_table(10).assign(y=np.tile(day, 10))
    result = json.loads(fit_table(table, tmp_path, "--max-periods", 1, "--json"))
    assert (result["best"], result["seasonal_naive_mse"]) == ("seasonal_naive", 0)


def test_predict_requires_time_zone_that_fit_had(tmp_path):
    table = make_hourly_table(5)
    fit_table(table.assign(time=table["time"].dt.tz_localize("+02:00")), tmp_path)
    (tmp_path / "zoned.csv").write_text("time\n2024-01-06T00:00Z\n")
    predictions = pd.read_csv(io.StringIO(run_command("predict", tmp_path / "out", tmp_path / "zoned.csv")))
    assert predictions["y"].item() == pytest.approx(55, abs=0.7)  # the peak, at 02:00 local time
    (tmp_path / "naive.csv").write_text("time\n2024-01-06 02:00\n")
    with pytest.raises(ValueError, match="zone"):
        run_command("predict", tmp_path / "out", tmp_path / "naive.csv")
