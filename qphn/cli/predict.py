"""``qphn predict``: a saved estimator's predictions, for a table or for a forecast horizon."""

from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np
lazy import pandas as pd
lazy from numpy.typing import ArrayLike

from qphn.cli.input_options import DateFormat, DayFirst, Decimal, Encoding, Model, load_model
from qphn.cli.output import Overwrite, print_progress
lazy from qphn.cli.rows import select_complete_rows
lazy from qphn.estimators.adapter import ModelAdapter
lazy from qphn.estimators.classifier import PHNClassifier
lazy from qphn.estimators.regressor import PHNRegressor
lazy from qphn.tables.reader import read_table
lazy from qphn.tables.writing import format_table, write_table

COLUMN_SUFFIXES = ("", "_lower", "_upper", "_circuit", "_mlp")


def write_predictions(
    model: Model,
    file: Annotated[
        Path | None, typer.Argument(help="A table with the model's features.", metavar="[FILE]")
    ] = None,
    ahead: Annotated[
        str | None, typer.Option(help="Instead of FILE: the forecast horizon, such as 2y.", metavar="LENGTH")
    ] = None,
    coverage: Annotated[float, typer.Option(help="The nominal coverage of the prediction intervals.")] = 0.9,
    dayfirst: DayFirst = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    out: Annotated[
        Path | None,
        typer.Option(help="A CSV, TSV or xlsx file to write; by default CSV is printed.", metavar="FILE"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict with a model that fit saved: with intervals, and each branch's contribution."""
    if (file is None) == (ahead is None):
        raise ValueError("give either a FILE of features or a horizon such as --ahead 2y")
    if out is not None and out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists; choose another --out, or add --overwrite")

    estimator = load_model(model)
    adapter = ModelAdapter.from_model(estimator)
    if not isinstance(estimator, PHNRegressor | PHNClassifier):
        raise ValueError(f"{model} holds a torch module; predict needs an estimator, such as qphn fit saves")
    if file is not None:
        X = read_table(
            file,
            adapter.feature_names,
            column_types=adapter.column_types,
            dayfirst=dayfirst,
            decimal=decimal,
            date_format=date_format,
            encoding=encoding,
            notify=print_progress,
        )
    elif ahead is not None and isinstance(estimator, PHNRegressor):
        X = estimator.ahead(ahead).set_axis(adapter.feature_names, axis=1)
    else:
        raise ValueError("--ahead needs a regressor, and this model is a classifier; give a FILE of features")

    rows = adapter.rename_columns(select_complete_rows(X, file))
    if isinstance(estimator, PHNRegressor):
        predictions = _tabulate_regression(estimator, rows, coverage)
    else:
        predictions = _tabulate_classes(estimator, rows)
    table = pd.concat([X, predictions], axis=1)
    if out is None:
        print(format_table(table), end="")
    else:
        write_table(table, out)
        print_progress(f"Wrote {len(table):,} rows to {out}.")


def _tabulate_classes(classifier: PHNClassifier, X: pd.DataFrame) -> pd.DataFrame:
    names = [f"p_{label}" for label in classifier.classes_]
    table = pd.DataFrame(classifier.predict_proba(X), index=X.index, columns=names)
    table.insert(0, "class", classifier.predict(X))
    return table


def _tabulate_regression(regressor: PHNRegressor, X: pd.DataFrame, coverage: float) -> pd.DataFrame:
    arrays: list[ArrayLike] = [
        regressor.predict(X),
        *regressor.predict_interval(X, coverage),
        *regressor.branches(X),
    ]
    columns = {
        f"{target}{suffix}": np.reshape(values, (len(X), -1))[:, output_index]
        for output_index, target in enumerate(regressor.target_names_)
        for suffix, values in zip(COLUMN_SUFFIXES, arrays, strict=True)
    }
    return pd.DataFrame(columns, index=X.index)
