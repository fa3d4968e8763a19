"""Combine the parts of a timestamp that a file keeps in separate columns."""

from collections.abc import Sequence

import pandas as pd

from qphn.tables.cells import parse_numbers
from qphn.tables.columns import Column
from qphn.tables.dates import MONTH_NAME, TIME_OF_DAY, add_times_of_day, parse_times_of_day
from qphn.tables.layout import normalize_name

TIMESTAMP_NAME = "timestamp"
TIME_OF_DAY_WORDS = {"time", "hour", "zeit", "uhrzeit", "heure", "hora", "ora", "tijd"}
# For each part: the column names, and the pattern that most cells must match.
PARTS = {
    "year": ({"year", "yr", "yyyy", "jahr"}, r"[12]\d{3}"),
    "quarter": ({"quarter", "qtr"}, r"q?[1-4]"),
    "month": ({"month", "mon", "mo", "mm", "monat"}, rf"0?[1-9]|1[0-2]|{MONTH_NAME}"),
    "week": ({"week", "isoweek"}, r"w?[0-5]?\d"),
    "day": ({"day", "dd", "dy", "dayofmonth", "date", "tag"}, r"0?[1-9]|[12]\d|3[01]"),
    "hour": ({"hour", "hr", "hh", "stunde"}, r"[01]?\d|2[0-4]"),
    "minute": ({"minute"}, r"[0-5]?\d"),
    "second": ({"second"}, r"[0-5]?\d"),
}
SECONDS_PER_PART = {"hour": 3600, "minute": 60, "second": 1}


def combine_date_columns(columns: Sequence[Column]) -> tuple[Column, list[Column]] | None:
    """Join a year with a month and an optional day, or with a quarter or an ISO week.

    Returns:
        A column of date text named ``TIMESTAMP_NAME`` and its source columns; ``None`` without such parts.
    """
    parts = _find_parts(columns)
    has_several_months = parts.keys() >= {"month", "day"} and parts["month"].text.nunique() > 1
    if has_several_months and set(parse_numbers(parts["day"].text, ".")) == set(range(1, 8)):
        del parts["day"]  # It is the day of the week.
    for names, prefix in [(["month", "day"], ""), (["month"], ""), (["week"], "w"), (["quarter"], "q")]:
        if parts.keys() >= {"year", *names}:
            sources = [parts[name] for name in ("year", *names)]
            year, *others = (
                _get_integer_text(source).str.lower().str.removeprefix(prefix) for source in sources
            )
            text = year
            for other in others:
                text = text + f"-{prefix}" + other
            return Column(TIMESTAMP_NAME, text.reindex(sources[0].cells.index).fillna("")), sources
    return None


def add_time_columns(dates: pd.Series, columns: Sequence[Column]) -> tuple[pd.Series, list[Column]]:
    """Add the time of day from ``columns`` to ``dates``, if those have none.

    Returns:
        The timestamps, and the columns that were added: one such as ``09:30``, or an hour and its fractions.
    """
    if dates.dt.tz is not None or (dates.dropna() != dates.dropna().dt.normalize()).any():
        return dates, []
    clocks = [column for column in columns if column.sample.str.fullmatch(TIME_OF_DAY).mean() > 0.5]
    named = [column for column in clocks if TIME_OF_DAY_WORDS.intersection(column.words.split())]
    # A time with another name, such as "sunrise", is part of the timestamp only if the dates repeat.
    if clock := next(iter(named or (clocks if dates.dropna().duplicated().any() else [])), None):
        offsets, has_zone = parse_times_of_day(clock.text)
        if offsets.hasnans:
            raise clock.make_cell_error(offsets.isna().idxmax(), "a time of day")
        return add_times_of_day(dates, offsets, has_zone), [clock]
    parts, sources = _find_parts(columns), []
    for name, seconds in SECONDS_PER_PART.items():
        if name not in parts:
            break
        values = parse_numbers(parts[name].text, ".")
        if values.hasnans:
            raise parts[name].make_cell_error(values.isna().idxmax(), "a number")
        dates = dates + pd.to_timedelta(values * seconds, unit="s").dt.as_unit("us")
        sources.append(parts[name])
    return dates, sources


def _get_integer_text(column: Column) -> pd.Series:
    return column.text.str.removesuffix(".0")


def _find_parts(columns: Sequence[Column]) -> dict[str, Column]:
    return {
        part: column
        for part, (names, pattern) in PARTS.items()
        for column in columns
        if normalize_name(column.name) in names
        and column.sample.str.fullmatch(rf"(?:{pattern})(?:\.0)?", case=False).mean() > 0.9
    }
