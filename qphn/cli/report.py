"""The result of ``qphn fit``: as sentences and tables, as JSON, and as one self-contained web page."""

from dataclasses import dataclass
from importlib import resources

import jinja2
import pandas as pd

from qphn._utils.durations import format_duration
from qphn.cli.output import format_cell
from qphn.cli.report_figures import FigureRenderer
from qphn.estimators.comparison import Comparison
from qphn.estimators.period_changes import find_period_changes
from qphn.estimators.regressor import PHNRegressor
from qphn.tables.datasets import Dataset

MAX_PROFILE_COUNT = 4
MAX_PRODUCT_COUNT = 10


@dataclass(frozen=True)
class FitReport:
    """The result of ``qphn fit``.

    Attributes:
        dataset: The rows and columns that were used.
        notes: Sentences on the rows and columns that were skipped or reinterpreted.
        comparison: The test on a fifth of the rows.
        regressor: The fit to all rows.
    """

    dataset: Dataset
    notes: list[str]
    comparison: Comparison
    regressor: PHNRegressor

    @property
    def row_summary(self) -> str:
        count = self.dataset.skipped_row_count
        skipped = f"; {count:,} with an empty target or feature skipped" if count else ""
        return f"{len(self.dataset.y):,} rows used{skipped}."

    @property
    def test_description(self) -> str:
        selection = "the latest" if self.dataset.time else "a random"
        return f"{selection} fifth, {self.comparison.held_out.sum():,} rows"

    @property
    def model_labels(self) -> dict[str, str]:
        season = self._format_period(self.comparison.seasonal_period or 0, self.dataset.time)
        return {
            "phn": "PHN",
            "quantum": "circuit alone",
            "classical": "MLP alone",
            "naive": f"{'last value' if self.dataset.time else 'mean'} (naive)",
            "seasonal_naive": f"seasonal naive ({season})",
        }

    @property
    def error_table(self) -> pd.DataFrame:
        mse = pd.Series(self.comparison.mse).rename(self.model_labels)
        return pd.DataFrame({"model": mse.index, "test MSE": mse, "RMSE": mse**0.5})

    @property
    def period_table(self) -> pd.DataFrame:
        table = self.regressor.period_table()
        return table.assign(period=self._format_periods(table), share=table["share"].map(_format_share))

    @property
    def product_table(self) -> pd.DataFrame:
        table = self.regressor.product_table().head(MAX_PRODUCT_COUNT)
        labels = dict(zip(self.regressor.periods_, self.period_table["period"], strict=True))
        products = [f"{labels[row.period]} × {labels[row.other_period]}" for row in table.itertuples()]
        shares = table["share"].map(_format_share)
        return pd.DataFrame({"periods": products, "amplitude": table["amplitude"], "share": shares})

    @property
    def verdict(self) -> str:
        if names := self.dataset.leaking_features:
            return (
                f"The target can be computed from {', '.join(map(repr, names))}, so the test says nothing "
                "about forecasts. Leave those features out unless they are known before the target is."
            )
        best, mse = self.comparison.best, self.comparison.mse
        coverage = f"Its 90% intervals covered {self.comparison.coverage:.0%} of the test rows."
        if best != "phn":
            label = self.model_labels[best]
            return f"The PHN is not the best here: the {label} has a lower test error. {coverage}"
        if mse["phn"] >= 0.999 * mse["classical"]:
            return f"The PHN does as well as the MLP alone: the circuit adds nothing here. {coverage}"
        return f"The PHN has the lowest test error. {coverage}"

    @property
    def refit_notice(self) -> str | None:
        """A sentence on how the saved model's periods differ from the tested model's, if they do."""
        lost, new = find_period_changes(self.comparison.tested.period_table(), self.regressor.period_table())
        changes = [
            f"{verb} {', '.join(self._format_periods(table))}"
            for verb, table in (("adds", new), ("drops", lost))
            if len(table)
        ]
        if not changes:
            return None
        return (
            f"The refit on all rows found other periods than the tested fit: it {' and '.join(changes)}. "
            "The test errors may not hold for the saved model."
        )

    def to_dict(self) -> dict[str, object]:
        """Return the object that ``--json`` prints."""
        mse = dict(self.comparison.mse)
        return {
            "target": self.dataset.y.name,
            "features": list(self.dataset.X.columns),
            "time": self.dataset.time,
            "series_keys": list(self.dataset.series_keys),
            "leaking_features": list(self.dataset.leaking_features),
            "rows": len(self.dataset.y),
            "skipped_rows": self.dataset.skipped_row_count,
            "test_rows": int(self.comparison.held_out.sum()),
            "naive_mse": mse.pop("naive"),
            "seasonal_naive_mse": mse.pop("seasonal_naive", None),
            "test_mse": mse,
            "best": self.comparison.best,
            "coverage": self.comparison.coverage,
            "periods": self.regressor.periods_.tolist(),
            "tested_periods": self.comparison.tested.periods_.tolist(),
            "waves": self.regressor.period_table().to_dict("records"),
            "notes": [*self.notes, *filter(None, [self.refit_notice])],
        }

    def render_html(self) -> str:
        """Return the report as a page that loads no other file and runs no script."""
        periods = self._get_main_periods()
        tested = FigureRenderer(
            self.comparison.tested, self.dataset.select_rows(self.comparison.held_out), periods
        )
        saved = FigureRenderer(self.regressor, self.dataset, periods)
        source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
        return template.render(report=self, tested=tested, saved=saved, format_cell=format_cell)

    def _get_main_periods(self) -> dict[float, str]:
        """Return the strongest fundamental periods along the time, with their labels."""
        if (time := self.dataset.time) is None:
            return {}
        frequencies = self.regressor.fundamental_frequencies_
        is_along_time = ((frequencies != 0) == (self.dataset.X.columns == time)).all(axis=1)
        periods = self.regressor.fundamental_periods_[is_along_time][:MAX_PROFILE_COUNT]
        return {period: self._format_period(period, time) for period in periods}

    def _format_periods(self, table: pd.DataFrame) -> list[str]:
        return list(map(self._format_period, table["period"], table["feature"], strict=True))

    def _format_period(self, period: float, feature: str | None) -> str:
        is_date = feature in self.dataset.X and self.dataset.X[feature].dtype.kind == "M"
        return format_duration(period) if is_date else f"{period:.5g}"


def _format_share(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{share:.0%}"
