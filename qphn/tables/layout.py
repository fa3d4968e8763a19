"""Locate the header and the data among a file's rows, apart from its preamble, footer and totals."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from qphn.tables.cells import CURRENCIES, MISSING_MARKERS
from qphn.tables.dates import MONTH_NAME, WEEKDAY_NAME

MAX_PREAMBLE_ROW_COUNT = 100
MAX_FOOTER_ROW_COUNT = 20
MIN_UNLABELLED_TOTAL_TERM_COUNT = 10
VALUE_PREFIX = re.compile(
    rf"[-+−(.,{CURRENCIES} ]*\d|(?:(?:{MONTH_NAME}|{WEEKDAY_NAME})\W+)+\d|Q[1-4]\W+\d", re.IGNORECASE
)
TOTAL_WORD = r"(?:sub)?total(?:s|e|es)?|totaal|sum|summe|gesamt(?:summe)?|insgesamt"
SUMMARY_LABEL = re.compile(
    rf"(?:(?:grand|overall) )?(?:{TOTAL_WORD}|average|avg|mean|median|min|max|count|all)\W*", re.IGNORECASE
)
TOTAL_LABEL = re.compile(rf"\b(?:{TOTAL_WORD})\b", re.IGNORECASE)

type Row = tuple[str, ...]


def normalize_name(name: str) -> str:
    """Return a column name without its letter case, spaces, underscores, hyphens and apostrophes."""
    return re.sub(r"[\s_'-]", "", unicodedata.normalize("NFKC", name).casefold())


def extract_cells(
    rows: dict[int, Row], names: Collection[str], notify: Callable[[str], None]
) -> pd.DataFrame:
    """Return the data rows as text, with the header as column labels and the row numbers as index.

    Args:
        rows: The non-empty rows by row number.
        names: Column names that the header is expected to contain.
        notify: Receives a sentence for each footer or summary row that is skipped.
    """
    if not rows:
        raise ValueError("the file is empty; it needs a header and rows of data")
    header_number = _find_header(rows, names)
    header = rows[header_number]
    body = {row_number: row for row_number, row in rows.items() if row_number > header_number}
    if not body:
        raise ValueError(f"there are no rows of data below the header in row {header_number}")
    for row_number in _find_footer(body):
        text = " ".join(filter(None, body.pop(row_number)))
        notify(f"Row {row_number} is skipped as a summary or a footnote: {text[:60]!r}.")
    width = len(header)
    named_width = max(index for index, name in enumerate(header) if name) + 1
    for row_number, row in body.items():
        if len(row) != width:
            if len(row) > width and any(row[named_width:]):
                raise ValueError(
                    f"row {row_number} has {len(row)} cells but the header has {width}; "
                    "put quotes around cells that contain the delimiter"
                )
            body[row_number] = (row + ("",) * width)[:width]
    index = pd.Index(list(body), name="row")
    return pd.DataFrame(list(body.values()), index=index, columns=list(header), dtype=object)


def check_no_total_rows(cells: pd.DataFrame, numbers: pd.DataFrame) -> None:
    """Raise ``ValueError`` if a row of ``numbers`` is the sum of other rows.

    A row whose first cell contains a word such as "total" is compared with the rows since the previous such
    row. The first and the last row are compared with all other rows, whatever their label.
    """
    labels = cells.iloc[:, 0]
    total_labels = [label for label in labels.unique() if TOTAL_LABEL.search(label)]
    labelled = np.flatnonzero(labels.isin(total_labels))
    for name, column in numbers.items():
        values = column.fillna(0).to_numpy()
        totals = [
            stop
            for start, stop in itertools.pairwise([-1, *labelled])
            if _is_sum(values[stop], values[start + 1 : stop], 2)
        ]
        for index in (0, len(values) - 1):
            terms = np.delete(values, index)
            if abs(values[index]) > 2 * abs(terms).max(initial=0) and _is_sum(
                values[index], terms, 2 if index in labelled else MIN_UNLABELLED_TOTAL_TERM_COUNT
            ):
                totals.append(index)
        if totals:
            raise ValueError(
                f"row {cells.index[totals[0]]} is a total: its value {values[totals[0]]:g} in column "
                f"{name!r} is the sum of other rows; delete the row"
            )


def _is_sum(total: float, terms: np.ndarray, min_term_count: int) -> bool:
    return bool(np.count_nonzero(terms) >= min_term_count and abs(total - terms.sum()) < 1e-3 * abs(total))


def _is_label(cell: str) -> bool:
    has_letter = any(map(str.isalpha, cell))
    return has_letter and not VALUE_PREFIX.match(cell) and cell.lower() not in MISSING_MARKERS


def _find_header(rows: dict[int, Row], names: Collection[str]) -> int:
    """Return the number of the row with most of ``names``, then with most labels above columns of values."""
    sample = list(itertools.islice(rows.items(), 3 * MAX_PREAMBLE_ROW_COUNT))
    value_counts = Counter(
        index
        for _, row in sample[len(sample) // 2 :]
        for index, cell in enumerate(row)
        if VALUE_PREFIX.match(cell)
    )
    value_columns = {index for index, count in value_counts.items() if 2 * count > max(value_counts.values())}
    normalized_names = set(map(normalize_name, names))

    def count_labels(row: Row) -> int:
        return len({cell for index, cell in enumerate(row) if index in value_columns and _is_label(cell)})

    scores = {
        row_number: (
            len(normalized_names.intersection(map(normalize_name, row))),
            count_labels(row),
            count_labels(row) > 0 and count_labels(next_row) == 0,
        )
        for (row_number, row), (_, next_row) in itertools.pairwise(
            [*sample[:MAX_PREAMBLE_ROW_COUNT], (0, ())]
        )
    }
    header_number = max(scores, key=scores.__getitem__)
    header = [cell for cell in rows[header_number] if cell]
    is_positional = header == list(map(str, range(len(header))))  # as pandas writes unnamed columns
    has_number = any(VALUE_PREFIX.match(cell) and not any(map(str.isalpha, cell)) for cell in header)
    if has_number and not is_positional and not any(scores[header_number]):
        raise ValueError(f"found no header: row {header_number} is {header}; add a row of column names")
    return header_number


def _find_footer(body: dict[int, Row]) -> list[int]:
    """Return the numbers of the trailing rows that are summaries, such as "Total", or footnotes."""
    first_row = next(iter(body.values()))

    def is_footer(row: Row) -> bool:
        label, *others = filter(None, row)
        if SUMMARY_LABEL.fullmatch(label):
            # A label that also occurs in earlier rows is a category.
            column_index = row.index(label)
            return sum(other[column_index : column_index + 1] == (label,) for other in body.values()) == 1
        if len(first_row) == 1 or any(map(VALUE_PREFIX.match, others)):
            return False
        is_sentence = _is_label(label) and " " in label
        # Below a column of text, only a colon tells "Source: NOAA" from data such as "New York".
        return label.startswith(("#", "*", "©")) or (
            is_sentence and (": " in label or not _is_label(first_row[0]))
        )

    trailing = itertools.islice(reversed(body), min(MAX_FOOTER_ROW_COUNT, len(body) - 1))
    return sorted(itertools.takewhile(lambda row_number: is_footer(body[row_number]), trailing))
