"""Read typed columns from a CSV, TSV or xlsx file."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict, cast

import pandas as pd

from qphn._utils.files import PathLike
from qphn._utils.validation import check_choice
from qphn.tables.columns import Column, ColumnParser, ColumnType
from qphn.tables.grid import is_workbook, read_grid
from qphn.tables.layout import check_no_total_rows, extract_cells, normalize_name
from qphn.tables.timestamps import TIMESTAMP_NAME, add_time_columns, combine_date_columns

MAX_CATEGORY_COUNT = 50
MIN_ROWS_PER_CATEGORY = 5


class ParserOptions(TypedDict, total=False):
    """The arguments of ``read_table`` that a user sets to describe a file."""

    dayfirst: bool | None
    decimal: str | None
    date_format: str | None
    encoding: str | None


def read_table(
    path: PathLike,
    columns: Sequence[str] = (),
    *,
    optional: Sequence[str] = (),
    others: bool = False,
    exclude: Sequence[str] = (),
    column_types: Mapping[str, str] | None = None,
    infer_features: bool = False,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = "utf-8",
    notify: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Read columns of a table, and refuse any cell that is invalid or ambiguous.

    A column with the time of day is added to the first column of dates.

    Args:
        path: A CSV or TSV file, or an xlsx workbook, of which the first sheet is read.
        columns: The columns to read. They match in any letter case, and keep the names given here.
        optional: Further columns to read if the file has them and they are not text.
        others: Also read every other column of numbers or dates. An empty ``columns`` implies it.
        exclude: Columns that ``others`` leaves out.
        column_types: ``"number"``, ``"date"``, ``"boolean"`` or ``"category"`` for any of ``columns``.
            Other types are inferred.
        infer_features: Also infer boolean and categorical columns, and replace columns such as year, month
            and day by one named ``timestamp``. Naming ``timestamp`` in ``columns`` also combines them.
        dayfirst: Whether 01/02/2024 is in February. Required only if the column fits both orders.
        decimal: The decimal mark, ``"."`` or ``","``. Required only if the file fits both.
        date_format: A ``strptime`` format. Required only if no known format fits, or several do.
        encoding: The encoding of a text file.
        notify: Receives a sentence for each unused column, skipped row and combined column.

    Returns:
        The columns, indexed by their row numbers in the file. Missing cells are NA. Dates are in UTC if the
        file gives their time zone, and naive otherwise.
    """
    check_choice("decimal", decimal, (None, ".", ","))
    if date_format is not None and "%" not in date_format:
        raise ValueError(f"date_format must be a strptime format such as '%d.%m.%Y', got {date_format!r}")
    path, notify = Path(path), notify or (lambda message: None)
    try:
        grid = read_grid(path, encoding=encoding or "utf-8", decimal=decimal)
        cells = extract_cells(grid.rows, [*columns, *optional], notify)
        grid.rows.clear()
        file_columns = [
            Column(name or f"column {index + 1}", column_cells, has_name=bool(name))
            for index, (name, column_cells) in enumerate(cells.items())
        ]
        parser = ColumnParser(file_columns, grid.delimiter, dayfirst, decimal, date_format, notify)
        selection = _Selection(
            parser, cast("dict[str, ColumnType]", dict(column_types or {})), infer_features
        )
        selection.exclude_columns(exclude, columns)
        table = selection.read_columns(columns, optional, others=others or not columns)
        check_no_total_rows(cells, table.select_dtypes("number"))
        if date_format and not parser.used_date_format:
            raise ValueError(f"date_format={date_format!r} fits none of the columns {list(table.columns)}")
    except ValueError as error:
        raise ValueError(f"{path}{', first sheet' if is_workbook(path) else ''}: {error}") from error
    selection.report_unused_columns()
    return table


def read_text_columns(path: PathLike, header_names: Sequence[str], encoding: str | None) -> pd.DataFrame:
    """Return the unparsed cells of a file that ``read_table`` accepts, with the same index.

    Args:
        path: The file.
        header_names: The ``columns`` that ``read_table`` received, by which the header is found.
        encoding: The encoding of a text file.
    """
    grid = read_grid(Path(path), encoding=encoding or "utf-8", decimal=None)
    return extract_cells(grid.rows, header_names, lambda message: None)


class _Selection:
    """Decides which columns of a file are read, and records why the others are not."""

    def __init__(
        self, parser: ColumnParser, column_types: dict[str, ColumnType], infer_features: bool
    ) -> None:
        self.parser = parser
        self.column_types = column_types
        self.infer_features = infer_features
        self.columns = list(parser.columns)
        self.unused_reasons: dict[Column, str] = {}
        self.timestamp_sources: list[Column] = []

    def exclude_columns(self, names: Sequence[str], requested_names: Sequence[str]) -> None:
        for name in names:
            if normalize_name(name) in map(normalize_name, requested_names):
                raise ValueError(f"column {name!r} is both requested and excluded")
            matches = self._match_columns(name) or [self._get_column(name)]
            self.unused_reasons |= dict.fromkeys(matches, "excluded")

    def read_columns(self, names: Sequence[str], optional: Sequence[str], *, others: bool) -> pd.DataFrame:
        self._combine_date_columns(names)
        selected = {self._get_column(name): name for name in names}
        if len(selected) < len(names):
            raise ValueError(f"a column is named twice among {', '.join(map(repr, names))}; name it once")
        if any(source in selected for source in self.timestamp_sources):
            selected = {self.columns[-1]: TIMESTAMP_NAME} | selected
        optional_names = {column: name for name in optional for column in self._match_columns(name)}
        other_names = {column: column.name for column in self.columns if others}
        types: dict[Column, ColumnType] = {}
        for column, name in [*selected.items(), *optional_names.items(), *other_names.items()]:
            if column in types or column in self.timestamp_sources or column in self.unused_reasons:
                continue
            column_type = self.column_types.get(name) or self.parser.infer_type(column)
            if column not in selected and (reason := self._get_unused_reason(column, column_type)):
                self.unused_reasons[column] = reason
                continue
            self._get_column(name)  # refuses a duplicate name
            selected[column], types[column] = name, column_type

        values = {column: self.parser.convert(column, "date") for column in types if types[column] == "date"}
        for column in list(values)[:1]:
            values[column] = self._add_time_columns(column, values[column], selected, names)
        for column, column_type in types.items():
            if column not in values and column not in self.timestamp_sources:
                values[column] = self._convert_column(column, selected[column], column_type)
        for column in self.columns:
            if column not in values:
                self.unused_reasons.setdefault(column, "not requested")
        table = {selected[column]: values[column] for column in types if column in values}
        return pd.DataFrame(table, index=self.columns[0].cells.index)

    def report_unused_columns(self) -> None:
        names_by_reason = defaultdict(list)
        for column in self.parser.columns:
            is_padding = not column.has_name and column.text.empty
            if column in self.unused_reasons and column not in self.timestamp_sources and not is_padding:
                names_by_reason[self.unused_reasons[column]].append(repr(column.name))
        for reason, names in names_by_reason.items():
            self.parser.notify(f"Not used: {', '.join(names)} ({reason}).")

    def _match_columns(self, name: str) -> list[Column]:
        normalized_name = normalize_name(name)
        return [column for column in self.columns if column.name == name] or [
            column for column in self.columns if normalize_name(column.name) == normalized_name
        ]

    def _get_column(self, name: str) -> Column:
        matches = self._match_columns(name)
        if not matches:
            header = [column.name for column in self.parser.columns]
            raise ValueError(f"there is no column {name!r}; the columns are {', '.join(map(repr, header))}")
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are called {name!r}; give each a name of its own")
        return matches[0]

    def _get_combinable_columns(self, requested_names: Sequence[str]) -> list[Column]:
        """Return the columns that may become part of a timestamp."""
        names = [name for name in requested_names if name in self.column_types or not self.infer_features]
        reserved = {column for name in names for column in self._match_columns(name)}
        return [
            column
            for column in self.parser.columns
            if column not in reserved and self.unused_reasons.get(column) != "excluded"
        ]

    def _combine_date_columns(self, requested_names: Sequence[str]) -> None:
        is_requested = TIMESTAMP_NAME in requested_names
        if self._match_columns(TIMESTAMP_NAME) or not (is_requested or self.infer_features):
            return
        columns = self._get_combinable_columns(requested_names)
        if (combined := combine_date_columns(columns)) and (
            is_requested or all(self.parser.infer_type(column) != "date" for column in columns)
        ):
            self.columns.append(combined[0])
            self.column_types[TIMESTAMP_NAME] = "date"
            self.timestamp_sources = combined[1]

    def _add_time_columns(
        self, column: Column, dates: pd.Series, selected: dict[Column, str], requested_names: Sequence[str]
    ) -> pd.Series:
        timestamps, time_sources = add_time_columns(dates, self._get_combinable_columns(requested_names))
        self.timestamp_sources += time_sources
        sources = self.timestamp_sources if column not in self.parser.columns else [column, *time_sources]
        if len(sources) > 1:
            names = ", ".join(repr(source.name) for source in sources)
            self.parser.notify(f"Columns {names} are combined into the timestamp {selected[column]!r}.")
        return timestamps

    def _convert_column(self, column: Column, name: str, column_type: ColumnType) -> pd.Series:
        if column_type in ("boolean", "category") and name not in self.column_types:
            if not self.infer_features:
                column_type = "number"
            elif column_type == "category" and (count := column.cells.nunique()) > MAX_CATEGORY_COUNT:
                raise ValueError(
                    f"column {name!r} is text with {count:,} distinct values; a categorical "
                    f"feature may have {MAX_CATEGORY_COUNT}, and a numeric one needs numbers"
                )
        return self.parser.convert(column, column_type)

    def _get_unused_reason(self, column: Column, column_type: ColumnType) -> str | None:
        """Return why a column that was not requested by name is left out, or ``None`` to read it."""
        if column.text.empty:
            return "empty"
        if not column.has_name and column_type == "number" and column.sample.str.isdigit().all():
            return "unnamed integers, such as row numbers"
        if column_type in ("number", "date"):
            return None
        if not self.infer_features:
            return "text"
        if (count := column.cells.nunique()) == 1:
            return "the same in every row"
        max_count = min(MAX_CATEGORY_COUNT, len(column.cells) // MIN_ROWS_PER_CATEGORY)
        if column_type == "category" and count > max_count:
            return f"text with {count:,} distinct values, too many for categories"
        return None
