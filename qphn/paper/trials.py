"""A trial is a model, its data and its training. Every experiment but ``primacy`` is a few trials."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import torch
from torch import nn

from qphn._utils.validation import check_integer
from qphn.nn.phn import PHN
from qphn.paper.datasets import Dataset
from qphn.paper.schedules import Schedule
from qphn.studies.metrics import compute_branch_metrics, compute_mse
from qphn.sweeps.runner import RunnerOptions, Sweep, sweep
from qphn.training.data import convert_inputs
from qphn.training.history import History
from qphn.training.loop import fit_to_completion


@dataclass(frozen=True)
class Trial:
    """A model to train with Adam at the paper's rates.

    Attributes:
        build: A function that builds the model, from torch's generator.
        data: The rows to train on, and any to test on.
        epochs: The number of full-batch steps.
        schedule: One of ``paper.schedules``, or ``None`` for constant rates.
    """

    build: Callable[[], nn.Module]
    data: Dataset
    epochs: int = 1000
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        check_integer("epochs", self.epochs)


def compare(
    trials: Mapping[str, Trial], *, seeds: int | Sequence[int] = 5, **runner: Unpack[RunnerOptions]
) -> Sweep:
    """Run each trial with each seed.

    Args:
        trials: The trials by name.
        seeds: The seeds, or how many.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.

    Returns:
        A sweep whose table has ``model``, ``seed``, ``parameters``, the final ``train_mse`` and ``test_mse``,
        and a PHN's r and shares. Its ``runs`` also hold ``loss_curve``, and the ``prediction`` at the
        training and test inputs.
    """
    return sweep(_run_trial, {"model": trials}, seeds=seeds, **runner)


def train_trial(trial: Trial) -> tuple[nn.Module, History]:
    """Build the trial's model from torch's current random state, and train it."""
    model, schedule = trial.build(), trial.schedule
    scheduler = None if schedule is None else lambda optimizer: schedule(optimizer, trial.epochs)
    return model, fit_to_completion(model, trial.data.x, trial.data.y, trial.epochs, scheduler=scheduler)


def _run_trial(model: Trial, seed: int) -> dict[str, object]:
    data = model.data
    network, history = train_trial(model)
    splits = {"train": (data.x, data.y)} | ({"test": data.test} if data.test else {})
    result: dict[str, object] = {"parameters": sum(weight.numel() for weight in network.parameters())}
    result |= {f"{name}_mse": compute_mse(network, x, y) for name, (x, y) in splits.items()}
    if isinstance(network, PHN):
        result |= compute_branch_metrics(network, data.x)
    prediction = torch.cat([network(convert_inputs(network, x)) for x, _ in splits.values()])
    return result | {"loss_curve": history.loss, "prediction": prediction}
