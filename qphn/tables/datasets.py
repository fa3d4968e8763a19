"""Select the features, the target and the time from a table, for ``qphn fit``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, Unpack

import numpy as np
import pandas as pd

from qphn.tables.cells import parse_categories
from qphn.tables.layout import normalize_name
from qphn.tables.reader import MAX_CATEGORY_COUNT, ParserOptions, read_table, read_text_columns
from qphn.tables.series import find_series_keys, find_time_copies, has_repeated_times

LINEAR_TIME_NAMES = {"t", "time", "timestamp", "date", "year", "step"}
TIME_NAMES = LINEAR_TIME_NAMES | {"month", "week", "day", "hour"}
MIN_SERIES_LENGTH = 8


@dataclass(frozen=True)
class Dataset:
    """The complete rows of a table.

    Attributes:
        source: The name of the file.
        X: The features.
        y: The target.
        time: The name of the time feature, if there is one.
        skipped_row_count: The number of rows with an empty target or feature.
        series_keys: The features that identify a series, if the file holds several in long format.
        leaking_features: The features from which the target can be computed, if the user kept any.
    """

    source: str
    X: pd.DataFrame
    y: pd.Series
    time: str | None
    skipped_row_count: int
    series_keys: tuple[str, ...] = ()
    leaking_features: tuple[str, ...] = ()

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the dataset of the rows where ``mask`` is true."""
        return replace(self, X=self.X[mask], y=self.y[mask])


def load_dataset(
    path: Path,
    target: str,
    *,
    features: Sequence[str] = (),
    time: str | None = None,
    exclude: Sequence[str] = (),
    notify: Callable[[str], None],
    **parser_options: Unpack[ParserOptions],
) -> Dataset:
    """Read a table, and keep the rows and columns that can be fitted.

    Args:
        path: A CSV, TSV or xlsx file.
        target: The column to predict.
        features: The columns to predict from; by default all usable ones.
        time: The time column; by default the first column of dates, or one with a name in ``TIME_NAMES``.
        exclude: Columns to leave out.
        notify: Receives a sentence for each column that is left out, combined or reinterpreted.
        parser_options: Passed to ``read_table``.
    """
    names = list(dict.fromkeys([*features, *([time] if time else [])]))
    table = read_table(
        path,
        [target, *names],
        others=not features,
        exclude=exclude,
        column_types={target: "number"},
        infer_features=True,
        notify=notify,
        **parser_options,
    )
    if table.shape[1] == 1:
        raise ValueError(f"there is no usable column beside {target!r}; add one, or name it with --features")
    # A requested time such as "year" may have become part of a timestamp.
    time = time if time in table else _find_time_column(table.drop(columns=target))
    if time is not None and table[time].dtype.kind not in "fM":
        raise ValueError(
            f"the time {time!r} holds text; it needs numbers, or dates and perhaps --date-format"
        )
    if time is not None and not features:
        for name in find_time_copies(table.drop(columns=target), time):
            notify(f"Not used: {name!r} (it repeats the time column {time!r}).")
            del table[name]
    rows = _drop_incomplete_rows(table, target)
    X = rows.drop(columns=target)
    X = X.astype(dict.fromkeys(X.select_dtypes("boolean"), bool))
    dataset = Dataset(path.name, X, rows[target], time, len(table) - len(rows))
    if time is None or not has_repeated_times(X[time]):
        return dataset
    cells = read_text_columns(path, [target, *names], parser_options.get("encoding"))
    return _add_series_keys(dataset, cells, exclude, notify)


def _add_series_keys(
    dataset: Dataset, cells: pd.DataFrame, exclude: Sequence[str], notify: Callable[[str], None]
) -> Dataset:
    """Make the keys of a long-format file, among ``cells``, categorical features, or refuse the file."""
    X, time = dataset.X.copy(), dataset.time
    feature_names = {normalize_name(name): name for name in X}
    excluded_names = set(map(normalize_name, exclude))
    # Features come first, so that of two equivalent keys the one that the user chose is taken.
    names = sorted(cells, key=lambda name: normalize_name(name) not in feature_names)
    names = [name for name in names if name and normalize_name(name) != normalize_name(str(dataset.y.name))]
    cells = cells.loc[X.index, ~cells.columns.duplicated()]
    keys = []
    for name in find_series_keys(X[time], cells[list(dict.fromkeys(names))]):
        count, key = cells[name].nunique(), feature_names.get(normalize_name(name))
        summary = f"holds {count:,} series in long format, with the key {name!r}"
        if normalize_name(name) in excluded_names:
            notify(f"The file {summary}. That column is excluded, so the series are pooled.")
        elif key is None or count > MAX_CATEGORY_COUNT:
            remedy = (
                f"A key may have {MAX_CATEGORY_COUNT} values"
                if count > MAX_CATEGORY_COUNT
                else "Add it to --features"
            )
            raise ValueError(
                f"{dataset.source} {summary}. {remedy}; or split the file, or pool the series with --exclude"
            )
        else:
            notify(f"The file {summary}, which is a categorical feature.")
            if X[key].dtype.kind == "f":
                X[key] = parse_categories(cells[name])
            keys.append(key)
    if not keys:
        notify(f"Times in {time!r} repeat, and rows with the same time are fitted as one series.")
    return replace(dataset, X=X, series_keys=tuple(keys))


def _drop_incomplete_rows(table: pd.DataFrame, target: str) -> pd.DataFrame:
    """Return the rows with no empty cell, unless one feature is empty in most rows."""
    rows = table.dropna(subset=target)
    missing_counts = rows.isna().sum()
    if 2 * missing_counts.max() > len(rows):
        raise ValueError(
            f"{missing_counts.idxmax()!r} is empty in {missing_counts.max()} of {len(rows)} rows; "
            "leave it out with --exclude"
        )
    return rows.dropna()


def _find_time_column(X: pd.DataFrame) -> str | None:
    """Return the first column of dates, or else one of numbers that is named in ``TIME_NAMES``.

    A copy with more distinct values is preferred, such as a timestamp to its date. Numbers must be mostly
    distinct, or be named in ``LINEAR_TIME_NAMES`` and repeat as the times of a file in long format do.
    """

    def is_numeric_time(name: str) -> bool:
        if name.casefold() not in TIME_NAMES or X[name].dtype.kind != "f":
            return False
        counts = X[name].value_counts()
        is_balanced = len(counts) >= MIN_SERIES_LENGTH and counts.median() == counts.max()
        return 2 * len(counts) > len(X) or (is_balanced and name.casefold() in LINEAR_TIME_NAMES)

    if date_names := [name for name in X if X[name].dtype.kind == "M" and X[name].nunique() > 1]:
        copies = find_time_copies(X[date_names], date_names[0])
        return max([date_names[0], *copies], key=lambda name: X[name].nunique())
    return next(filter(is_numeric_time, X), None)
