"""Infer the type of a column of text cells, and convert it. An ambiguous or invalid cell is an error."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from qphn.tables.cells import CURRENCIES, normalize_cells, parse_booleans, parse_categories, parse_numbers
from qphn.tables.dates import (
    COMPACT_FORMATS,
    SHORT_YEAR_FIRST_FORMAT,
    parse_date_candidates,
    parse_with_format,
    resolve_century,
)

type ColumnType = Literal["number", "date", "boolean", "category"]

SAMPLE_ROW_COUNT = 200
UNIT = rf" ?[{CURRENCIES}%] ?| ?°[CF]?$| [A-Za-z/]{{1,4}}$"
DATE_PATTERN = r"^\d\d?\W+(?:[^\W\d]{3,}|\d\d?)\W+(?:19|20)\d\d\b|^(?:19|20)\d\d\W\d\d?\W\d\d?\b"
# "Order date" and "date_utc" name dates, but "sales to date" does not.
DATE_NAME = re.compile(r"(?<!\bto )(?<!\bby )(?<!\bper )\b(?:date|datetime|datum|fecha|ds)\b")
PERIOD_NAME = re.compile(r"\b(?:year|month|period|time|timestamp|day|yyyymm)$")
MIN_COMPACT_DATE_COUNT = 10
SERIAL_DATE_RANGE = (1e4, 8e4)  # 1927 to 2119
DATE_FORMAT_HINT = "leave the column out, or pass its format, as in --date-format '%d.%m.%Y %H:%M'"


@dataclass(eq=False)
class Column:
    """One column of a file.

    Attributes:
        name: The header cell, or ``column 3`` for an unnamed third column.
        cells: The text of each data row, indexed by row number.
        has_name: Whether the header cell is non-empty.
    """

    name: str
    cells: pd.Series
    has_name: bool = True

    @cached_property
    def text(self) -> pd.Series:
        """The normalized cells that are not missing."""
        return normalize_cells(self.cells)

    @cached_property
    def sample(self) -> pd.Series:
        """Evenly spaced cells of ``text``, from which the type is inferred."""
        return self.text.iloc[:: len(self.text) // SAMPLE_ROW_COUNT + 1]

    @property
    def words(self) -> str:
        """The name as lowercase words: ``order date`` for ``OrderDate``."""
        return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", self.name).casefold().strip()

    def make_cell_error(
        self, row_number: int, expected: str, remedy: str = "correct or empty it"
    ) -> ValueError:
        """Return the error for a cell that is not what was ``expected``."""
        cell = self.cells[row_number][:80]
        return ValueError(
            f"row {row_number} of column {self.name!r} holds {cell!r}, not {expected}; {remedy}"
        )


@dataclass(eq=False)
class ColumnParser:
    """Converts the columns of one file, with the options of ``read_table``.

    Attributes:
        columns: All columns, any of which may show the file's decimal mark.
        delimiter: The file's delimiter; ``None`` for a workbook.
        used_date_format: Whether any column has been parsed with ``date_format``.
    """

    columns: Sequence[Column]
    delimiter: str | None
    dayfirst: bool | None
    decimal: str | None
    date_format: str | None
    notify: Callable[[str], None]
    used_date_format: bool = False

    def infer_type(self, column: Column) -> ColumnType:
        """Return the type of most cells of ``column``. Any other text is a ``"category"``."""
        sample = column.sample
        if sample.empty:
            return "number"
        if _is_mostly_numeric(sample):
            return "date" if self._has_numeric_dates(column) else "number"
        if self._fits_date_format(column) or any(
            _is_mostly_parsed(dates) for dates in parse_date_candidates(sample, None).values()
        ):
            return "date"
        if _is_mostly_numeric(sample.str.replace(UNIT, "", regex=True)):
            return "number"
        if sample.str.contains(r"\d" if DATE_NAME.search(column.words) else DATE_PATTERN).mean() > 0.5:
            return "date"
        is_boolean = not parse_booleans(sample).hasnans and not parse_booleans(column.text).hasnans
        return "boolean" if is_boolean else "category"

    def convert(self, column: Column, column_type: ColumnType) -> pd.Series:
        """Return ``column`` as float64, datetime64, boolean or category, with a value or NA for each row."""
        match column_type:
            case "category":
                return parse_categories(column.cells)
            case "boolean":
                text = column.text.replace({"1": "true", "0": "false"})
                values = _check_parsed(column, parse_booleans(text), "true or false").astype("boolean")
            case "date":
                values = self._convert_dates(column)
            case "number":
                values = self._convert_numbers(column)
        return values.reindex(column.cells.index)

    def _convert_numbers(self, column: Column) -> pd.Series:
        candidates = {mark: parse_numbers(column.text, mark) for mark in self.decimal or ".,"}
        best = max(candidates.values(), key=pd.Series.count)
        _check_parsed(column, best, "a number", "correct or empty it, or leave the column out")
        if any(values.hasnans for values in candidates.values()):
            return best
        if (row_number := _find_ambiguous_row(list(candidates.values()))) is None:
            return best
        if mark := self._file_decimal_mark:
            return candidates[mark]
        # 1.019 beside 901 suggests grouping, even in a comma-separated file. 1.019 beside 0.901 does not.
        if self.delimiter == "," and column.text.str.contains(".", regex=False).all():
            return candidates["."]
        raise _make_ambiguity_error(
            column, row_number, list(candidates.values()), "--decimal . or --decimal ,"
        )

    @cached_property
    def _file_decimal_mark(self) -> str | None:
        """The only decimal mark under which every numeric column parses, if there is one."""
        marks = set()
        for column in self.columns:
            valid_marks = [mark for mark in ".," if not parse_numbers(column.sample, mark).hasnans]
            if len(valid_marks) == 1 and not self._has_numeric_dates(column):
                marks.update(valid_marks)
        return marks.pop() if len(marks) == 1 else None

    def _fits_date_format(self, column: Column) -> bool:
        return bool(self.date_format and parse_with_format(column.sample, self.date_format).count())

    def _has_numeric_dates(self, column: Column) -> bool:
        """Return whether a column of numbers holds dates, such as 20240131, 01.2024 or a serial 45322."""
        sample, has_date_name = column.sample, bool(DATE_NAME.search(column.words))
        if has_date_name and (sample.str.fullmatch(r"\d{6}|\d{8}").all() or self._has_serial_dates(column)):
            return True
        if has_date_name or PERIOD_NAME.search(column.words):
            is_dotted_month = sample.str.fullmatch(r"(0[1-9]|1[0-2])\.\d{4}|\d{4}\.(0[1-9]|1[0-2])").all()
            return (
                self._fits_date_format(column) or is_dotted_month or _find_compact_format(sample) is not None
            )
        return sample.nunique() >= MIN_COMPACT_DATE_COUNT and _find_compact_format(sample) == "%Y%m%d"

    def _has_serial_dates(self, column: Column) -> bool:
        return bool(_parse_serial_numbers(column.sample).between(*SERIAL_DATE_RANGE).all())

    def _convert_dates(self, column: Column) -> pd.Series:
        if column.text.empty:
            return pd.Series(dtype="datetime64[us]")
        if self.date_format and self._fits_date_format(column):
            self.used_date_format = True
            candidates = {self.date_format: parse_with_format(column.text, self.date_format)}
        elif self._has_serial_dates(column):
            self.notify(f"Column {column.name!r} is read as spreadsheet dates, in days since 1899-12-30.")
            days = _check_parsed(column, _parse_serial_numbers(column.text), "a date")
            return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s").dt.as_unit("us")
        elif compact_format := _find_compact_format(column.sample):
            same_length = column.text.where(column.text.str.len() == len(column.sample.iloc[0]))
            candidates = {compact_format: parse_with_format(same_length, compact_format)}
        else:
            candidates = parse_date_candidates(column.text, self.dayfirst)
        if not candidates:
            raise column.make_cell_error(column.text.index[0], "a date in a known format", DATE_FORMAT_HINT)
        date_format, dates = next(iter(candidates.items()))
        _check_parsed(column, dates, "a date in the format of the others", f"correct it, {DATE_FORMAT_HINT}")
        complete = [values for values in candidates.values() if not values.hasnans]
        if (row_number := _find_ambiguous_row(complete)) is not None:
            options = "--dayfirst or --monthfirst, or with --date-format"
            example = ", as in --date-format %y-%m-%d" if SHORT_YEAR_FIRST_FORMAT in candidates else ""
            raise _make_ambiguity_error(column, row_number, complete, options + example)
        return self._resolve_century(column, dates) if "%y" in date_format else dates

    def _resolve_century(self, column: Column, dates: pd.Series) -> pd.Series:
        if (resolved := resolve_century(dates)) is None:
            raise ValueError(
                f"the century in column {column.name!r} is ambiguous; write its years with four digits"
            )
        first, last = resolved.min().year, resolved.max().year
        self.notify(f"The two-digit years in column {column.name!r} are read as {first} to {last}.")
        return resolved


def _is_mostly_parsed(values: pd.Series) -> bool:
    return bool(2 * values.count() > len(values))


def _is_mostly_numeric(cells: pd.Series) -> bool:
    return _is_mostly_parsed(parse_numbers(cells, ".")) or _is_mostly_parsed(parse_numbers(cells, ","))


def _parse_serial_numbers(cells: pd.Series) -> pd.Series:
    return parse_numbers(cells.str.replace(",", "."), ".")


def _find_compact_format(cells: pd.Series) -> str | None:
    """Return the format under which all ``cells`` are dates in digits alone, if there is one."""
    if cells.empty or not (date_format := COMPACT_FORMATS.get(length := len(cells.iloc[0]))):
        return None
    has_year = cells.str.fullmatch(rf"(?:18|19|20)\d{{{length - 2}}}").all()
    return date_format if has_year and not parse_with_format(cells, date_format).hasnans else None


def _check_parsed(column: Column, values: pd.Series, *error_arguments: str) -> pd.Series:
    """Return ``values``, unless a non-missing cell of ``column`` did not parse."""
    if values.hasnans:
        raise column.make_cell_error(values.isna().idxmax(), *error_arguments)
    return values


def _find_ambiguous_row(candidates: list[pd.Series]) -> int | None:
    """Return the number of the first row on which the candidate parses differ."""
    differs = pd.concat([values != candidates[0] for values in candidates], axis=1).any(axis=1)
    return int(differs.idxmax()) if differs.any() else None


def _make_ambiguity_error(
    column: Column, row_number: int, candidates: list[pd.Series], options: str
) -> ValueError:
    values = dict.fromkeys(str(values[row_number]).removesuffix(" 00:00:00") for values in candidates)
    return ValueError(
        f"{column.cells[row_number]!r} in row {row_number} of column {column.name!r} could be "
        f"{' or '.join(values)}; say which with {options}"
    )
