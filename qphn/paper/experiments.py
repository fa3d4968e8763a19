"""The eight experiments: what each trains, and the call that runs one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from torch import nn

from qphn.paper import datasets, models
from qphn.paper.claims import CLAIMS
from qphn.paper.report import Report
from qphn.paper.schedules import SCHEDULES, Schedule, step
from qphn.paper.trials import Trial, compare
from qphn.studies.rates import primacy_sweep
from qphn.sweeps.runner import RunnerOptions

EXPERIMENTS = tuple(CLAIMS)
OUTPUT_ACTIVATIONS = ("tanh", "sigmoid")


def run(
    experiment: str,
    *,
    output: str = "tanh",
    epochs: int | None = None,
    seeds: int | Sequence[int] = 5,
    **runner: Unpack[RunnerOptions],
) -> Report:
    """Run one of ``EXPERIMENTS``, and return its table, verdicts and figures.

    Args:
        experiment: Its name.
        output: The MLP's last activation: ``"tanh"``, or ``"sigmoid"`` as the paper states.
        epochs: The epochs of every run, instead of the paper's 1,000 in 1D and 10,000 in 2D.
        seeds: The seeds, or how many.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.
    """
    check_experiment(experiment, output)
    overrides: dict[str, Any] = {} if epochs is None else {"epochs": epochs}
    if experiment == "primacy":
        data, build = datasets.one_dimensional(), partial(models.phn, output=output)
        return Report(
            experiment, primacy_sweep(build, data.x, data.y, seeds=seeds, **overrides, **runner), {}
        )
    trials = {name: replace(trial, **overrides) for name, trial in trials_of(experiment, output).items()}
    return Report(experiment, compare(trials, seeds=seeds, **runner), trials)


def check_experiment(experiment: str, output: str) -> None:
    """Raise ``ValueError`` for an unknown experiment or output activation."""
    if experiment not in EXPERIMENTS:
        raise ValueError(f"there is no experiment {experiment!r}; choose from {', '.join(EXPERIMENTS)}")
    if output not in OUTPUT_ACTIVATIONS:
        raise ValueError(f"the MLP's output must be {' or '.join(OUTPUT_ACTIVATIONS)}, got {output!r}")


def trials_of(experiment: str, output: str = "tanh") -> dict[str, Trial]:
    """Return an experiment's trials by name, to change with ``dataclasses.replace`` and ``compare``.

    Args:
        experiment: One of ``EXPERIMENTS``, except ``"primacy"``.
        output: The MLP's last activation: ``"tanh"`` or ``"sigmoid"``.
    """
    check_experiment(experiment, output)
    data_1d = datasets.one_dimensional()

    def make_trials(
        data: datasets.Dataset, suffix: str = "", epochs: int = 1000, schedule: Schedule | None = None
    ) -> dict[str, Trial]:
        features = data.x.shape[1]
        builders: dict[str, Callable[[], nn.Module]] = {
            "quantum": partial(models.quantum, features),
            "classical": partial(models.classical, features, output=output),
            "phn": partial(models.phn, features, output=output),
        }
        return {name + suffix: Trial(build, data, epochs, schedule) for name, build in builders.items()}

    trials_1d = make_trials(data_1d)
    trials_2d = make_trials(datasets.two_dimensional(), epochs=10_000, schedule=step)
    by_experiment = {
        "1d": trials_1d,
        "2d": trials_2d,
        "sequential": {
            "quantum_then_classical": Trial(partial(models.quantum_then_classical, output=output), data_1d),
            "classical_then_quantum": Trial(partial(models.classical_then_quantum, output=output), data_1d),
            "phn": trials_1d["phn"],
        },
        "doubled": {
            "two_circuits": Trial(models.two_circuits, data_1d),
            "wide_classical": Trial(partial(models.classical, hidden=512, output=output), data_1d),
            "phn": trials_1d["phn"],
        },
        "high-frequency": make_trials(datasets.high_frequency())
        | make_trials(datasets.high_frequency(stretch=8), "_x8"),
        "extrapolation": make_trials(datasets.extrapolation()),
        "schedulers": {
            f"{dimension}_{name}": replace(trials["phn"], schedule=schedule)
            for dimension, trials in (("1d", trials_1d), ("2d", trials_2d))
            for name, schedule in SCHEDULES.items()
        },
    }
    if experiment not in by_experiment:
        raise ValueError(
            f"{experiment} is a sweep of learning rates: change it through studies.primacy_sweep"
        )
    return by_experiment[experiment]
