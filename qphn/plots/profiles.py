"""Summaries of a regressor's fit that stay legible for any number of rows."""

import calendar
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from qphn._utils.durations import DAYS_PER_YEAR, format_duration, select_time_unit
from qphn.estimators.regressor import PHNRegressor
from qphn.plots.style import COLORS, LABELS, add_top_legend, prepare_axes

MAX_OVERVIEW_BIN_COUNT = 400
MAX_PROFILE_BIN_COUNT = 52
MIN_DETRENDING_CYCLE_COUNT = 4
EFFECT_ROW_COUNT = 100
EFFECT_GRID_SIZE = 60
MONDAY = pd.Timestamp("1970-01-05")
HOURS_PER_WEEK = 168


def convert_times(times: pd.Series) -> np.ndarray:
    """Return ``times`` as numbers; dates become days since a Monday."""
    if times.dtype.kind != "M":
        return times.to_numpy()
    return ((times.dt.tz_localize(None) - MONDAY) / pd.Timedelta(days=1)).to_numpy()


def select_last_cycles(times: pd.Series, periods: Sequence[float]) -> np.ndarray:
    """Mask the last six cycles of the shortest period, or two of one that is up to ten times as long."""
    positions, shortest = convert_times(times), min(periods)
    longest = max(period for period in periods if period <= 10 * shortest)
    return positions > positions.max() - max(6 * shortest, 2 * longest)


def plot_overview(
    times: pd.Series, observed: pd.Series, predicted: np.ndarray, periods: Sequence[float], *, ax: Axes
) -> Axes:
    """Plot the means of the data and the predictions over intervals of time.

    An interval is a multiple of the longest of ``periods`` that is too short to draw, which averages it out.
    """
    positions = convert_times(times)
    spacing = _compute_spacing(positions)
    width = spacing * max(np.ceil(np.ptp(positions) / MAX_OVERVIEW_BIN_COUNT / spacing), 1)
    if short_periods := [period for period in periods if period < 4 * width]:
        width = max(short_periods) * np.ceil(width / max(short_periods))
    table = pd.DataFrame({"time": times, "observed": observed, "predicted": predicted})
    means = table.groupby(np.floor((positions - positions.min()) / width + 1e-6)).mean()
    interval = format_duration(width) if times.dtype.kind == "M" else f"{width:.5g}"
    ax = prepare_axes(ax, str(times.name), f"{observed.name}, mean over {interval}")
    ax.plot(means["time"], means["observed"], ".", color=COLORS["data"], label=LABELS["data"])
    ax.plot(means["time"], means["predicted"], color=COLORS["phn"], linewidth=1.2, label=LABELS["phn"])
    return add_top_legend(ax)


def compute_profile(
    times: pd.Series, observed: pd.Series, predicted: np.ndarray, period: float, periods: Sequence[float]
) -> pd.DataFrame:
    """Fold the data and the predictions over ``period``, as deviations from the data's moving average.

    A bin spans whole cycles of any much shorter period among ``periods``, which would otherwise alias.

    Returns:
        The columns ``observed`` and ``predicted`` (means) and ``lower`` and ``upper`` (the data's quartiles),
        indexed by phase from 0 to 1. For dates, phase 0 is a Monday's midnight, or 1 January for a year.
    """
    positions = convert_times(times)
    level = _compute_moving_average(positions, observed.to_numpy(), period)
    phases, max_bin_count = positions / period % 1, MAX_PROFILE_BIN_COUNT
    if (calendar_period := _match_calendar_period(times, period)) == DAYS_PER_YEAR:
        phases = (times.dt.day_of_year.to_numpy() - 1) / DAYS_PER_YEAR
    elif calendar_period:
        phases = positions / calendar_period % 1
        max_bin_count = HOURS_PER_WEEK if calendar_period == 7 else 48
    bin_count = int(np.clip(np.rint(period / _compute_spacing(positions)), 2, max_bin_count))
    if short_periods := [other for other in periods if period / other >= 20]:
        cycle_count = period / max(short_periods)
        bin_count = round(cycle_count / np.ceil(cycle_count / bin_count - 0.05))
    # The offset keeps times that lie on a bin's edge from scattering between two bins.
    bin_phases = np.floor(phases * bin_count + 0.25) % bin_count / bin_count
    groups = pd.DataFrame({"observed": observed - level, "predicted": predicted - level}).groupby(bin_phases)
    return groups.mean().assign(
        lower=groups["observed"].quantile(0.25), upper=groups["observed"].quantile(0.75)
    )


def plot_profile(
    times: pd.Series,
    observed: pd.Series,
    predicted: np.ndarray,
    period: float,
    periods: Sequence[float],
    *,
    ax: Axes,
) -> Axes:
    """Plot the result of ``compute_profile``, with calendar labels for a day, a week or a year."""
    profile = compute_profile(times, observed, predicted, period, periods)
    calendar_period = _match_calendar_period(times, period)
    zone = " (UTC)" if isinstance(times.dtype, pd.DatetimeTZDtype) else ""
    if calendar_period == 1:
        label = f"hour of the day{zone}"
        axis_length = 1.0
        tick_labels = [f"{hour:02}:00" for hour in range(0, 24, 3)]
    elif calendar_period == 7:
        label, axis_length, tick_labels = f"day of the week{zone}", 1.0, list(calendar.day_abbr)
    elif calendar_period:
        label, axis_length, tick_labels = "month", 1.0, calendar.month_abbr[1:]
    elif times.dtype.kind == "M":
        unit, unit_length = select_time_unit(period)
        label, axis_length, tick_labels = f"{unit}s into the cycle", period / unit_length, []
    else:
        label, axis_length, tick_labels = f"{times.name} modulo {period:.5g}", period, []
    ax = prepare_axes(ax, label, f"{observed.name}, less its level")
    x = profile.index * axis_length
    band_label = "middle half of the data"
    ax.fill_between(
        x, profile["lower"], profile["upper"], color=COLORS["data"], alpha=0.2, lw=0, label=band_label
    )
    ax.plot(x, profile["observed"], ".", color=COLORS["data"], label=f"{LABELS['data']}, mean")
    ax.plot(x, profile["predicted"], color=COLORS["phn"], label=f"{LABELS['phn']}, mean")
    if tick_labels:
        ax.set_xticks(np.arange(len(tick_labels)) / len(tick_labels), tick_labels)
    return add_top_legend(ax)


def compute_feature_effect(regressor: PHNRegressor, X: pd.DataFrame, name: str) -> pd.Series:
    """Return the partial dependence on the feature ``name``, less the mean prediction.

    It is the mean prediction for a sample of rows, with that feature set to each value of the result's index.
    """
    sample = X.sample(min(len(X), EFFECT_ROW_COUNT), random_state=0)
    grid = X[name].drop_duplicates().sort_values()
    if X[name].dtype.kind in "fM" and len(grid) > EFFECT_GRID_SIZE:
        lowest, highest = X[name].quantile([0.005, 0.995])
        grid = pd.Series([lowest + (highest - lowest) * step for step in np.linspace(0, 1, EFFECT_GRID_SIZE)])
    rows = pd.concat([sample] * len(grid), ignore_index=True)
    rows[name] = grid.repeat(len(sample)).array
    means = regressor.predict(rows).reshape(len(grid), -1).mean(axis=1)
    return pd.Series(means - regressor.predict(sample).mean(), index=pd.Index(grid), name=name)


def plot_feature_effect(effect: pd.Series, target_name: str, *, ax: Axes) -> Axes:
    """Plot the result of ``compute_feature_effect``: a line, or bars for a boolean or categorical feature."""
    ax = prepare_axes(ax, str(effect.name), f"effect on {target_name}")
    if effect.index.dtype.kind in "fM":
        ax.plot(effect.index, effect, color=COLORS["phn"], marker="o" if len(effect) < 15 else "")
    else:
        ax.bar(range(len(effect)), effect, color=COLORS["phn"])
        labels = [str(value)[:20] for value in effect.index]
        is_crowded = sum(map(len, labels)) > 35
        ax.set_xticks(range(len(effect)), labels, parse_math=False, rotation=90 if is_crowded else 0)
        ax.tick_params("x", labelsize=min(10, 250 / len(effect)))
    ax.axhline(0, color=COLORS["data"], linewidth=0.5)
    return ax


def _compute_spacing(positions: np.ndarray) -> float:
    """Return the median interval between distinct positions, or 1 if all are equal."""
    return float(np.median(np.diff(np.unique(positions)))) if np.ptp(positions) else 1.0


def _match_calendar_period(times: pd.Series, period: float) -> float | None:
    """Return 1, 7 or ``DAYS_PER_YEAR`` if ``times`` are dates and ``period`` is a day, a week or a year."""
    if times.dtype.kind != "M":
        return None
    tolerances = {1.0: 0.001, 7.0: 0.002, DAYS_PER_YEAR: 0.03}
    return next((days for days, tolerance in tolerances.items() if abs(period / days - 1) < tolerance), None)


def _compute_moving_average(positions: np.ndarray, values: np.ndarray, period: float) -> np.ndarray:
    """Return the mean of ``values`` over one period around each position, or over all of a few cycles."""
    if np.ptp(positions) < MIN_DETRENDING_CYCLE_COUNT * period:
        return np.full(len(values), values.mean())
    totals = pd.Series(values).groupby(positions).agg(["sum", "count"]).cumsum()
    starts = (positions - period / 2).clip(positions.min(), positions.max() - period)
    # Interpolation weights the rows at a window's ends, so that it spans exactly one period.
    sums, counts = (
        np.interp(starts + period, totals.index, total) - np.interp(starts, totals.index, total)
        for _, total in totals.items()
    )
    return sums / counts
