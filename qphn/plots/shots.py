"""Plots of the shot studies' tables."""

from collections.abc import Iterator
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from qphn._utils.validation import check_choice
from qphn.plots.style import COLORS, LABELS, add_top_legend, escape_mathtext, prepare_axes

_MODEL_STYLES = {
    "scaled": ("#56B4E9", "circuit with $s_q$"),
    "exact": ("black", "exact"),
    "noisy": (COLORS["data"], "noisy"),
    "control": ("#CC79A7", "control"),
    "recalibrated": (COLORS["phn"], "recalibrated"),
} | {name: (COLORS[name], LABELS[name]) for name in COLORS}
_OTHER_COLORS = ("#009E73", "#CC79A7", "#56B4E9", "black", "#E69F00", "#0072B2")


class _Condition(NamedTuple):
    label: str
    rows: pd.DataFrame
    color: np.ndarray


def shot_errors(
    table: pd.DataFrame, ax: Axes | None = None, *, column: str = "mse", against: str = "shots"
) -> Axes:
    """Draw a measured error against shots, with bars of 2 standard errors, for each noise and resilience.

    Args:
        table: The result of ``studies.shot_errors``.
        ax: The axes; by default those of a new figure.
        column: ``"mse"``, which is drawn on its predicted curve; or the table's other metric.
        against: ``"shots"`` for each circuit, or the total ``"shot_count"``, which includes mitigation.
    """
    check_choice("column", column, [name.removeprefix("exact_") for name in table.filter(like="exact_")])
    check_choice("against", against, ("shots", "shot_count"))
    is_mse = column == "mse"
    xlabel = "shots" if against == "shots" else "total shots for all rows"
    ax = prepare_axes(ax, xlabel, "MSE (lines: predicted)" if is_mse else column)
    for label, rows, color in _group_by_condition(table):
        if is_mse:
            first, shots = rows.iloc[0], np.geomspace(rows[against].min() / 1.5, rows[against].max() * 1.5)
            variance = first["predicted_variance"] * first[against] / shots
            ax.plot(shots, first["predicted_bias2"] + variance, color=color, linewidth=1)
        errors = 2 * rows[f"{column}_error"]
        ax.errorbar(
            rows[against], rows[column], errors, fmt="o" if is_mse else "o-", color=color, label=label
        )
    if (exact := table[f"exact_{column}"].iloc[0]) > 0:
        ax.axhline(exact, color=COLORS["data"], linestyle=":", label="no shots, no noise")
    ax.set(xscale="log", yscale="log" if is_mse and (table["mse"] > 0).all() else "linear")
    ax.legend(frameon=False)
    return ax


def bias_and_variance(table: pd.DataFrame, ax: Axes | None = None, *, shots: int | None = None) -> Axes:
    """Draw the two terms of the MSE for each noise and resilience, at one shot count.

    Args:
        table: The result of ``studies.shot_errors``.
        ax: The axes; by default those of a new figure.
        shots: The shot count; by default the table's largest.
    """
    shots = table["shots"].max() if shots is None else shots
    if (rows := table[table["shots"] == shots]).empty:
        raise ValueError(f"the table has no row with shots={shots}; it has {table['shots'].unique()}")
    ax = prepare_axes(ax, f"MSE at {shots:,} shots", "noise")
    labels, bias2 = _format_conditions(rows), rows["bias2"].clip(lower=0)
    ax.barh(labels, bias2, color=COLORS["data"], label="bias²")
    ax.barh(labels, rows["variance"], left=bias2, color=COLORS["quantum"], label="variance")
    ax.plot(rows["predicted_mse"], labels, "k|", markersize=16, markeredgewidth=2, label="predicted")
    ax.yaxis.set_inverted(True)
    return add_top_legend(ax)


def error_bars(
    table: pd.DataFrame, ax: Axes | None = None, *, x: ArrayLike | None = None, output: int = 0
) -> Axes:
    """Draw the bias under each noise and resilience, in a band of 2 standard errors.

    Args:
        table: The result of ``studies.error_bars``.
        ax: The axes; by default those of a new figure.
        x: Each row's position on the horizontal axis; by default its index.
        output: The index of the output.
    """
    table = table[table["output"] == output]
    positions = np.arange(table["row"].max() + 1) if x is None else np.ravel(x)
    order = positions.argsort()
    ax = prepare_axes(
        ax, "row" if x is None else "x", f"prediction − exact, at {table['shots'].max():,} shots"
    )
    for label, rows, color in _group_by_condition(table):
        bias, half_width = (rows["mean"] - rows["exact"]).to_numpy(), 2 * rows["standard_error"].to_numpy()
        low, high = (bias - half_width)[order], (bias + half_width)[order]
        ax.fill_between(positions[order], low, high, color=color, alpha=0.35, linewidth=0, label=label)
        ax.plot(positions[order], bias[order], color=color, linewidth=0.8)
    return add_top_legend(ax)


def fewest_shots(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the shots needed for each standard error. Left of a dotted line, the bias exceeds the error.

    Args:
        table: The result of ``studies.fewest_shots``.
        ax: The axes; by default those of a new figure.
    """
    ax = prepare_axes(ax, "largest standard error (dotted: largest bias)", "fewest shots")
    for label, rows, color in _group_by_condition(table.sort_values("error", kind="stable")):
        ax.loglog(rows["error"], rows["shots"].astype(float), "o-", color=color, label=label)
        if (bias := rows["largest_bias"].iloc[0]) > table["error"].min() / 10:
            ax.axvline(bias, color=color, linestyle=":")
    ax.legend(frameon=False)
    return ax


def adaptation(table: pd.DataFrame, ax: Axes | None = None, *, column: str = "mse") -> Axes:
    """Draw the median and the range over seeds of each model or training method, under each condition.

    Args:
        table: The result of ``noisy_training``, ``recalibration`` or ``compare_training_methods``.
        ax: The axes; by default those of a new figure.
        column: The column to draw, such as ``"accuracy"``.
    """
    check_choice("column", column, list(table.select_dtypes("number")))
    series, shots, unit = (
        ("method", "shot_budget", "in total") if "method" in table else ("model", "shots", "")
    )
    suffixes = table[shots].map(
        lambda count: f", {count:,.0f} shots {unit}".rstrip() if np.isfinite(count) else ""
    )
    positions, conditions = pd.factorize(_format_conditions(table) + suffixes)
    ax = prepare_axes(ax, "MSE" if column == "mse" else column.replace("_", " "), "noise and shots")
    groups = table.assign(position=positions).groupby(series, sort=False)
    for index, (name, rows) in enumerate(groups):
        low, median, high = (rows.groupby("position")[column].agg(how) for how in ("min", "median", "max"))
        color, label = _MODEL_STYLES.get(
            name, (_OTHER_COLORS[index % len(_OTHER_COLORS)], escape_mathtext(str(name)))
        )
        heights = median.index + 0.6 * ((index + 0.5) / len(groups) - 0.5)
        ax.errorbar(median, heights, xerr=[median - low, high - median], fmt="o", color=color, label=label)
    ax.set_yticks(range(len(conditions)), conditions)
    ax.set_ylim(len(conditions) - 0.5, -0.5)
    if table[column].max() > 20 * table[column].min() > 0:
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", nbins=4)  # small errors have long labels
    return add_top_legend(ax)


def _format_conditions(table: pd.DataFrame) -> pd.Series:
    """Return each row's noise, followed by its resilience level if the table has any mitigation."""
    labels = table["noise"].map(escape_mathtext)
    if "resilience" in table and table["resilience"].any():
        return labels + table["resilience"].map(", resilience {}".format)
    return labels


def _group_by_condition(table: pd.DataFrame) -> Iterator[_Condition]:
    """Yield the rows of each noise and resilience level, with a color that no branch has."""
    groups = table.groupby(_format_conditions(table).to_numpy(), sort=False)
    colors = matplotlib.colormaps["inferno"](np.linspace(0, 0.8, len(groups)))
    for (label, rows), color in zip(groups, colors, strict=True):
        yield _Condition(str(label), rows, color)
