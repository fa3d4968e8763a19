"""``sweep``: a function, run on a grid of settings and seeds."""

import contextlib
import itertools
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from qphn._utils.archive import read_archive, write_archive
from qphn._utils.files import PathLike
from qphn._utils.validation import check_integer
from qphn.sweeps.isolation import Failure, Outcome, run_isolated, serialize_function
from qphn.sweeps.keys import compute_cache_key
from qphn.sweeps.workers import run_in_processes, run_on_cluster
from qphn.tables.writing import write_table

FORMAT_VERSION = 1
MAX_RUNS = 100_000


class RunnerOptions(TypedDict, total=False):
    """The options of ``sweep`` that studies and experiments pass on."""

    jobs: int | None
    dask: str | None
    store: PathLike | None
    progress: bool | None


class _Setting(NamedTuple):
    name: str
    label: object
    value: object


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The results of a sweep, in the grid's order.

    Attributes:
        runs: A row for each finished run: its settings, its ``seed``, and all that it returned.
        failures: A row for each other run: its settings, ``seed``, ``error`` and ``traceback``.
    """

    runs: pd.DataFrame
    failures: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The tidy table: ``runs`` without the columns that hold arrays."""
        has_arrays = self.runs.map(lambda cell: isinstance(cell, np.ndarray)).any()
        return self.runs.loc[:, ~has_arrays]

    def to_csv(self, path: PathLike) -> None:
        """Write ``table`` to the CSV file ``path``."""
        write_table(self.table, path)

    def __repr__(self) -> str:
        return f"Sweep({len(self.runs)} runs, {len(self.failures)} failed)"

    def _repr_html_(self) -> str:
        return f"<p>{self!r}</p>" + self.table.to_html(max_rows=10, index=False, float_format="{:.4g}".format)


def sweep(
    function: Callable[..., Mapping[str, object]],
    grid: Mapping[str, Iterable[object]],
    *,
    seeds: int | Sequence[int] = 5,
    jobs: int | None = None,
    dask: str | None = None,
    store: PathLike | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Call ``function(seed=seed, **settings)`` for every combination of settings, with every seed.

    Each run has one thread, its own copy of the function and the settings, and torch's and numpy's global
    generators seeded with its seed, so results do not depend on where it ran. A run that fails is reported
    in a warning and in ``failures``; only if all fail is that an error.

    Args:
        function: Returns a dict of numbers, text and arrays. Bind fixed arguments with ``functools.partial``.
        grid: Each argument's values. If they are a dict, the table shows its keys as labels.
        seeds: The seeds, or how many, counting from 0.
        jobs: The number of local processes; by default one for each core. With 1, runs stay in this process.
        dask: The address of a Dask scheduler to run on instead.
        store: A directory in which each run is stored as it ends. A stored run is not repeated.
        progress: Whether to show a bar; by default, in terminals.

    Returns:
        The results and the failures, in the order of the grid.
    """
    if jobs is not None:
        jobs = check_integer("jobs", jobs)
        if dask:
            raise ValueError(f"jobs must be left out with Dask, got jobs={jobs} and dask={dask!r}")
    axes, seeds, dtype = _expand_grid(grid), _expand_seeds(seeds), torch.get_default_dtype()
    if (run_count := math.prod([len(seeds), *map(len, axes)])) > MAX_RUNS:
        raise ValueError(f"the sweep has {run_count:,} runs, and the limit is {MAX_RUNS:,}: split the grid")
    if store is not None:  # fail before any run if the directory cannot be created
        Path(store).mkdir(parents=True, exist_ok=True)
    labels, paths, tasks = [], [], []
    for settings in itertools.product(*axes):
        call = partial(function, **{setting.name: setting.value for setting in settings})
        serialized_call = serialize_function(call)
        key = None if store is None else compute_cache_key((FORMAT_VERSION, dtype, call))
        for seed in seeds:
            labels.append({setting.name: setting.label for setting in settings} | {"seed": seed})
            paths.append(None if store is None else Path(store, f"{key}-{seed}.run"))
            tasks.append(partial(run_isolated, serialized_call, seed, dtype, os.getpid()))
    outcomes = _read_stored_runs(paths)
    pending = {index: task for index, task in enumerate(tasks) if index not in outcomes}
    finished = (
        run_on_cluster(pending, dask) if dask else run_in_processes(pending, jobs if run_count > 1 else 1)
    )
    show_progress = sys.stderr.isatty() if progress is None else progress
    with tqdm(total=run_count, initial=len(outcomes), unit="run", disable=not show_progress) as progress_bar:
        for index, outcome in finished:
            if (path := paths[index]) and not isinstance(outcome, Failure):
                write_archive(path, "run", FORMAT_VERSION, outcome)
            outcomes[index] = outcome
            progress_bar.update()
    return _collect_outcomes(labels, [outcomes[index] for index in range(run_count)])


def _expand_grid(grid: Mapping[str, Iterable[object]]) -> list[list[_Setting]]:
    axes = []
    for name, values in grid.items():
        if name == "seed":
            raise ValueError("seed cannot be in the grid: pass seeds=")
        labels = [] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
        if not labels:
            raise ValueError(f"{name} must be a list of at least one value, got {values!r}")
        axes.append(
            [
                _Setting(name, label, values[label] if isinstance(values, Mapping) else label)
                for label in labels
            ]
        )
    return axes


def _expand_seeds(seeds: int | Sequence[int]) -> Sequence[int]:
    if not isinstance(seeds, Iterable):
        return range(check_integer("seeds", seeds))
    checked = [check_integer("each of seeds", seed, 0, 2**32 - 1) for seed in seeds]
    if not checked or len(set(checked)) < len(checked):
        raise ValueError(f"seeds must be a count, or a list of different whole numbers, got {seeds}")
    return checked


def _read_stored_runs(paths: Sequence[Path | None]) -> dict[int, Outcome]:
    """Return the stored results by index. A missing or damaged file is skipped, and its run repeated."""
    outcomes = {}
    for index, path in enumerate(paths):
        if path is not None:
            with contextlib.suppress(FileNotFoundError, ValueError):
                outcomes[index] = read_archive(path, "run", FORMAT_VERSION)
    return outcomes


def _collect_outcomes(labels: list[dict[str, object]], outcomes: list[Outcome]) -> Sweep:
    runs, failures = [], []
    for label, outcome in zip(labels, outcomes, strict=True):
        if isinstance(outcome, Failure):
            failures.append(label | outcome._asdict())
        else:
            runs.append(label | {name: value for name, value in outcome.items() if name not in label})
    if failures:
        settings = ", ".join(f"{name}={failures[0][name]}" for name in labels[0])
        message = (
            f"{len(failures)} of {len(labels)} runs failed; the first ({settings}): {failures[0]['error']}"
        )
        if not runs:
            error = ValueError(message)
            error.add_note(str(failures[0]["traceback"]))
            raise error
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return Sweep(pd.DataFrame(runs), pd.DataFrame(failures, columns=[*labels[0], *Failure._fields]))
