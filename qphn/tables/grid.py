"""Split a CSV, TSV or xlsx file into rows of text cells."""

import csv
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

DELIMITERS = "\t;|,"  # A tie goes to the first, and a comma may also be a decimal mark.
SAMPLE_LINE_COUNT = 300
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")


@dataclass(frozen=True)
class Grid:
    """The non-empty rows of a file.

    Attributes:
        rows: The stripped cells of each row, by the row number that a spreadsheet shows.
        delimiter: The delimiter of a text file; ``None`` for a workbook.
    """

    rows: dict[int, tuple[str, ...]]
    delimiter: str | None


def is_workbook(path: Path) -> bool:
    """Return whether the suffix of ``path`` is that of a supported workbook."""
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_grid(path: Path, *, encoding: str, decimal: str | None) -> Grid:
    """Read a text file in ``encoding``, or a workbook, whose numbers are formatted with ``decimal``."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{path.suffix} files are not supported; save it as xlsx or CSV")
    if is_workbook(path):
        return Grid(_index_rows(_read_first_sheet(path, decimal or ".")), None)
    try:
        with path.open(encoding=encoding) as file:
            sample = [file.readline().removeprefix("\ufeff"), *itertools.islice(file, SAMPLE_LINE_COUNT)]
            if any("\0" in line for line in sample):
                raise UnicodeError("it contains NUL characters")
            row_counts = {candidate: _count_regular_rows(sample, candidate) for candidate in DELIMITERS}
            delimiter = max(row_counts, key=row_counts.__getitem__) if any(row_counts.values()) else ","
            return Grid(_index_rows(_split_records(itertools.chain(sample, file), delimiter)), delimiter)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"cannot decode the file as {encoding} ({error}); pass its encoding, as in --encoding cp1252 or "
            "--encoding utf-16, or save it as CSV UTF-8"
        ) from error


def _index_rows(records: Iterable[list[str]]) -> dict[int, tuple[str, ...]]:
    rows = (tuple(map(str.strip, record)) for record in records)
    return {row_number: row for row_number, row in enumerate(rows, 1) if any(row)}


def _read_first_sheet(path: Path, decimal: str) -> list[list[str]]:
    def format_cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        # A fourth decimal keeps a stored 1.568 from being parsed as a group of thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", str(value)).replace(".", decimal)

    try:
        sheet = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError("this is not an xlsx workbook; save it again as xlsx or CSV") from error
    return [list(map(format_cell, row)) for row in sheet.itertuples(index=False)]


def _count_regular_rows(lines: list[str], delimiter: str) -> int:
    """Count the lines that split into the most common number of cells, if that is more than one."""
    lines = [line[: csv.field_size_limit()] for line in lines]
    widths = (len(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))) for line in lines)
    return max(Counter(width for width in widths if width > 1).values(), default=0)


def _split_records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the records of a CSV file, and refuse one in which an unclosed quote absorbs other rows."""
    record_lines: list[str] = []

    def record_line(line: str) -> str:
        record_lines.append(line)
        return line

    row_number = 1
    try:
        for record in csv.reader(map(record_line, lines), delimiter=delimiter, skipinitialspace=True):
            if len(record_lines) > 1:
                _check_multiline_record(record_lines, delimiter, len(record))
            yield record
            record_lines.clear()
            row_number += 1
    except csv.Error as error:
        raise ValueError(
            f"row {row_number} has an unclosed quote or an oversized cell ({error}): "
            f"{record_lines[0].strip()[:80]!r}; close or remove the quote"
        ) from error


def _check_multiline_record(lines: list[str], delimiter: str, cell_count: int) -> None:
    """Raise ``csv.Error`` if a record's quotes are malformed, or if each of its lines is a row of data."""
    next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    row_pattern = re.compile(rf"(?=.*\d)(?:[^{delimiter}]*[{delimiter}]){{{max(cell_count - 1, 1)}}}")
    if all(row_pattern.match(line) for line in lines if line.strip()):
        raise csv.Error(f"the quoted cell spans {len(lines)} rows of data")
