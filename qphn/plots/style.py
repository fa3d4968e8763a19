"""The colors, labels, axes and PNG rendering that all plots share."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

COLORS = {"phn": "#009E73", "quantum": "#0072B2", "classical": "#D55E00", "data": "#7F7F7F"}
LABELS = {"phn": "PHN", "quantum": "circuit", "classical": "MLP", "data": "data"}


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Label ``ax``, or the axes of a new figure. Labels are shown as typed, never as mathtext."""
    if ax is None:
        ax = pyplot.figure(figsize=(7, 4), layout="constrained").add_subplot()
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_mathtext(text: str) -> str:
    """Return a user's label so that matplotlib draws its dollar signs literally."""
    return text.replace("$", r"\$")


def add_top_legend(ax: Axes) -> Axes:
    """Put the legend above the axes, where it hides no data."""
    longest_label = max(map(len, ax.get_legend_handles_labels()[1]), default=0)
    layout = {"ncols": 4 if longest_label <= 20 else 2, "columnspacing": 1, "handlelength": 1.4}
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), **layout)
    return ax


def render_png(figure: Figure) -> bytes:
    """Return a figure as the bytes of a PNG file."""
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
