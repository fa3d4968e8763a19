"""``qphn fit``: test a PHN on a table, fit it to all rows, and write the model and a report."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from qphn.cli.input_options import MODEL_FILE_NAME, DateFormat, DayFirst, Decimal, Encoding, split_option
from qphn.cli.output import Json, Out, Overwrite, print_json, print_progress, print_table
lazy from qphn._utils.directories import replace_files
lazy from qphn.cli.report import FitReport
lazy from qphn.estimators.comparison import compare_with_baselines, find_leaking_features
lazy from qphn.estimators.regressor import PHNRegressor
lazy from qphn.storage.models import save
lazy from qphn.tables.datasets import Dataset, load_dataset
lazy from qphn.tables.writing import format_table

REPORT_FILE_NAME = "report.html"
PERIODS_FILE_NAME = "periods.csv"
RESULT_FILE_NAMES = (MODEL_FILE_NAME, PERIODS_FILE_NAME, REPORT_FILE_NAME)
MAX_PRINTED_PERIOD_COUNT = 10


def fit_table(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV or xlsx file.", metavar="FILE")],
    target: Annotated[str, typer.Option(help="The column to predict.", metavar="COLUMN")],
    features: Annotated[
        str | None,
        typer.Option(help="The columns to predict from; by default all usable ones.", metavar="A,B"),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Columns to leave out. May be repeated.", metavar="A,B")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(help="The time column, if it holds no dates and has an unusual name.", metavar="COLUMN"),
    ] = None,
    period: Annotated[
        list[str] | None,
        typer.Option(help="A known period, such as 1y, 11 or COLUMN=24. May be repeated.", metavar="P"),
    ] = None,
    max_periods: Annotated[
        int | None,
        typer.Option(help="The largest number of sinusoids, and so of qubits.", metavar="N", min=0),
    ] = None,
    trend: Annotated[
        str, typer.Option(help="How the trend is extrapolated.", metavar="auto|linear|level|mean")
    ] = "auto",
    dayfirst: DayFirst = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Fit a PHN to a table, with no tuning, and write the model and a report."""
    output_directory = select_output_directory(out, file, overwrite=overwrite)
    notes = NoteLog()
    dataset = load_dataset(
        file,
        target,
        features=split_option(features),
        time=time,
        exclude=split_option(",".join(exclude or [])),
        notify=notes.add_note,
        dayfirst=dayfirst,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
    )
    dataset = _exclude_leaking_features(dataset, notes, keep=bool(features))
    regressor = PHNRegressor(trend=trend).set_params(periods=_parse_periods(period or [], dataset))
    if max_periods is not None:
        regressor.set_params(max_periods=max_periods)
    report = fit_dataset(regressor, dataset, notes)
    write_results(report, output_directory)
    if json:
        print_json(report.to_dict())
    else:
        print_report(report)


class NoteLog(list[str]):
    """The notes on a table's columns and rows, for the report. Each is also printed when it is added."""

    def add_note(self, note: str) -> None:
        print_progress(note)
        self.append(note)


def select_output_directory(out: Path | None, file: Path, *, overwrite: bool) -> Path:
    """Return ``out`` if its results may be replaced, or else an unused name derived from ``file``."""
    if out is None:
        paths = (Path(f"qphn-{file.stem}" + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
        return next(path for path in paths if overwrite or not path.exists())
    if out.is_file():
        raise NotADirectoryError(f"{out} is a file; --out takes a directory")
    if not overwrite and any((out / name).exists() for name in RESULT_FILE_NAMES):
        raise FileExistsError(f"{out} already holds results; choose another --out, or add --overwrite")
    return out


def fit_dataset(regressor: PHNRegressor, dataset: Dataset, notes: NoteLog) -> FitReport:
    """Test ``regressor`` beside the baselines, and then fit it to all rows."""
    X, y = dataset.X, dataset.y
    print_progress(f"Predicting {y.name} from {', '.join(X.columns)}.")
    regressor.set_params(time=dataset.time or "auto")
    comparison = compare_with_baselines(regressor, X, y, time=dataset.time, series_keys=dataset.series_keys)
    return FitReport(dataset, notes, comparison, regressor.fit(X, y))


def write_results(report: FitReport, output_directory: Path) -> None:
    """Replace the model, the table of periods and the HTML report together."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        save(report.regressor, model_path := Path(temporary_directory, MODEL_FILE_NAME))
        contents = {
            MODEL_FILE_NAME: model_path.read_bytes(),
            PERIODS_FILE_NAME: format_table(report.regressor.period_table()).encode(),
            REPORT_FILE_NAME: report.render_html().encode(),
        }
    replace_files(output_directory, contents)
    print_progress(f"Wrote {', '.join(str(output_directory / name) for name in contents)}.")


def print_report(report: FitReport) -> None:
    """Print the test errors, the verdict and the periods."""
    print(report.row_summary)
    print_table(report.error_table, f"Tested on {report.test_description}")
    print(report.verdict)
    if (periods := report.period_table).empty:
        print("No period stands out from the noise.")
    else:
        print_table(periods.head(MAX_PRINTED_PERIOD_COUNT), "Periods in all rows")
    if len(periods) > MAX_PRINTED_PERIOD_COUNT:
        print(f"{PERIODS_FILE_NAME} has all {len(periods)}.")
    if notice := report.refit_notice:
        print(notice)


def _exclude_leaking_features(dataset: Dataset, notes: NoteLog, *, keep: bool) -> Dataset:
    """Drop the features that determine the target; with ``keep``, only record them."""
    X, target = dataset.X, dataset.y.name
    names = find_leaking_features(X, dataset.y, time=dataset.time)
    if keep or not names:
        return replace(dataset, leaking_features=tuple(names))
    listing = ", ".join(map(repr, names))
    if len(names) == X.shape[1]:
        raise ValueError(
            f"{target!r} can be computed exactly from {listing}, and there is no other feature; "
            "add one, or name these with --features to fit them anyway"
        )
    notes.add_note(
        f"Not used: {listing} (the target {target!r} can be computed from them; --features keeps them)."
    )
    return replace(dataset, X=X.drop(columns=names))


def _parse_periods(options: list[str], dataset: Dataset) -> dict[str, list[str]]:
    """Return the values of ``--period`` by feature name."""
    names = dataset.X.columns
    periods: dict[str, list[str]] = {}
    for option in options:
        name, _, durations = option.rpartition("=")
        if not (name or dataset.time or len(names) == 1):
            raise ValueError(f"say which column has the period, as in --period {names[0]}={option}")
        periods.setdefault(name or dataset.time or names[0], []).extend(durations.split(","))
    return periods
