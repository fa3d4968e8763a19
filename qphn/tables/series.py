"""Find how the other columns of a table relate to its time: copies of it, and the keys of several series."""

import pandas as pd

MIN_DATE_CORRELATION = 0.995
MIN_NUMBER_CORRELATION = 1 - 1e-9
MAX_REPEATED_FRACTION = 0.02
CALENDAR_FIELDS = ("year", "quarter", "month", "day", "day_of_year", "day_of_week", "hour", "minute")


def find_time_copies(table: pd.DataFrame, time: str) -> list[str]:
    """Return the columns that repeat the column ``time``.

    Those are dates that follow it, such as its local date; numbers that are linear in it, such as Unix time
    or a row counter; and its calendar fields, such as the year.
    """
    times, positions = table[time], _convert_to_numbers(table[time])
    fields = [getattr(times.dt, field) for field in CALENDAR_FIELDS] if times.dtype.kind == "M" else []

    def is_copy(column: pd.Series) -> bool:
        if (
            column.dtype.kind not in "fM"
            or min(column[times.notna()].nunique(), times[column.notna()].nunique()) < 2
        ):
            return False
        correlation = abs(_convert_to_numbers(column).corr(positions))
        if column.dtype.kind == "M":
            return correlation > MIN_DATE_CORRELATION
        return correlation > MIN_NUMBER_CORRELATION or any(
            (column - field).abs().max() == 0 for field in fields
        )

    return [name for name, column in table.items() if name != time and is_copy(column)]


def has_repeated_times(times: pd.Series) -> bool:
    """Return whether more times repeat than a change of the clocks or a few duplicate rows explain."""
    return bool(times.duplicated().mean() > MAX_REPEATED_FRACTION)


def find_series_keys(times: pd.Series, columns: pd.DataFrame) -> list[str]:
    """Return the columns that, with ``times``, identify each row; an empty list if there are none.

    The keys have about as many combinations as a time has rows, unlike measurements or row identifiers.
    Keys are added greedily, by the number of rows that they tell apart.
    """
    max_value_count = min(2 * times.value_counts().max(), len(times) // 2)
    codes = {name: pd.factorize(column)[0] for name, column in columns.items()}
    codes = {name: values for name, values in codes.items() if values.max() < max_value_count}
    groups, keys = pd.factorize(times)[0], []
    while has_repeated_times(pd.Series(groups)):
        refinements = {
            name: pd.factorize(groups * max_value_count + values)[0] for name, values in codes.items()
        }
        key = max(refinements, key=lambda name: refinements[name].max(), default=None)
        if key is None or refinements[key].max() == groups.max():
            return []
        groups = refinements[key]
        keys.append(key)
    return keys if keys and len(columns[keys].drop_duplicates()) <= max_value_count else []


def _convert_to_numbers(column: pd.Series) -> pd.Series:
    return (column - column.min()).dt.total_seconds() if column.dtype.kind == "M" else column
