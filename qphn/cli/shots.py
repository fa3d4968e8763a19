"""``qphn shots``: a saved model under finite shots and device noise."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from qphn.cli.input_options import DateFormat, DayFirst, Decimal, Encoding, Model, load_model, split_option
from qphn.cli.output import Json, Out, print_json, print_progress, print_table
from qphn.cli.sweep_options import Dask, Jobs, Seeds, prepare_store_directory
lazy from qphn import plots
lazy from qphn._utils.files import write_atomically
lazy from qphn.cli.rows import read_rows
lazy from qphn.plots.style import render_png
lazy from qphn.studies.suite import run_shot_studies
lazy from qphn.tables.writing import write_table

_TITLES = {
    "shot_errors": "Error, measured and predicted",
    "error_bars": "",
    "fewest_shots": "Fewest shots for a standard error",
    "noisy_training": "After training under the noise: medians",
    "recalibration": "On rows not used to recalibrate: medians",
    "training_methods": "After training with equal total shots: medians",
}
_CONDITION_COLUMNS = ["noise", "resilience", "shots", "shot_budget", "model", "method"]


def shots(
    model: Model,
    file: Annotated[Path, typer.Argument(help="A table with the model's features.", metavar="FILE")],
    shots: Annotated[str, typer.Option(help="The shot counts.", metavar="N,N")] = "10,100,1000,10000",
    noise: Annotated[
        str,
        typer.Option(
            help="Such as fake_manila, depolarizing=0.01 or readout=0.02, beside none.", metavar="A,B"
        ),
    ] = "",
    resilience: Annotated[
        str, typer.Option(help="Mitigation levels: 1 corrects readout, 2 also extrapolates.", metavar="0,1,2")
    ] = "0",
    metric: Annotated[Literal["mse", "accuracy"], typer.Option(help="The measure of error.")] = "mse",
    error: Annotated[
        str | None,
        typer.Option(
            help="Standard errors to reach; by default 10%, 3% and 1% of the predictions' deviation.",
            metavar="E,E",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            help="The target; by default a regressor's, or the exact predictions.", metavar="COLUMN"
        ),
    ] = None,
    features: Annotated[
        str | None, typer.Option(help="A torch model's inputs; by default all other columns.", metavar="A,B")
    ] = None,
    repeats: Annotated[int, typer.Option(help="How many times to predict each row.", metavar="N")] = 50,
    train: Annotated[
        int | None,
        typer.Option(help="Also fine-tune copies under each noise and shot count.", metavar="EPOCHS"),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="Another saved model for --train to compare with.", metavar="MODEL")
    ] = None,
    recalibrate: Annotated[bool, typer.Option("--recalibrate", help="Also recalibrate copies.")] = False,
    shot_budget: Annotated[
        str | None, typer.Option(help="Also compare training methods at these total shots.", metavar="N,N")
    ] = None,
    seeds: Seeds = 3,
    dayfirst: DayFirst = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    jobs: Jobs = None,
    dask: Dask = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Study a saved model under finite shots and device noise, in simulation."""
    shot_counts = _parse_numbers(shots, "--shots", _parse_integer)
    shot_budgets = _parse_numbers(shot_budget, "--shot-budget", _parse_integer)
    errors = _parse_numbers(error, "--error", float)
    if not split_option(resilience) or not set(split_option(resilience)) <= {"0", "1", "2"}:
        raise ValueError(f"--resilience takes 0, 1 or 2, separated by commas, got {resilience!r}")
    if baseline is not None and train is None:
        raise ValueError("--baseline is compared by training: pass --train EPOCHS too")
    output_directory = out or Path("qphn-shots")
    file_names = (f"{name}{suffix}" for name in _TITLES for suffix in (".csv", ".png"))
    store = prepare_store_directory(output_directory, file_names)
    loaded_model = load_model(model)
    x, y = read_rows(
        loaded_model,
        file,
        split_option(features),
        split_option(target),
        dayfirst=dayfirst,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
    )
    if y is None and (train is not None or recalibrate or shot_budgets):
        raise ValueError(
            "--train, --recalibrate and --shot-budget need a column to fit: name it with --target"
        )
    tables = run_shot_studies(
        loaded_model,
        x,
        y,
        shots=shot_counts,
        noise=split_option(noise),
        resilience=[int(level) for level in split_option(resilience)],
        metric=metric,
        errors=errors,
        repeats=repeats,
        epochs=train,
        baselines={} if baseline is None else {"baseline": load_model(baseline)},
        recalibrate=recalibrate,
        shot_budgets=shot_budgets,
        seeds=seeds,
        jobs=jobs,
        dask=dask,
        store=store,
    )
    for name, table in tables.items():
        write_table(table, output_directory / f"{name}.csv")
        write_atomically(output_directory / f"{name}.png", render_png(_draw_table(name, table, metric)))
    del tables["error_bars"]  # it has a row for each prediction, too many to print
    if json:
        records = {
            name: t.astype(object).where(t.notna(), None).to_dict("records") for name, t in tables.items()
        }
        print_json({"rows": len(x), "targets": None if y is None else list(y.columns)} | records)
    else:
        for name, table in tables.items():
            print_table(_summarize_table(table, metric), _TITLES[name])
    print_progress(f"Wrote the tables and figures to {output_directory}.")


def _parse_numbers[Number: (int, float)](
    text: str | None, option: str, parse: Callable[[str], Number]
) -> list[Number]:
    if text is None:
        return []
    with contextlib.suppress(ValueError):
        numbers = [parse(item) for item in split_option(text)]
        if numbers and all(0 < number < math.inf for number in numbers):
            return numbers
    number_type = "numbers" if parse is float else "whole numbers"
    raise ValueError(f"{option} takes {number_type} above 0, separated by commas, got {text!r}")


def _parse_integer(text: str) -> int:
    """Parse an integer, which may be written as ``1e7``."""
    return int(number) if (number := float(text)).is_integer() else int(text)


def _draw_table(name: str, table: pd.DataFrame, metric: str) -> Figure:
    figure = Figure(figsize=(8, 8 if name == "shot_errors" else 4), layout="constrained")
    if name == "shot_errors":
        top, bottom = figure.subplots(2)
        plots.shot_errors(table, top, column=metric)
        plots.bias_and_variance(table, bottom)
    elif name == "error_bars":
        plots.error_bars(table, figure.add_subplot())
    elif name == "fewest_shots":
        plots.fewest_shots(table, figure.add_subplot())
    else:
        plots.adaptation(table, figure.add_subplot(), column=metric)
    return figure


def _summarize_table(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the columns to print, with medians over any seeds."""
    if not table["resilience"].any():
        table = table.drop(columns="resilience")
    conditions = [name for name in _CONDITION_COLUMNS if name in table]
    if "seed" in table:
        medians = table.groupby(conditions, sort=False, as_index=False).median()
        return medians.filter([*conditions, "epochs", metric, "primacy", "quantum_share"])
    if "mse" not in table:
        return table
    return table[[*conditions, metric, *(["predicted_mse"] if metric == "mse" else []), "bias2", "variance"]]
