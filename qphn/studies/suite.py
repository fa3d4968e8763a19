"""The set of studies that ``qphn shots`` runs on a trained model."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pandas as pd

from qphn.studies.adaptation import noisy_training, recalibration
from qphn.studies.evaluation import Model
from qphn.studies.methods import compare_training_methods
from qphn.studies.metrics import Metric
from qphn.studies.noise_options import NO_NOISE, parse_noise_options
from qphn.studies.shots import error_bars, fewest_shots, shot_errors
from qphn.sweeps.runner import RunnerOptions
from qphn.training.data import Data

# The default learning rates of fit would move a trained model far from its minimum.
FINE_TUNING_RATES = {"quantum_lr": 1e-3, "classical_lr": 1e-5, "mixing_lr": 1e-3}
# The default standard errors, as fractions of the standard deviation of the exact predictions.
_ERROR_FRACTIONS = (0.1, 0.03, 0.01)


def run_shot_studies(
    model: Model,
    x: Data,
    y: Data | None,
    *,
    shots: Sequence[int],
    noise: Sequence[str],
    resilience: Sequence[int],
    metric: Metric,
    errors: Sequence[float],
    repeats: int,
    epochs: int | None,
    baselines: Mapping[str, Model],
    recalibrate: bool,
    shot_budgets: Sequence[int],
    seeds: int,
    **runner: Unpack[RunnerOptions],
) -> dict[str, pd.DataFrame]:
    """Return each study's table by the study's name, under ``noise`` and without noise.

    ``shot_errors``, ``error_bars`` and ``fewest_shots`` always run. ``epochs`` adds ``noisy_training``, of
    the model beside any ``baselines``; ``recalibrate`` adds ``recalibration``; and ``shot_budgets`` adds
    ``training_methods``. Those three need ``y``.
    """
    conditions: dict[str, Any] = {
        "noise": parse_noise_options(list(dict.fromkeys([NO_NOISE, *noise]))),
        "resilience": resilience,
    }
    bars = error_bars(model, x, shots=max(shots), **conditions)
    standard_deviation = bars.groupby("output")["exact"].std(ddof=0).max() or 1
    errors = errors or [float(f"{fraction * standard_deviation:.2g}") for fraction in _ERROR_FRACTIONS]
    required_shots = fewest_shots(model, x, errors, **conditions)
    options: dict[str, Any] = {**conditions, "metric": metric, **runner}
    tables = {
        "shot_errors": shot_errors(model, x, y, shots=shots, repeats=repeats, **options),
        "error_bars": bars,
        "fewest_shots": required_shots,
    }
    if y is None:
        return tables
    options["seeds"] = seeds
    if epochs is not None:
        models = {"model": model, **baselines} if baselines else model
        tables["noisy_training"] = noisy_training(
            models, x, y, shots=shots, epochs=epochs, training=FINE_TUNING_RATES, **options
        )
    if recalibrate:
        tables["recalibration"] = recalibration(model, x, y, shots=shots, **options)
    if shot_budgets:
        tables["training_methods"] = compare_training_methods(
            model, x, y, shot_budget=shot_budgets, training=FINE_TUNING_RATES, **options
        )
    return tables
