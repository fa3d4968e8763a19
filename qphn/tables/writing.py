"""Write tables that a spreadsheet opens without evaluating their text."""

import io
from pathlib import Path

import pandas as pd

from qphn._utils.files import PathLike, write_atomically

FORMULA_PREFIXES = tuple("=+-@\t\r")


def format_table(table: pd.DataFrame, delimiter: str = ",") -> str:
    """Return ``table`` as CSV, without its index. Text that would run as a formula gets an apostrophe."""
    return _escape_formulas(table).to_csv(index=False, sep=delimiter, lineterminator="\n")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write ``table`` atomically as xlsx, TSV or CSV, according to the suffix of ``path``."""
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsx":
        # A workbook has no time zones, so a timestamp with one is written as text.
        zoned_names = table.select_dtypes("datetimetz").columns
        workbook = io.BytesIO()
        _escape_formulas(table.astype(dict.fromkeys(zoned_names, str))).to_excel(workbook, index=False)
        write_atomically(path, workbook.getvalue())
    else:
        write_atomically(path, format_table(table, "\t" if suffix == ".tsv" else ",").encode())


def _escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    def escape_cell(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell

    columns = (cells.map(escape_cell) if cells.dtype.kind == "O" else cells for _, cells in table.items())
    return pd.concat(columns, axis=1).rename(columns=escape_cell)
