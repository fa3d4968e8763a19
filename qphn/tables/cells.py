"""Parse numbers, booleans and categories from the text of a column. An invalid cell becomes NaN."""

import math
import re
import unicodedata

import numpy as np
import pandas as pd

MISSING_MARKERS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "--", "?"}
CURRENCIES = "$€£¥₹"
EMPTY_CATEGORY = "(empty)"
BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# Full-width forms, typographic signs and spaces, and invisible marks. NFKC would turn 10² into 102.
_TO_ASCII = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
    | dict.fromkeys("−–—‑", "-")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u200e\u200f\ufeff", "")
    | {"’": "'"}
)


def normalize_cells(cells: pd.Series) -> pd.Series:
    """Return the non-missing cells in ASCII digits and signs, without the column's one currency sign."""
    cells = cells.map(lambda cell: cell if cell.isascii() else cell.translate(_TO_ASCII).strip())
    text = "".join(cells.tolist())
    if sum(sign in text for sign in CURRENCIES) == 1:
        cells = cells.str.replace(f" ?[{CURRENCIES}] ?", "", regex=True)
    return cells[np.array([cell.lower() not in MISSING_MARKERS for cell in cells.tolist()], dtype=bool)]


def parse_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """Parse numbers with the decimal mark ``decimal``, optional digit grouping, and (5) or 5- for -5."""
    group_marks = ", '" if decimal == "." else ". '"
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group_marks}]\d{{3}})+)"
    magnitude = rf"(?:{integer}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    is_number = re.compile(rf"[+-]?{magnitude}|\({magnitude}\)|{magnitude}-").fullmatch
    to_literal = str.maketrans(decimal + "(", ".-", group_marks + ")")

    def parse_number(cell: str) -> float:
        return float((f"-{cell[:-1]}" if cell[-1] == "-" else cell).translate(to_literal))

    values = [parse_number(cell) if is_number(cell) else math.nan for cell in cells.tolist()]
    return pd.Series(values, index=cells.index, dtype=float).where(np.isfinite)


def parse_categories(cells: pd.Series) -> pd.Series:
    """Return ``cells`` as categories, in Unicode NFC with single spaces. The empty cell is a category."""
    labels = {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells.unique()}
    return cells.map(labels | {"": EMPTY_CATEGORY}).astype(str).astype("category")


def parse_booleans(cells: pd.Series) -> pd.Series:
    """Parse true and false, or yes and no, in any letter case, as 1.0 and 0.0."""
    return cells.str.lower().map(BOOLEANS).astype(float)
