"""Plots of a fitted ``PHNRegressor``.

The horizontal axis is the time. Without a time, it is the direction of the strongest sinusoid, or else the
first feature.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import StrMethodFormatter
from numpy import ndarray
from numpy.typing import ArrayLike

from qphn.estimators.harmonic.periodogram import compute_amplitude_spectrum
from qphn.estimators.regressor import PHNRegressor
from qphn.estimators.times import convert_days_to_dates
from qphn.plots.style import COLORS, LABELS, add_top_legend, prepare_axes


@dataclass(frozen=True)
class _PlotAxis:
    """The horizontal axis: each row's position along a direction among the features, and its series."""

    direction: ndarray
    positions: ndarray
    series_indices: ndarray
    label: str
    is_date: bool

    def prepare_axes(self, ax: Axes | None, ylabel: str) -> Axes:
        """Label ``ax``, or the axes of a new figure. Dates get short tick labels, which do not overlap."""
        ax = prepare_axes(ax, self.label, ylabel)
        if self.is_date:
            ax.xaxis.set_major_locator(locator := AutoDateLocator())
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return ax

    def sort_rows(self, *columns: ndarray) -> list[ndarray]:
        """Return the positions and ``columns`` in drawing order. A NaN separates consecutive series."""
        order = np.lexsort([self.positions, self.series_indices])
        breaks = np.flatnonzero(np.diff(self.series_indices[order])) + 1
        positions = np.insert(self.positions[order], breaks, self.positions[order][breaks])
        return [
            convert_days_to_dates(positions).to_numpy() if self.is_date else positions,
            *(np.insert(column[order], breaks, np.nan) for column in columns),
        ]


def predictions(
    regressor: PHNRegressor,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    coverage: float = 0.9,
    output: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot the predictions and their intervals. Without a time, plot the predictions against ``y``.

    Args:
        regressor: The fitted regressor.
        X: Features, with shape ``(row_count, feature_count)``.
        y: The observed targets, if they are to be drawn.
        coverage: The nominal coverage of the intervals.
        output: The index of the target to plot.
        ax: The axes to draw on; by default those of a new figure.
    """
    name, predicted = regressor.target_names_[output], _select_output(regressor.predict(X), output)
    if y is not None and regressor.time_ is None:
        ax = prepare_axes(ax, f"{name}, observed", f"{name}, predicted")
        _plot_points(ax, [_select_output(y, output), predicted], COLORS["phn"])
        ax.axline((predicted.mean(), predicted.mean()), slope=1, color=COLORS["data"], linewidth=1)
        return ax
    axis = _select_axis(regressor, X)
    ax = axis.prepare_axes(ax, name)
    if y is not None:
        _plot_points(ax, axis.sort_rows(_select_output(y, output)), COLORS["data"], LABELS["data"])
    bounds = (_select_output(bound, output) for bound in regressor.predict_interval(X, coverage))
    positions, lower, upper = axis.sort_rows(*bounds)
    label = f"{coverage:.0%} interval"
    ax.fill_between(
        positions, lower, upper, color=COLORS["phn"], label=label, alpha=0.2, linewidth=0, rasterized=True
    )
    ax.plot(*axis.sort_rows(predicted), color=COLORS["phn"], linewidth=1, label=LABELS["phn"])
    return add_top_legend(ax)


def parts(regressor: PHNRegressor, X: ArrayLike, *, output: int = 0, ax: Axes | None = None) -> Axes:
    """Plot each branch's output, without the target's mean. The arguments are those of ``predictions``."""
    axis, (quantum, classical) = _select_axis(regressor, X), map(np.asarray, regressor.branches(X))
    ax = axis.prepare_axes(ax, f"part of {regressor.target_names_[output]}, less its mean")
    for branch, outputs in {"quantum": quantum, "classical": classical - regressor.output_mean_}.items():
        points = axis.sort_rows(outputs[:, output])
        if regressor.time_ is None:
            _plot_points(ax, points, COLORS[branch], LABELS[branch])
        else:
            ax.plot(*points, linewidth=1, color=COLORS[branch], label=LABELS[branch])
    return add_top_legend(ax)


def periodogram(
    regressor: PHNRegressor, X: ArrayLike, y: ArrayLike, *, output: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot the amplitude spectrum of ``y``, and mark the sinusoids. Arguments are as for ``predictions``."""
    axis = _select_axis(regressor, X)
    unit = "in days" if axis.is_date else f"along {axis.label}"
    ax = prepare_axes(ax, f"period, {unit}", f"amplitude of {regressor.target_names_[output]}")
    spectrum = compute_amplitude_spectrum(axis.positions, _select_output(y, output))
    ax.plot(*spectrum, color=COLORS["data"], linewidth=0.8, label=f"{LABELS['data']}, detrended")
    frequencies = regressor.frequencies_ * regressor.scaler_.range
    direction = axis.direction * regressor.scaler_.range
    cosines = frequencies @ direction / np.linalg.norm(frequencies, axis=1) / np.linalg.norm(direction)
    is_shown = (cosines > 0.999) & (regressor.summary_.output_indices == output)
    if is_shown.any():
        markers = regressor.periods_[is_shown], regressor.amplitudes_[is_shown]
        ax.plot(*markers, "o", color=COLORS["quantum"], label=f"{LABELS['quantum']}'s sinusoids")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return add_top_legend(ax)


def residuals(
    regressor: PHNRegressor, X: ArrayLike, y: ArrayLike, *, output: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot ``y`` less the predictions. The arguments are those of ``predictions``."""
    axis = _select_axis(regressor, X)
    ax = axis.prepare_axes(ax, f"{regressor.target_names_[output]}, observed − predicted")
    errors = _select_output(y, output) - _select_output(regressor.predict(X), output)
    _plot_points(ax, axis.sort_rows(errors), COLORS["data"])
    ax.axhline(0, color=COLORS["phn"], linewidth=1)
    return ax


def _select_axis(regressor: PHNRegressor, X: ArrayLike) -> _PlotAxis:
    values = regressor.convert_features(X)
    series_indices = regressor.series_keys_.get_series_indices(values)
    values = values + regressor.scaler_.origins
    if regressor.time_ is None and len(regressor.periods_):
        direction = regressor.frequencies_[0] * regressor.periods_[0]
        return _PlotAxis(
            direction, values @ direction, series_indices, regressor.period_table()["feature"][0], False
        )
    index = regressor.time_ or 0
    is_date = regressor.scaler_.features[index].type == "date"
    direction = np.eye(values.shape[1])[index]
    return _PlotAxis(direction, values[:, index], series_indices, regressor.feature_names[index], is_date)


def _select_output(values: ArrayLike, output: int) -> ndarray:
    array = np.asarray(values, dtype=float)
    return array.reshape(len(array), -1)[:, output]


def _plot_points(ax: Axes, points: list[ndarray], color: str, label: str | None = None) -> None:
    size = 2.5 if len(points[0]) > 500 else 5
    ax.plot(*points, ".", markersize=size, markeredgewidth=0, rasterized=True, color=color, label=label)
