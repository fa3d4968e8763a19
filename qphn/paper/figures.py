"""The counterparts of the paper's Figs. 2 to 10, and a figure for the schedules."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qphn.paper import models
from qphn.paper.datasets import Dataset
from qphn.paper.trials import Trial
from qphn.plots.rates import primacy_sweep
from qphn.plots.style import COLORS, LABELS, add_top_legend, prepare_axes, render_png

_STYLES = {name: (COLORS[name], LABELS[name]) for name in COLORS} | {
    "quantum_then_classical": ("#CC79A7", "circuit → MLP"),
    "classical_then_quantum": ("#E69F00", "MLP → circuit"),
    "two_circuits": (COLORS["quantum"], "two circuits"),
    "wide_classical": (COLORS["classical"], "MLP, 512 neurons"),
    "constant": (COLORS["phn"], "constant"),
    "step": ("black", "step"),
    "cosine": ("#CC79A7", "cosine"),
    "one-cycle": ("#E69F00", "one-cycle"),
    "on-plateau": ("#56B4E9", "on-plateau"),
}
_TWO_PANEL_FIGURES = {"sequential": "fig7", "doubled": "fig8", "extrapolation": "fig10"}


class NotebookFigure(Figure):
    """A figure that renders in a notebook without pyplot, and so never opens a window."""

    def _repr_png_(self) -> bytes:
        return render_png(self)


def draw_figures(experiment: str, runs: pd.DataFrame, trials: dict[str, Trial]) -> dict[str, Figure]:
    """Return an experiment's figures by name."""
    figures: dict[str, Figure] = {}

    def add_figure(
        name: str, rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (5, 3.4)
    ) -> list[Axes]:
        figures[name] = NotebookFigure(
            figsize=(columns * size[0], rows * size[1]), dpi=90, layout="constrained"
        )
        return list(figures[name].subplots(rows, columns, squeeze=False).flat)

    if experiment == "primacy":
        left, right = add_figure("fig2b", 1, 2)
        primacy_sweep(runs, left).axvspan(0.1, 1, color=COLORS["phn"], alpha=0.1, linewidth=0)
        primacy_sweep(runs, right, against="quantum_share")
    elif experiment == "1d":
        _draw_losses(runs, *add_figure("fig2a"))
        for ax, (_, model_runs) in zip(
            add_figure("fig3", 1, 3, size=(3.4, 3)), _group_by_model(runs), strict=False
        ):
            _draw_fits(model_runs, trials["phn"].data, ax)
        models.circuit(1).draw("mpl", ax=add_figure("fig6a", size=(5, 1.2))[0])
    elif experiment == "2d":
        _draw_losses(runs, *add_figure("fig4"))
        _draw_surfaces(runs, trials["phn"].data, add_figure("fig5", 2, 4, size=(2.6, 2.4)))
        models.circuit(2).draw("mpl", fold=-1, ax=add_figure("fig6b", size=(10, 1.8))[0])
    elif experiment == "high-frequency":
        grid, is_scaled = add_figure("fig9", 2, 2), runs["model"].str.endswith("_x8")
        for (left, right), name, rows in ((grid[:2], "phn", ~is_scaled), (grid[2:], "phn_x8", is_scaled)):
            model_runs = runs[rows].assign(model=runs["model"].str.removesuffix("_x8"))
            _draw_losses(model_runs, left).set_title(
                "inputs × 8" if name == "phn_x8" else "inputs as they are"
            )
            _draw_fits(model_runs, trials[name].data, right)
    elif experiment == "schedulers":
        for ax, size in zip(add_figure("schedules", 1, 2), ("1d", "2d"), strict=True):
            model_runs = runs[runs["model"].str.startswith(size)].assign(model=runs["model"].str[3:])
            _draw_losses(model_runs, ax, ranges=False).set_title(f"the {size.upper()} PHN")
    else:
        left, right = add_figure(_TWO_PANEL_FIGURES[experiment], 1, 2)
        _draw_losses(runs, left)
        _draw_fits(runs, trials["phn"].data, right)
    return figures


def _group_by_model(runs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(runs.groupby("model", sort=False))


def _get_median_prediction(runs: pd.DataFrame) -> np.ndarray:
    """Return the predictions of the seed with the median error, on the test points if there are any."""
    ranked = runs.sort_values("test_mse" if "test_mse" in runs else "train_mse")
    return ranked["prediction"].iloc[len(runs) // 2][:, 0]


def _draw_losses(runs: pd.DataFrame, ax: Axes, *, ranges: bool = True) -> Axes:
    prepare_axes(ax, "epoch", "training MSE, median" + " and range" * ranges)
    for name, model_runs in _group_by_model(runs):
        low, median, high = np.quantile(np.stack(model_runs["loss_curve"].tolist()), [0, 0.5, 1], axis=0)
        (color, label), epochs = _STYLES[name], np.arange(1, len(median) + 1)
        ax.semilogy(epochs, median, color=color, label=label, linewidth=1)
        if ranges:
            ax.fill_between(epochs, low, high, color=color, alpha=0.2, linewidth=0)
    ax.legend(frameon=False)
    return ax


def _draw_fits(runs: pd.DataFrame, data: Dataset, ax: Axes) -> None:
    prepare_axes(ax, "x", "y, median seed")
    ax.plot(data.x, data.y, ".", color=COLORS["data"], markersize=4)
    if data.test:
        ax.plot(*data.test, "x", color=COLORS["data"], markersize=4, label="test points")
    x = np.concatenate([data.x, data.test[0]] if data.test else [data.x])[:, 0]
    for name, model_runs in _group_by_model(runs):
        color, label = _STYLES[name]
        ax.plot(
            np.sort(x),
            _get_median_prediction(model_runs)[x.argsort()],
            color=color,
            label=label,
            linewidth=1.2,
        )
    add_top_legend(ax)


def _draw_surfaces(runs: pd.DataFrame, data: Dataset, panels: list[Axes]) -> None:
    """Draw the target and each model on the test grid, and below them the training points and each error."""
    assert data.test
    targets = data.test[1][:, 0]
    surfaces = {"target": targets} | {
        LABELS[name]: _get_median_prediction(model_runs)[len(data.x) :]
        for name, model_runs in _group_by_model(runs)
    }

    def draw_image(ax: Axes, title: str, values: np.ndarray, limit: float) -> None:
        grid, extent = values.reshape(round(len(values) ** 0.5), -1).T, (-np.pi, np.pi, -np.pi, np.pi)
        image = ax.imshow(grid, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=extent)
        prepare_axes(ax, "x₁", "x₂").set_title(title)
        ax.figure.colorbar(image, ax=ax, shrink=0.7)

    for top, bottom, (name, values) in zip(panels[:4], panels[4:], surfaces.items(), strict=False):
        draw_image(top, name, values, 1)
        if values is targets:
            draw_image(bottom, "training points", data.y[:, 0], 1)
        else:
            draw_image(bottom, f"{name} − target", values - targets, 0.2)
