"""The plot of a primacy sweep."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from qphn.plots.style import COLORS, prepare_axes

_AXIS_LABELS = {
    "primacy": "primacy ratio r",
    "quantum_share": "circuit's share of the variance",
    "classical_share": "MLP's share of the variance",
    "classical_lr": "MLP's learning rate",
    "quantum_lr": "circuit's learning rate",
    "mixing_lr": "mixing weights' learning rate",
}


def primacy_sweep(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    against: str = "primacy",
    rate: str = "classical_lr",
    output: int = 0,
) -> Axes:
    """Draw each run's final loss against its r, or another column, colored by a learning rate.

    Args:
        table: The sweep's ``table``; or its ``runs``, to draw the path of r through training too.
        ax: The axes; by default those of a new figure.
        against: The column on the horizontal axis.
        rate: The learning rate that sets the color.
        output: The index of the output.
    """
    ax = prepare_axes(ax, _AXIS_LABELS.get(against, against), "final training MSE")
    if against == "primacy" and "primacy_curve" in table:
        for r, loss in zip(table["primacy_curve"], table["loss_curve"], strict=True):
            step = len(loss) // 100 + 1
            ax.plot(
                r[::-step, output], loss[::-step], color=COLORS["data"], alpha=0.2, linewidth=0.5, zorder=0
            )
    values = table[against if against in table else f"{against}_{output}"]
    norm = LogNorm() if (table[rate] > 0).all() else Normalize()
    points = ax.scatter(values, table["mse"], c=table[rate], norm=norm, s=18)
    ax.figure.colorbar(points, ax=ax, label=_AXIS_LABELS[rate])
    use_log_scale = not against.endswith("share") and np.max(values) > 10 * np.min(values) > 0
    ax.set(xscale="log" if use_log_scale else "linear", yscale="log")
    return ax
