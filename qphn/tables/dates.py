"""Parse dates strictly: one format for the whole column. A cell that does not fit it becomes NaT.

The time of day is split off each cell, and the rest is reduced to its fields: ``Mon, Sept 2nd, 2024`` becomes
``sep 2 2024``. Each format of ``DATE_FORMATS`` is then one call of ``pandas.to_datetime``.
"""

import datetime
import math
import re

import numpy as np
import pandas as pd

MONTH_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY_NAME = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")
SHORT_YEAR_FIRST_FORMAT = "%y %m %d"
SHORT_YEAR_MONTH_FORMATS = ("%b %y", "%y %b")
DATE_FORMATS = (
    *("%Y %m %d", *DAY_FIRST_FORMATS, *MONTH_FIRST_FORMATS, SHORT_YEAR_FIRST_FORMAT),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"),
    *("%Y %m", "%m %Y", "%Y m %m", "%b %Y", "%Y %b", *SHORT_YEAR_MONTH_FORMATS, "%G w %V %u"),
)
# The formats that each value of ``dayfirst`` rules out.
EXCLUDED_FORMATS: dict[bool | None, tuple[str, ...]] = {
    None: (),
    True: (*MONTH_FIRST_FORMATS, SHORT_YEAR_FIRST_FORMAT),
    False: (*DAY_FIRST_FORMATS, SHORT_YEAR_FIRST_FORMAT),
}
# Dates in digits alone, by their length.
COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
QUARTER_STARTS = ("jan", "apr", "jul", "oct")
MAX_FUTURE_YEARS = 10
MIN_CENTURY_GAP_YEARS = 20
TIME_OF_DAY = re.compile(
    r"(?:(?<=\d)[T_]|\b)(?P<hour>\d\d?)"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?|(?= ?[AP]\.?M\b))(?![\d:])"
    r"(?: ?(?P<meridiem>[AP])\.?M\b\.?)?"
    r"(?P<zone> ?(?:Z|UTC|GMT)?(?: ?(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?\b(?![-/.]))?"
    r"(?: \([a-z ]+ Time\))?)",
    re.IGNORECASE,
)
COMPACT_TIME = re.compile(r"(?<=\d)T(\d\d)(\d\d)?(\d\d)?(?![\d:])")  # ISO 8601's T09 and T0930
_FIELD_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (rf"\b(?:{WEEKDAY_NAME}|st|nd|rd|th|of|at) ", ""),
        (rf"\b{MONTH_NAME}\b", lambda match: match[0][:3]),
        (r"^(\d{4})(\d\d)(\d\d) $", r"\1 \2 \3 "),
        (r"^(?:q ([1-4])|([1-4]) q) (\d{4}|\d\d) $", r"\3 q \1\2 "),
        (
            r"^(\d{4}|\d\d) q ([1-4]) $",
            lambda match: f"{match[1]} {QUARTER_STARTS[int(match[2]) - 1]} ",
        ),
        (r"^(\d{4} w \d\d?) $", r"\1 1 "),
    ]
]


def parse_with_format(cells: pd.Series, date_format: str) -> pd.Series:
    """Parse ``cells`` with a ``strptime`` format. The result is in UTC if the format has a time zone."""
    cells = cells.where(cells.str.contains(r"\d", na=False))  # pandas accepts "now" under any format
    has_zone = "%z" in date_format.lower()
    return pd.to_datetime(cells, format=date_format, errors="coerce", utc=has_zone).dt.as_unit("us")


def parse_date_candidates(cells: pd.Series, dayfirst: bool | None) -> dict[str, pd.Series]:
    """Return the dates in ``cells`` under each of the formats that fit the most cells.

    Args:
        cells: Non-missing cells.
        dayfirst: Whether the day precedes the month in numeric dates; ``None`` allows both.

    Returns:
        The parsed column by format; empty if no format fits any cell. Times with a zone are in UTC.
    """
    date_texts, time_texts = zip(*map(_split_time_of_day, cells.tolist()), strict=True)
    codes, unique_texts = pd.factorize(np.array(date_texts, dtype=object))
    fields = pd.Series([_extract_fields(text) for text in unique_texts], dtype=object)
    sample = fields.iloc[:: len(fields) // 50 + 1]
    parses = {
        date_format: parse_with_format(fields, date_format).where(
            lambda dates: dates.dt.year.between(1000, 2999)
        )
        for date_format in DATE_FORMATS
        if date_format not in EXCLUDED_FORMATS[dayfirst] and parse_with_format(sample, date_format).count()
    }
    cell_counts = {
        date_format: dates.notna().to_numpy()[codes].sum()
        for date_format, dates in parses.items()
        if _is_plausible(date_format, parses)
    }
    offsets, has_zone = parse_times_of_day(pd.Series(time_texts, index=cells.index, dtype=object))
    return {
        date_format: add_times_of_day(
            parses[date_format].iloc[codes].set_axis(cells.index), offsets, has_zone
        )
        for date_format, count in cell_counts.items()
        if count == max(cell_counts.values())
    }


def parse_times_of_day(cells: pd.Series) -> tuple[pd.Series, bool]:
    """Return each time's offset from midnight, and whether the times have a zone and so are offsets in UTC.

    An empty cell is midnight. If some times have a zone, those without one are NaT.
    """
    codes, unique_texts = pd.factorize(cells)
    seconds, has_zone = map(np.array, zip(*map(_parse_time_of_day, unique_texts), strict=True))
    microseconds = np.where(has_zone == has_zone.any(), np.rint(seconds * 1e6), np.nan)
    return pd.Series(microseconds.astype("timedelta64[us]")[codes], index=cells.index), bool(has_zone.any())


def add_times_of_day(dates: pd.Series, offsets: pd.Series, has_zone: bool) -> pd.Series:
    """Return the timestamps for ``dates`` and a result of ``parse_times_of_day``."""
    return (dates + offsets).dt.tz_localize("UTC" if has_zone else None)


def resolve_century(dates: pd.Series) -> pd.Series | None:
    """Move dates with two-digit years to the century in which they are contiguous and not far in the future.

    Returns ``None`` if the years wrap around a whole century, or span the limit of ``MAX_FUTURE_YEARS``.
    """
    short_years = dates.dt.year % 100
    distinct = np.unique(short_years)
    gaps = np.diff(distinct, prepend=distinct[-1] - 100)
    first = distinct[gaps.argmax()]
    latest_year = datetime.date.today().year + MAX_FUTURE_YEARS
    years = latest_year - (latest_year - first) % 100 + (short_years - first) % 100
    if gaps.max() < MIN_CENTURY_GAP_YEARS or years.max() > latest_year:
        return None
    groups = dates.groupby(years - dates.dt.year)
    return pd.concat(group + pd.DateOffset(years=int(shift)) for shift, group in groups).sort_index()


def _split_time_of_day(cell: str) -> tuple[str, str]:
    match = TIME_OF_DAY.search(cell)
    if not match and (compact := COMPACT_TIME.search(cell)):
        cell = f"{cell[: compact.start()]} {':'.join(compact.groups('00'))}{cell[compact.end() :]}"
        match = TIME_OF_DAY.search(cell)
    return (f"{cell[: match.start()]} {cell[match.end() :]}", match[0].lstrip("Tt_")) if match else (cell, "")


def _extract_fields(text: str) -> str:
    fields = "".join(f"{field} " for field in re.findall(r"\d+|[a-z\u00c0-\u052f]+", text.lower()))
    for pattern, replacement in _FIELD_REWRITES:
        fields = pattern.sub(replacement, fields)  # type: ignore[call-overload]
    return fields.strip()


def _parse_time_of_day(text: str) -> tuple[float, bool]:
    """Return the seconds since midnight, less the zone's offset, and whether there is a zone."""
    if not (match := TIME_OF_DAY.fullmatch(text)):
        return math.nan if text else 0.0, False
    hour = int(match["hour"])
    if match["meridiem"] and hour <= 12:
        hour = hour % 12 + 12 * (match["meridiem"] in "Pp")
    seconds = 3600 * hour + 60 * int(match["minute"] or 0) + float((match["second"] or "0").replace(",", "."))
    offset = 3600 * int(match["zone_hours"] or 0) + 60 * int(match["zone_minutes"] or 0)
    utc_seconds = seconds + offset if match["sign"] == "-" else seconds - offset
    return utc_seconds if hour <= 24 else math.nan, bool(match["zone"].strip())


def _is_plausible(date_format: str, parses: dict[str, pd.Series]) -> bool:
    """Return whether the order of the rows supports a format whose two-digit year could be a day."""
    dates = parses[date_format].dropna()
    if date_format in SHORT_YEAR_MONTH_FORMATS:
        # Jan-15, Jan-16, Jan-17 are more likely days without a year than years.
        month_changes, year_changes = (
            np.count_nonzero(np.diff(part)) for part in (dates.dt.month, dates.dt.year)
        )
        return bool(month_changes >= year_changes or (dates.dt.year % 100 > 31).any())
    if date_format == SHORT_YEAR_FIRST_FORMAT and not _is_sorted(dates):
        # Most dd/mm/yy dates also fit yy/mm/dd, even with a typing error. That parse scrambles sorted rows.
        others = [other.dropna() for key, other in parses.items() if key != date_format]
        return not any(
            2 * len(other) > len(dates) and (_is_sorted(other) or len(other) < len(dates)) for other in others
        )
    return True


def _is_sorted(dates: pd.Series) -> bool:
    return bool(dates.is_monotonic_increasing or dates.is_monotonic_decreasing)
