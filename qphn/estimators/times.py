"""Dates as days, durations, and the times that follow the data."""

import math
import re
from datetime import timedelta

import numpy as np
import pandas as pd
from numpy import ndarray

type Duration = float | str | timedelta | np.timedelta64

YEAR_DAYS = 365.2425
CALENDAR_PERIODS = (1.0, 7.0, YEAR_DAYS)
DAYS_PER_UNIT = {
    "us": 1 / 86400e6,
    "ms": 1 / 86400e3,
    "s": 1 / 86400,
    "min": 1 / 1440,
    "h": 1 / 24,
    "d": 1,
    "w": 7,
    "mo": YEAR_DAYS / 12,
    "q": YEAR_DAYS / 4,
    "y": YEAR_DAYS,
}
DAY = pd.Timedelta(1, "D")
NANOSECONDS_PER_DAY = 86400 * 10**9
LAST_DAY = (9999 - 1970) * YEAR_DAYS
MAX_FUTURE_STEPS = 1_000_000


def parse_duration(duration: Duration, *, is_date: bool) -> float:
    """Return a positive duration in a feature's units, which for dates are days.

    Args:
        duration: A number, or for dates also a timedelta or a string such as ``"2y"``.
        is_date: Whether the feature holds dates.
    """
    if isinstance(duration, timedelta | np.timedelta64):
        duration = f"{pd.Timedelta(duration) / DAY}d"
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\s*([a-z]*)\s*", str(duration).lower())
    if not match or (match[2] and match[2] not in DAYS_PER_UNIT) or not 0 < float(match[1]) < np.inf:
        raise ValueError(
            f"{duration!r} is not a length of time: expected a positive number, optionally with one of the "
            f"units {', '.join(DAYS_PER_UNIT)}"
        )
    if match[2] and not is_date:
        raise ValueError(f"{duration!r} needs a column of dates: pass a plain number in the feature's units")
    return float(match[1]) * DAYS_PER_UNIT.get(match[2], 1)


def convert_dates_to_days(dates: pd.Series, origin: int = 0) -> ndarray:
    """Return datetimes or timedeltas as days since ``origin``, which counts days since 1970 in UTC.

    The subtraction is exact, so an ``origin`` near the data preserves nanoseconds.
    """
    values = (dates.dt.tz_convert(None) if isinstance(dates.dtype, pd.DatetimeTZDtype) else dates).to_numpy()
    start = np.datetime64(origin, "D") if values.dtype.kind == "M" else np.timedelta64(origin, "D")
    return (values - start) / np.timedelta64(1, "D")


def convert_days_to_dates(days: ndarray) -> pd.DatetimeIndex:
    """Return days since 1970 as dates, rounded to microseconds."""
    return pd.DatetimeIndex(np.rint(days / DAYS_PER_UNIT["us"]).astype("datetime64[us]"))


def estimate_spacing(times: ndarray) -> float:
    """Return the median gap between distinct ``times``, averaged over the gaps that differ by rounding."""
    gaps = np.diff(np.unique(times))
    median = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[abs(gaps - median) < 0.005 * median].mean())


def generate_future_numbers(last: float, step: float, horizon: Duration) -> pd.Index:
    """Return the multiples of ``step`` after ``last`` that lie within ``horizon``."""
    times = last + step * _list_steps(step, horizon, is_date=False)
    return pd.Index(times.round(8 - math.floor(math.log10(step))))


def generate_future_dates(last: float, step: float, horizon: Duration, origin: int = 0) -> pd.DatetimeIndex:
    """Return evenly spaced dates within ``horizon``. A step of whole months follows the calendar.

    Args:
        last: The last date, in days since ``origin``.
        step: The spacing, in days.
        horizon: How far to go beyond ``last``.
        origin: Days since 1970.
    """
    month_count = round(step / DAYS_PER_UNIT["mo"])
    is_monthly = month_count > 0 and abs(step - month_count * DAYS_PER_UNIT["mo"]) < 1.6
    step = month_count * DAYS_PER_UNIT["mo"] if is_monthly else step
    steps = _list_steps(step, horizon, is_date=True)
    if origin + last + step * len(steps) > LAST_DAY:
        raise ValueError(f"cannot look {horizon} ahead: the horizon must end before the year 9999")
    # Round to the power of ten, in nanoseconds, that float64 days resolve at this distance from the origin.
    exponent = max(0, math.ceil(math.log10(8 * math.ulp(abs(last) + 1) * NANOSECONDS_PER_DAY)))
    last_ticks, step_ticks = (round(round(days * NANOSECONDS_PER_DAY), -exponent) for days in (last, step))
    last_ticks += origin * NANOSECONDS_PER_DAY
    unit, tick = ("ns", 1) if exponent < 3 and (last_ticks % 1000 or step_ticks % 1000) else ("us", 1000)
    if not is_monthly:
        return pd.DatetimeIndex((last_ticks // tick + steps * (step_ticks // tick)).astype(f"M8[{unit}]"))
    end = pd.Timestamp(last_ticks // 1000, unit="us")
    offset = pd.offsets.MonthEnd(month_count) if end.is_month_end else pd.DateOffset(months=month_count)
    return pd.DatetimeIndex([end + offset * count for count in steps.tolist()])


def _list_steps(step: float, horizon: Duration, *, is_date: bool) -> ndarray:
    step_count = parse_duration(horizon, is_date=is_date) / step * (1 + 1e-9) + 1e-6
    if not 1 <= step_count < MAX_FUTURE_STEPS + 1:
        raise ValueError(
            f"cannot look {horizon} ahead: the horizon must be 1 to {MAX_FUTURE_STEPS:,} steps of {step:.4g}"
            + " days" * is_date
        )
    return np.arange(1, int(step_count) + 1)
