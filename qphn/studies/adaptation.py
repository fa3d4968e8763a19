"""Whether a model's classical part compensates for a noisy circuit, by training or by recalibration."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack

import pandas as pd
import torch
from torch import nn

from qphn._utils.validation import check_integer
from qphn.backends.simulator import Simulator
from qphn.nn.phn import PHN
from qphn.noise.source import NoiseSource
from qphn.studies.evaluation import BackendFactory, Model, ModelEvaluation
from qphn.studies.metrics import Metric, compute_cross_entropy
from qphn.studies.noise_options import Integers, NoiseOptions, parse_counts, parse_noise_grid
from qphn.studies.refit import recalibrate
from qphn.studies.tasks import ModelSource, TrainingTask
from qphn.sweeps.runner import RunnerOptions, sweep
from qphn.training.data import Data
from qphn.training.loop import fit_to_completion

_PHN_VARIANTS = ("quantum", "scaled", "phn")
_RECALIBRATION_VARIANTS = ("exact", "noisy", "control", "recalibrated")


def noisy_training(
    model: ModelSource | Mapping[str, ModelSource],
    x: Data,
    y: Data,
    *,
    shots: Integers | None = (100, 1000),
    noise: NoiseOptions = None,
    resilience: Integers = 0,
    metric: Metric = "mse",
    test: tuple[Data, Data] | None = None,
    epochs: int = 1000,
    training: Mapping[str, object] | None = None,
    seeds: Integers = 5,
    backend: BackendFactory = Simulator,
    **runner: Unpack[RunnerOptions],
) -> pd.DataFrame:
    """Train copies of one or several models under each shot count, noise and resilience level.

    A single PHN gives three models with the same initial weights: ``"phn"``; ``"quantum"``, with the MLP
    removed and s_q frozen; and ``"scaled"``, with the MLP removed and s_q trained. The last separates the
    effect of the MLP from that of s_q.

    Args:
        model: Any module or fitted estimator; a function that builds a module, which gives each seed its own
            initial weights; or a dict of these by name, each of which trains unmodified.
        x: The inputs.
        y: The targets, or class labels.
        shots: The shot counts; or ``None`` for exact values, which the table shows as infinite.
        noise: The noise options, as for ``shot_errors``.
        resilience: The mitigation levels.
        metric: As for ``shot_errors``. With class labels, the default loss is the cross-entropy.
        test: The inputs and targets to evaluate on; by default ``x`` and ``y``.
        epochs: The length of each run.
        training: Further options of ``fit``, such as learning rates. A model that is already trained
            needs far lower rates than the defaults.
        seeds: The seeds, or how many.
        backend: The class that samples, as for ``shot_errors``.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.

    Returns:
        A row for each ``noise``, ``resilience``, ``shots``, ``model`` and ``seed``, evaluated under the
        conditions of its training: the expected ``mse`` and its terms ``bias2`` and ``variance``, unless
        ``y`` holds labels; another metric's mean over 20 passes; a PHN's r and shares, of the noisy means;
        and the ``shot_count`` of training.
    """
    grid = parse_noise_grid(noise, resilience)
    shot_counts = {math.inf: None} if shots is None else parse_counts("shots", shots)
    options = {"epochs": check_integer("epochs", epochs), **(training or {})}
    models = {}
    for name, source in (model if isinstance(model, Mapping) else {"model": model}).items():
        task = TrainingTask.from_source(source, (x, y), test, metric, backend, grid)
        if isinstance(task.training.module, PHN) and not isinstance(model, Mapping):
            models = {variant: (task, variant) for variant in _PHN_VARIANTS}
        else:
            models[name] = (task, "unmodified")
    axes = {**grid, "shots": shot_counts, "model": models}
    return sweep(partial(_train_model, options), axes, seeds=seeds, **runner).table  # type: ignore[arg-type]


def _train_model(
    options: Mapping[str, object],
    *,
    noise: NoiseSource | None,
    resilience: int,
    shots: int | None,
    model: tuple[TrainingTask, str],
    seed: int,
) -> dict[str, float]:
    task, variant = model[0].initialize_model(), model[1]
    if isinstance(phn := task.training.module, PHN) and variant in ("quantum", "scaled"):
        nn.init.zeros_(phn.classical_weight.requires_grad_(False))
        phn.classical.requires_grad_(False)
        phn.quantum_weight.requires_grad_(variant == "scaled")
    history = fit_to_completion(
        task.make_noisy_model(noise, shots, seed, resilience), **task.get_fit_options(options)
    )
    return task.test.summarize_model(noise, shots, seed, resilience) | {
        "shot_count": history.shot_count.max(initial=0)
    }


def recalibration(
    model: Model,
    x: Data,
    y: Data,
    *,
    shots: Integers = 1000,
    noise: NoiseOptions = None,
    resilience: Integers = 0,
    metric: Metric = "mse",
    seeds: Integers = 5,
    backend: BackendFactory = Simulator,
    **runner: Unpack[RunnerOptions],
) -> pd.DataFrame:
    """Apply ``qphn.recalibrate`` on a random half of the rows, and evaluate on the other half.

    Args:
        model: A trained module with a ``QuantumLayer``, or a fitted estimator.
        x: The inputs.
        y: The targets, or class labels.
        shots: The shot counts.
        noise: The noise options, as for ``shot_errors``.
        resilience: The mitigation levels.
        metric: As for ``noisy_training``.
        seeds: The seeds of the splits and the shots, or how many.
        backend: The class that samples, as for ``shot_errors``.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.

    Returns:
        A table like that of ``noisy_training``. Its models are ``"exact"``, with no shots or noise;
        ``"noisy"``; ``"recalibrated"``; and ``"control"``, which is recalibrated on exact outputs and then
        run with the noise, and so shows the effect of further training alone.
    """
    grid, shot_counts = parse_noise_grid(noise, resilience), parse_counts("shots", shots)
    evaluation = TrainingTask.from_source(
        model, (x, y), None, metric, backend, grid
    ).training.with_threshold()
    if len(evaluation.x) < 6:
        raise ValueError(f"a recalibration study needs at least 6 rows, got {len(evaluation.x)}")
    axes = {**grid, "shots": shot_counts, "model": _RECALIBRATION_VARIANTS}
    return sweep(partial(_recalibrate_model, evaluation), axes, seeds=seeds, **runner).table  # type: ignore[arg-type]


def _recalibrate_model(
    evaluation: ModelEvaluation,
    *,
    noise: NoiseSource | None,
    resilience: int,
    shots: int,
    model: str,
    seed: int,
) -> dict[str, float]:
    training, test = map(evaluation.select_rows, torch.randperm(len(evaluation.x)).tensor_split(2))
    if model == "exact":
        return test.summarize_model(None, None, seed, 0)
    if model != "noisy":
        measured = training if model == "control" else training.with_noise(noise, shots, seed, resilience)
        # A single output that fits the labels 0 and 1 directly, not as a logit, is refitted by its MSE.
        loss = None if evaluation.threshold and evaluation.loss is compute_cross_entropy else evaluation.loss
        test = replace(test, module=recalibrate(measured.module, training.x, training.y, loss=loss))
    return test.summarize_model(noise, shots, seed, resilience)
