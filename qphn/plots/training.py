"""Plots of a training history: the loss, and the primacy of the branches."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from qphn.plots.style import COLORS, LABELS, escape_mathtext, prepare_axes
from qphn.training.history import History


def history(histories: History | Mapping[str, History], ax: Axes | None = None) -> Axes:
    """Draw the loss of one run, or of several by name. A validation loss is dashed.

    Args:
        histories: A history, or a dict of them. ``"phn"``, ``"quantum"`` and ``"classical"`` get their
            branch's color and label.
        ax: The axes; by default those of a new figure.
    """
    ax = prepare_axes(ax, "epoch", "loss")
    runs = {"training": histories} if isinstance(histories, History) else histories
    for name, run in runs.items():
        color = COLORS["phn"] if run is histories else COLORS.get(name)
        epochs, label = np.arange(1, len(run) + 1), LABELS.get(name) or escape_mathtext(str(name))
        (line,) = ax.plot(epochs, run.loss, color=color, label=label)
        if len(run.validation_loss):
            label = "validation" if run is histories else f"{label}, validation"
            ax.plot(epochs, run.validation_loss, "--", color=line.get_color(), label=label)
    ax.set_yscale("log" if all((run.loss > 0).all() for run in runs.values()) else "linear")
    ax.legend(frameon=False)
    return ax


def primacy(run: History, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Draw r = |s_c| / |s_q|, and each branch's share of one output's variance, through training.

    Args:
        run: The history of a PHN.
        ax: The axes; by default those of a new figure.
        output: The index of the output.
    """
    if not len(run.primacy):
        raise ValueError("this history has no primacy ratio: it must come from fitting a PHN")
    ax = prepare_axes(ax, "epoch", "r, and share of the variance")
    epochs = np.arange(1, len(run) + 1)
    ax.plot(epochs, run.primacy[:, output], color=COLORS["phn"], label="$r = |s_c| / |s_q|$")
    for branch, share in (("quantum", run.quantum_share), ("classical", run.classical_share)):
        ax.plot(epochs, share[:, output], "--", color=COLORS[branch], label=f"{LABELS[branch]}'s share")
    if run.primacy[:, output].max() > 3:  # on a linear axis the shares would be unreadable
        ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)
    return ax
