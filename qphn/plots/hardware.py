"""Figures of a hardware run: a plan's qubits, and the table and summary of its results."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from qiskit.providers import BackendV2

from qphn.plots.style import COLORS, LABELS, prepare_axes
lazy from qphn.transpilation.devices import fake_device

_MAX_ERROR_BARS = 500
_SETTING_COLORS = ("#332288", "#CC79A7", "#999933")  # distinct from the branches' colours


def hardware_predictions(table: pd.DataFrame, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Draw the last measured stage's predictions, with bars of ±2 standard errors, against the exact ones.

    With one feature they are drawn along it, with each branch's output. With more, the exact value is the x
    axis.

    Args:
        table: ``Results.table``.
        ax: The axes; by default those of a new figure.
        output: The index of the output to draw.
    """
    labels, features = list(table.loc[:, :"row"])[:-1], list(table.loc[:, "row":"output"])[1:-1]
    name = table["output"].unique()[output]
    table = table[table["output"] == name]
    stage = (table.dropna(subset="prediction") if table["prediction"].count() else table)[labels].iloc[-1]
    x_column = features[0] if len(features) == 1 else "exact" if table["exact"].count() else "row"
    table = table[(table[labels] == stage).all(axis=1)].sort_values(x_column)
    x, x_label = table[x_column], "exact prediction" if x_column == "exact" else x_column
    ax = prepare_axes(ax, x_label, name if isinstance(name, str) else "prediction")
    ax.set_title(
        ", ".join(f"{label} {value:,}" for label, value in stage.items()), loc="left", fontsize="medium"
    )
    if x_column in features:
        if "target" in table and "class" not in table:
            ax.plot(x, table["target"], ".", color=COLORS["data"], markersize=3, label=LABELS["data"])
        for branch in table.columns.intersection(["quantum", "classical"]):
            ax.plot(x, table[branch], color=COLORS[branch], linewidth=1, alpha=0.7, label=LABELS[branch])
    ax.plot(x, table["exact"], color="black", linewidth=1, linestyle="--", label="exact")
    ax.errorbar(
        x,
        table["prediction"],
        2 * table["standard_error"],
        fmt=".",
        markersize=4,
        elinewidth=0.8,
        errorevery=1 + len(table) // _MAX_ERROR_BARS,
        color=COLORS["phn"],
        label="measured, ± 2 standard errors",
    )
    ax.legend(frameon=False, fontsize="small")
    return ax


def hardware_errors(summary: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw training's loss by QPU seconds, fine-tuning's by round, or a sweep's deviations and error bars.

    Args:
        summary: ``Results.summary``.
        ax: The axes; by default those of a new figure.
    """
    ax = _draw_losses(summary, ax) if "round" in summary else _draw_deviations(summary, ax)
    ax.legend(frameon=False, fontsize="small")
    return ax


def hardware_copies(device: str | BackendV2, qubits: Sequence[Sequence[int]], ax: Axes | None = None) -> Axes:
    """Draw a device's qubits and couplings, and mark the qubits of each copy of a circuit.

    Args:
        device: A device, or a fake device's name.
        qubits: The physical qubits of each copy, such as ``Plan.qubits``.
        ax: The axes; by default those of a new figure.
    """
    backend = fake_device(device) if isinstance(device, str) else device
    edges = sorted({tuple(sorted(edge)) for edge in backend.coupling_map or ()})
    positions = _compute_positions(backend)
    ax = prepare_axes(ax, "", "")
    copy_edges = [edge for edge in edges if any(set(edge) <= set(layout) for layout in qubits)]
    for selected, color, width in ((edges, "0.85", 1), (copy_edges, COLORS["quantum"], 3)):
        ax.add_collection(
            LineCollection(
                [positions[list(edge)] for edge in selected], color=color, linewidth=width, zorder=0
            )
        )
    used = positions[np.concatenate(qubits)]
    ax.scatter(positions[:, 0], positions[:, 1], s=20, color="0.75", label="unused")
    ax.scatter(used[:, 0], used[:, 1], s=45, color=COLORS["quantum"], label="in a copy")
    ax.set_title(f"{len(qubits)} copies on {backend.name}", loc="left", fontsize="medium", parse_math=False)
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def _compute_positions(backend: BackendV2) -> np.ndarray:
    """Return the device's own qubit coordinates, or else points on a circle."""
    if coordinates := getattr(backend.configuration(), "coords", None):
        return np.array(coordinates) * [1, -1]
    angles = np.linspace(0, 2 * np.pi, backend.num_qubits, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _draw_losses(summary: pd.DataFrame, ax: Axes | None) -> Axes:
    column, name = ("mse", "MSE") if "mse" in summary else ("loss", "loss")
    x_column, x_label = ("qpu_seconds", "QPU seconds") if "qpu_seconds" in summary else ("round", "round")
    ax = prepare_axes(ax, x_label, f"{name} on the round's rows, before its update")
    ax.plot(summary[x_column], summary[column], "o-", color=COLORS["phn"], label="measured")
    if "exact_mse" in summary:
        ax.plot(summary[x_column], summary["exact_mse"], "--", color="black", label="same weights, no noise")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(**{"yscale": "log"} if x_column == "qpu_seconds" else {"ylim": (0, None)})
    return ax


def _draw_deviations(summary: pd.DataFrame, ax: Axes | None) -> Axes:
    x_column, series_column = (
        ("shots", "resilience") if summary["shots"].nunique() > 1 else ("resilience", "shots")
    )
    ax = prepare_axes(ax, x_column, "RMS deviation from exact")
    ax.set_title("dotted: what shots alone explain", loc="left", fontsize="medium")
    ax.set_prop_cycle(color=_SETTING_COLORS)
    for value, rows in summary.sort_values(x_column).groupby(series_column):
        (line,) = ax.plot(rows[x_column], rows["deviation"], "o-", label=f"{series_column} {value:,}")
        ax.plot(rows[x_column], rows["standard_error"], ":", color=line.get_color())
    ax.set_xscale("log" if x_column == "shots" else "linear")
    ax.set_xticks(ticks := summary[x_column].unique(), [f"{tick:,}" for tick in ticks])
    ax.minorticks_off()
    ax.set_ylim(bottom=0)
    return ax
