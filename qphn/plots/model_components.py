"""Plots of a model's components: each branch's output, and the circuit's spectrum."""

import copy

import numpy as np
import torch
from matplotlib.axes import Axes

from qphn.analysis.fourier import Spectrum
from qphn.nn.phn import PHN
from qphn.plots.style import COLORS, LABELS, prepare_axes
from qphn.training.data import Data, convert_inputs

MAX_FREQUENCY_COUNT = 24


def branches(model: PHN, x: Data, y: Data | None = None, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Draw the output of a PHN of one feature, and each branch's contribution to it.

    Args:
        model: The PHN. Its circuit runs once, on its backend.
        x: The inputs, with shape ``(row_count,)`` or ``(row_count, 1)``.
        y: Targets to draw as points.
        ax: The axes; by default those of a new figure.
        output: The index of the output.
    """
    inputs = convert_inputs(model, x)
    if inputs.shape[1:] != (1,):
        raise ValueError(f"branches draws a model of one feature, but x has shape {tuple(inputs.shape)}")
    with torch.no_grad():
        branch_outputs = copy.deepcopy(model).eval().branches(inputs)
    quantum, classical = (branch[:, output].cpu().numpy() for branch in branch_outputs)
    positions = inputs[:, 0].cpu().numpy()
    ax, order = prepare_axes(ax, "x", "y"), positions.argsort()
    if y is not None:
        targets = convert_inputs(model, y, "y")[:, output].cpu()
        ax.plot(positions, targets, ".", color=COLORS["data"], label=LABELS["data"])
    for name, values in {"phn": quantum + classical, "quantum": quantum, "classical": classical}.items():
        style = "-" if name == "phn" else "--"
        ax.plot(positions[order], values[order], style, color=COLORS[name], label=LABELS[name])
    ax.set_ymargin(0.15)  # room for the legend
    ax.legend(frameon=False, loc="upper center", ncols=4, columnspacing=1, borderaxespad=0)
    return ax


def spectrum(series: Spectrum, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Draw the amplitude at each frequency. With several features, only the 24 largest are shown.

    Args:
        series: The result of ``qphn.spectrum``.
        ax: The axes; by default those of a new figure.
        output: The index of the output.
    """
    terms = series.to_frame().query(f"output == {range(series.coefficients.shape[1])[output]}")
    if series.frequencies.shape[1] == 1:
        ax, positions = prepare_axes(ax, "angular frequency", "amplitude"), terms["frequency"].to_numpy()
        ax.update_datalim([(0, 0)])
    else:
        terms = terms.nlargest(MAX_FREQUENCY_COUNT, "amplitude")
        ax = prepare_axes(ax, "angular frequency along each feature", "amplitude")
        positions = np.arange(len(terms))
        vectors = terms.filter(like="frequency").to_numpy()
        ax.set_xticks(positions, [", ".join(f"{f:.3g}" for f in vector) for vector in vectors], rotation=90)
    ax.vlines(positions, 0, terms["amplitude"], color=COLORS["quantum"])
    ax.plot(positions, terms["amplitude"], "o", color=COLORS["quantum"])
    ax.set_ylim(bottom=0)
    return ax
