"""The figures of the HTML report."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, DateLocator
from matplotlib.figure import Figure

from qphn.estimators.regressor import PHNRegressor
from qphn.plots import estimators as plots
from qphn.plots import profiles
from qphn.tables.datasets import Dataset

MAX_POINT_COUNT = 3000
MAX_CYCLE_COUNT = 100
MAX_EFFECT_COUNT = 12
FULL_SIZE = (9, 3.4)
HALF_SIZE = (4.4, 3)
# For ticks that are years, months, days, hours, minutes or seconds apart.
DATE_LABELS = ["%Y", "%b\n%Y", "%d %b\n%Y", "%H:%M\n%d %b", "%H:%M", "%M:%S.%f"]


@dataclass(frozen=True)
class Image:
    """A figure as an SVG data URL, and its caption."""

    url: str
    caption: str


@dataclass(frozen=True)
class FigureRenderer:
    """Renders the figures of one regressor on some rows of a dataset.

    Attributes:
        regressor: The fitted regressor.
        dataset: The rows to show.
        periods: The main periods along the time, with a label for each.
    """

    regressor: PHNRegressor
    dataset: Dataset
    periods: dict[float, str]

    def render_predictions(self, caption: str) -> list[Image]:
        """Render the predictions over all rows; if those would be a solid block, also the last cycles."""
        X, y, time = self.dataset.X, self.dataset.y, self.dataset.time
        if time is None or not self._is_dense():
            return [_render_image(partial(plots.predictions, self.regressor, *self._sample_rows()), caption)]
        overview = partial(profiles.plot_overview, X[time], y, self.regressor.predict(X), list(self.periods))
        X, y, description = self._select_last_rows()
        return [
            _render_image(overview, f"{caption} Each point is a mean over an interval of time."),
            _render_image(
                partial(plots.predictions, self.regressor, X, y), f"A close view of {description}."
            ),
        ]

    def render_residuals(self) -> Image:
        """Render the residuals of a sample of the rows."""
        caption = "The residuals. A pattern here is one that neither branch fitted."
        return _render_image(partial(plots.residuals, self.regressor, *self._sample_rows()), caption)

    def render_branches(self) -> Image:
        """Render each branch's contribution."""
        X, _, description = (
            self._select_last_rows() if self._is_dense() else (*self._sample_rows(), "the data")
        )
        caption = (
            f"Each branch's contribution over {description}. With the mean, they add up to the prediction."
        )
        return _render_image(partial(plots.parts, self.regressor, X), caption)

    def render_profiles(self) -> list[Image]:
        """Render the mean cycle of each main period."""
        if not self.periods:
            return []
        X, y = self.dataset.X, self.dataset.y
        keys = [X[key] for key in self.dataset.series_keys]
        means = np.asarray(y.groupby(keys).transform("mean") if keys else 0)  # each series has its own level
        plot = partial(
            profiles.plot_profile, X[self.dataset.time], y - means, self.regressor.predict(X) - means
        )
        return [
            _render_image(partial(plot, period, list(self.periods)), f"The profile over {label}.")
            for period, label in sorted(self.periods.items())
        ]

    def render_effects(self) -> list[Image]:
        """Render the largest feature effects, in descending order and on one scale."""
        X = self.dataset.X
        effects = [
            profiles.compute_feature_effect(self.regressor, X, name)
            for name in X
            if name != self.dataset.time
        ]
        effects = sorted(effects, key=np.ptp, reverse=True)[:MAX_EFFECT_COUNT]
        limits = [value for effect in effects for value in (effect.min(), effect.max())]

        def plot_effect(effect: pd.Series, *, ax: Axes) -> None:
            profiles.plot_feature_effect(effect, str(self.dataset.y.name), ax=ax)
            ax.update_datalim([(0, limit) for limit in limits], updatex=False)
            ax.autoscale_view()

        return [
            _render_image(partial(plot_effect, effect), f"The effect of {effect.name}.", HALF_SIZE)
            for effect in effects
        ]

    def render_periodogram(self) -> Image:
        """Render the data's spectrum, with the circuit's sinusoids marked."""
        caption = "The spectrum of the data. An unmarked peak was not distinguished from noise or a trend."
        return _render_image(
            partial(plots.periodogram, self.regressor, self.dataset.X, self.dataset.y), caption
        )

    def _is_dense(self) -> bool:
        if self.dataset.time is None:
            return False
        span = np.ptp(profiles.convert_times(self.dataset.X[self.dataset.time]))
        has_many_cycles = span > MAX_CYCLE_COUNT * min(self.periods, default=span)
        return has_many_cycles or len(self.dataset.y) > MAX_POINT_COUNT or bool(self.dataset.series_keys)

    def _sample_rows(self) -> tuple[pd.DataFrame, pd.Series]:
        X = self.dataset.X.sample(min(len(self.dataset.y), MAX_POINT_COUNT), random_state=0)
        return X, self.dataset.y[X.index]

    def _select_last_rows(self) -> tuple[pd.DataFrame, pd.Series, str]:
        """Return the last cycles of the longest series, and a description of them."""
        X, series_name = self.dataset.X, ""
        if keys := list(self.dataset.series_keys):
            values = X[keys].value_counts().idxmax()
            X = X[(X[keys] == list(values)).all(axis=1)]
            series_name = " for " + ", ".join(
                f"{key} {value}" for key, value in zip(keys, values, strict=True)
            )
        X = X.sort_values(self.dataset.time)
        if self.periods:
            X = X[profiles.select_last_cycles(X[self.dataset.time], list(self.periods))]
            X = X.iloc[:: len(X) // (2 * MAX_POINT_COUNT) + 1]
        else:
            X = X.tail(MAX_POINT_COUNT // 10)
        return X, self.dataset.y[X.index], f"the last {'cycles' if self.periods else 'rows'}{series_name}"


def _render_image(plot: Callable[..., object], caption: str, size: tuple[float, float] = FULL_SIZE) -> Image:
    """Call ``plot(ax=...)``. Text stays text in the SVG, since the browser has fonts for every script."""
    figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "qphn"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot(ax=(ax := figure.add_subplot()))
        if isinstance(locator := ax.xaxis.get_major_locator(), DateLocator):
            formatter = ConciseDateFormatter(
                locator, formats=DATE_LABELS, zero_formats=DATE_LABELS, show_offset=False
            )
            ax.xaxis.set_major_formatter(formatter)
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    return Image("data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode(), caption)
