"""The result of an experiment."""

import functools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
lazy from matplotlib.figure import Figure

from qphn._utils.files import PathLike, write_atomically
from qphn.paper.claims import CLAIMS, Verdict
from qphn.paper.trials import Trial
from qphn.sweeps.runner import Sweep
from qphn.tables.writing import write_table
lazy from qphn.paper.figures import draw_figures
lazy from qphn.plots.style import render_png


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """An experiment's name, its runs, and the trials that they come from."""

    name: str
    sweep: Sweep
    trials: dict[str, Trial]

    @property
    def table(self) -> pd.DataFrame:
        """Each model's median, minimum and maximum MSE over the seeds, on each split of the data.

        In ``primacy`` the models are the MLP's learning rates, and median r and shares are given too.
        """
        runs = self.sweep.table
        if self.name == "primacy":
            runs = runs.assign(model=runs["classical_lr"].map("{:.0e}".format), train=runs["mse"])
        runs = runs.rename(columns={"train_mse": "train", "test_mse": "test"})
        errors = runs.melt("model", runs.columns.intersection(["train", "test"]), "split", "error").dropna()
        table = (
            errors.groupby(["model", "split"], sort=False)["error"]
            .agg(["median", "min", "max"])
            .reset_index()
        )
        if self.name == "primacy":
            table = table.join(runs.groupby("model")[["primacy", "quantum_share"]].median(), on="model")
        return table

    @property
    def medians(self) -> dict[str, float]:
        """Each model's median MSE: on the test points where there are any, and else in training."""
        return dict(self.table[["model", "median"]].itertuples(index=False))  # test rows come last

    @property
    def verdicts(self) -> pd.DataFrame:
        """Each of the paper's claims, with its verdict and the evidence."""
        return pd.DataFrame([judge(self.sweep.table) for judge in CLAIMS[self.name]], columns=Verdict._fields)

    @functools.cached_property
    def figures(self) -> dict[str, Figure]:
        """The counterparts of the paper's figures, named by its numbers, such as ``"fig3"``."""
        return draw_figures(self.name, self.sweep.runs, self.trials)

    def save(self, folder: PathLike) -> None:
        """Write ``runs.csv``, ``table.csv``, ``verdicts.csv``, ``failures.csv`` and the figures as PNG files.

        Args:
            folder: The output directory, which is created if needed.
        """
        tables = {"runs": self.sweep.table, "table": self.table, "verdicts": self.verdicts}
        for name, table in (tables | {"failures": self.sweep.failures}).items():
            write_table(table, Path(folder, f"{name}.csv"))
        for name, figure in self.figures.items():
            write_atomically(Path(folder, f"{name}.png"), render_png(figure))

    def __repr__(self) -> str:
        return f"Report({self.name!r}, {self.sweep!r})"

    def _repr_html_(self) -> str:
        tables = [table for table in (self.table, self.verdicts) if len(table)]
        return "".join(t.to_html(max_rows=12, index=False, float_format="{:.3g}".format) for t in tables)
