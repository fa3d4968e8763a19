"""A trained model under shots and noise: its error, its error bars, and the shots that it needs."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from qphn._utils.validation import check_integer, check_shots
from qphn.analysis.errors import compute_required_shots
from qphn.backends.simulator import Simulator
from qphn.noise.source import NoiseSource
from qphn.studies.evaluation import BackendFactory, Model, ModelEvaluation
from qphn.studies.metrics import Metric, get_metric_column
from qphn.studies.noise_options import (
    Integers,
    NoiseOptions,
    iterate_noise_grid,
    parse_counts,
    parse_noise_grid,
)
from qphn.sweeps.runner import RunnerOptions, sweep
from qphn.training.data import Data

DEFAULT_SHOTS = (10, 100, 1000, 10_000)
MAX_REPEATS = 100_000


def shot_errors(
    model: Model,
    x: Data,
    y: Data | None = None,
    *,
    shots: Integers = DEFAULT_SHOTS,
    noise: NoiseOptions = None,
    resilience: Integers = 0,
    metric: Metric = "mse",
    repeats: int = 50,
    seed: int = 0,
    backend: BackendFactory = Simulator,
    **runner: Unpack[RunnerOptions],
) -> pd.DataFrame:
    r"""Measure the error at each shot count, noise and resilience level, beside its analytic prediction.

    .. math:: \mathrm{MSE} = \underbrace{\overline{(\mu - y)^2}}_{\text{bias}^2} + \overline{\sigma^2} / n

    Args:
        model: Any module, or a fitted estimator. Its own backend is not used.
        x: The inputs, one row for each example.
        y: The targets or class labels; by default the exact predictions, so that all the error is from shots
            and noise.
        shots: The shot counts n.
        noise: A noise option, a list, or a dict by name. An option is ``None``, a device, a ``NoiseModel``,
            a fake device's name, or a string such as ``"depolarizing=0.01"`` or ``"readout=0.02"``.
        resilience: The mitigation levels: 0 for none, 1 for readout correction, 2 for zero-noise
            extrapolation too.
        metric: ``"mse"``, ``"accuracy"``, or a function of two arrays: the predictions, with shape
            ``(row_count, output_count)``, and the targets in that shape or the class indices.
        repeats: How many times every row is predicted.
        seed: Seeds the shots.
        backend: The class that samples: ``Simulator``, ``Aer``, or a ``functools.partial`` of either.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.

    Returns:
        A row for each ``noise``, ``resilience`` and ``shots``. It has the ``mse`` over the repeats and its
        standard error ``mse_error``; its unbiased terms ``bias2`` and ``variance``; those three as predicted,
        such as ``predicted_mse``; ``exact_mse``, with no shots or noise; and the ``shot_count`` of one pass
        over the rows, mitigation included. Another metric adds ``accuracy``, ``accuracy_error`` and
        ``exact_accuracy``, named ``metric`` for a function. With class labels, the MSE is against the exact
        outputs.
    """
    repeats = check_integer("repeats", repeats, 2, MAX_REPEATS)
    shot_counts, grid = parse_counts("shots", shots), parse_noise_grid(noise, resilience)
    evaluation = ModelEvaluation.from_model(model, x, y, metric, backend).with_threshold()
    exact = evaluation.predict()
    reference = exact if evaluation.has_labels else evaluation.targets
    single_shot_errors = {
        (name, level): evaluation.with_noise(source, resilience=level).compute_expected_errors(reference, 1)
        for name, source, level in iterate_noise_grid(grid)
    }
    measure = partial(_measure_errors, evaluation, reference, repeats)
    table = sweep(measure, {**grid, "shots": shot_counts}, seeds=[seed], **runner).table  # type: ignore[dict-item]
    predicted = pd.DataFrame(
        [single_shot_errors[key] for key in zip(table["noise"], table["resilience"], strict=True)]
    )
    variance = predicted["variance"] / table["shots"]
    table = table.drop(columns="seed").assign(
        predicted_mse=predicted["bias2"] + variance,
        predicted_bias2=predicted["bias2"],
        predicted_variance=variance,
        exact_mse=np.mean((exact - reference) ** 2),
    )
    return table.assign(**{f"exact_{get_metric_column(metric)}": evaluation.compute_metric(exact)})


def _measure_errors(
    evaluation: ModelEvaluation,
    reference: np.ndarray,
    repeats: int,
    *,
    noise: NoiseSource | None,
    resilience: int,
    shots: int,
    seed: int,
) -> dict[str, float]:
    noisy = evaluation.with_noise(noise, shots, seed, resilience)
    column = get_metric_column(evaluation.metric)
    samples = {name: np.empty(repeats) for name in ("mse", column)}
    mean, squared_deviations = np.zeros_like(reference), 0.0
    for index in range(repeats):  # Welford's running variance
        predictions = noisy.predict()
        samples[column][index] = noisy.compute_metric(predictions)
        samples["mse"][index] = np.mean((predictions - reference) ** 2)
        squared_deviations += np.mean((predictions - mean) ** 2) * index / (index + 1)
        mean += (predictions - mean) / (index + 1)
    columns: dict[str, float] = {}
    for name, values in samples.items():
        columns |= {name: values.mean(), f"{name}_error": values.std(ddof=1) / np.sqrt(repeats)}
    variance = squared_deviations / (repeats - 1)
    return columns | {
        "bias2": columns["mse"] - variance,
        "variance": variance,
        "shot_count": noisy.shot_count // repeats,
    }


def error_bars(
    model: Model, x: Data, *, shots: int, noise: NoiseOptions = None, resilience: Integers = 0
) -> pd.DataFrame:
    r"""Return each prediction's standard error, :math:`|s_q| \, \sigma_q / \sqrt{n}`, with no sampling.

    Args:
        model: Any module, or a fitted estimator.
        x: The inputs.
        shots: The shot count n.
        noise: The noise options, as for ``shot_errors``.
        resilience: The mitigation levels.

    Returns:
        A row for each ``noise``, ``resilience``, ``row`` and ``output``: the ``exact`` prediction, its
        ``mean`` under the noise, and its ``standard_error`` about that mean, which does not cover the bias.
    """
    shots, grid = check_shots(shots), parse_noise_grid(noise, resilience)
    evaluation = ModelEvaluation.from_model(model, x)
    exact, tables = evaluation.predict(), []
    rows, outputs = np.indices(exact.shape).reshape(2, -1)
    for name, source, level in iterate_noise_grid(grid):
        mean, variance = evaluation.with_noise(source, resilience=level).compute_moments()
        labels = {"noise": name, "resilience": level, "shots": shots, "row": rows, "output": outputs}
        values = {"exact": exact, "mean": mean, "standard_error": np.sqrt(variance / shots)}
        tables.append(pd.DataFrame(labels | {column: array.ravel() for column, array in values.items()}))
    return pd.concat(tables, ignore_index=True)


def fewest_shots(
    model: Model,
    x: Data,
    errors: float | Sequence[float],
    *,
    noise: NoiseOptions = None,
    resilience: Integers = 0,
) -> pd.DataFrame:
    r"""Return the fewest shots that keep every prediction's standard error within each of ``errors``.

    .. math:: n = \lceil \max_i \sigma_i^2 / \epsilon^2 \rceil

    Args:
        model: Any module, or a fitted estimator.
        x: The inputs.
        errors: The standard errors to reach, in the units of the predictions.
        noise: The noise options, as for ``shot_errors``.
        resilience: The mitigation levels.

    Returns:
        A row for each ``noise``, ``resilience`` and ``error``: the ``shots``, and the ``largest_bias`` of any
        prediction, which no number of shots removes.
    """
    grid, evaluation = parse_noise_grid(noise, resilience), ModelEvaluation.from_model(model, x)
    exact, rows = evaluation.predict(), []
    for name, source, level in iterate_noise_grid(grid):
        mean, variance = evaluation.with_noise(source, resilience=level).compute_moments()
        bias = np.abs(mean - exact).max()
        rows += [
            (name, level, error, compute_required_shots(variance.max(), error), bias)
            for error in np.ravel(errors)
        ]
    return pd.DataFrame(rows, columns=["noise", "resilience", "error", "shots", "largest_bias"])
