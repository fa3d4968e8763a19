"""The fit of both branches for one real-valued output, after the period search.

1. An additive model is fitted: sinusoids, an affine function, and a smooth trend along the time.
2. Its residual selects an envelope and product terms, and the sinusoids are pruned to the qubit limit.
3. An MLP over the other features and the phases fits what remains.
4. Steps 1 and 2 are repeated without what the MLP explains.
5. The trend is extrapolated, and the intervals are calibrated.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from qphn.estimators.additive import (
    COARSE_KNOT_COUNT,
    AdditiveFit,
    RegressionProblem,
    fit_additive,
    initialize_model,
)
from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.harmonic.selection import prune_sinusoids
from qphn.estimators.harmonic.sinusoids import (
    HarmonicSeries,
)
from qphn.estimators.interactions import add_envelope, add_products
from qphn.estimators.intervals import IntervalCalibration, calibrate_intervals
from qphn.estimators.mlp_training import (
    MLPFitResult,
    compute_squared_error,
    train_mlp,
)
from qphn.estimators.model_inputs import append_phases
from qphn.estimators.relu_network import ReLUNetwork, build_piecewise_linear_network
from qphn.estimators.rows import MAX_FOLD_SIZE, sample_rows, select_time_blocks, split_random_folds
from qphn.estimators.times import YEAR_DAYS
from qphn.estimators.trend.extrapolation import TrendExtrapolation, extrapolate_trend
from qphn.estimators.trend.smoothing import Curve

MIN_CALIBRATION_ROWS = 500
MAX_ANNUAL_SERIES = 10  # the annual rules add about 300 hidden units for each series


@dataclass(frozen=True)
class OutputFitResult:
    """The fit of one output.

    Attributes:
        network: The classical branch, over the scaled columns and, if it uses them, the phases.
        interval_scales: The factor on the interval widths of each series.
        residual_variance: The mean squared held-out residual.
    """

    harmonic: HarmonicModel
    network: ReLUNetwork
    calibration: IntervalCalibration
    interval_scales: ndarray
    residual_variance: float


def fit_output(
    problem: RegressionProblem,
    y: ndarray,
    series: Sequence[HarmonicSeries],
    random: np.random.RandomState,
    *,
    max_qubits: int,
    required_count: int,
    zero_level: float | None,
) -> OutputFitResult:
    """Fit one output.

    Args:
        problem: The rows and options.
        y: The standardized target.
        series: The result of the period search.
        random: The generator of validation rows and initial weights.
        max_qubits: The limit on sinusoids.
        required_count: How many leading ``series`` the user gave. Their fundamentals are never pruned.
        zero_level: The standardized value of a zero target, if the season may be multiplicative.
    """
    sample_index = sample_rows(len(y))
    sample, sample_y = problem.select_rows(sample_index), y[sample_index]
    base_fit, envelope = fit_additive(sample, sample_y, initialize_model(series, problem)), None
    if series and len(base_fit.trends) == 1 and zero_level is not None:
        base_fit, envelope = add_envelope(sample, sample_y, base_fit, zero_level)

    def select_terms(target: ndarray, fit: AdditiveFit) -> AdditiveFit:
        fit = add_products(sample, target, fit, required_count)
        if len(fit.harmonic.sinusoids.amplitudes) <= max_qubits:
            return fit
        return fit_additive(
            sample, target, prune_sinusoids(fit.harmonic, sample.x, max_qubits, required_count)
        )

    fit = select_terms(sample_y, base_fit)
    folds = split_random_folds(len(sample_y), random)
    is_blocked = problem.time_index is not None and len(problem.phase_frequencies) > 0
    validation_rows = select_time_blocks(len(sample_y)) if is_blocked else folds[0]
    calibration_y = sample_y
    if mlp := _train_residual_mlp(sample, sample_y, fit, validation_rows, random):
        inputs = append_phases(problem.x, problem.phase_frequencies)
        calibration_y = sample_y - mlp.validated_network(inputs[sample_index])[:, 0]
        folds = [random.permutation(validation_rows)[:MAX_FOLD_SIZE]]
        y = y - mlp.network(inputs)[:, 0]
        if problem.time_index is not None:
            fit = select_terms(y[sample_index], fit_additive(sample, y[sample_index], base_fit.harmonic))
    held_out, residuals = _compute_held_out_residuals(sample, calibration_y, fit.harmonic, folds)
    if len(y) > len(sample_y):
        fit = fit_additive(problem, y, fit.harmonic)

    harmonic, network = fit.harmonic, fit.affine + mlp.network if mlp else fit.affine
    trends = _extrapolate_trends(problem, y, fit)
    if problem.use_mlp:
        for trend, gate in zip(trends, problem.series_gates, strict=False):  # with no time, there is no trend
            network += build_piecewise_linear_network(
                trend.curve, np.eye(len(gate))[problem.time_index], gate
            )
    if envelope is not None:
        harmonic = replace(harmonic, envelope=envelope.extend_curve(trends[0].curve, problem.times))
    calibration, scales = _calibrate_series(problem, sample.series_indices[held_out], residuals, trends)
    return OutputFitResult(harmonic, network, calibration, scales, float(np.mean(residuals**2)))


def _train_residual_mlp(
    problem: RegressionProblem,
    y: ndarray,
    fit: AdditiveFit,
    validation_rows: ndarray,
    random: np.random.RandomState,
) -> MLPFitResult | None:
    """Train the MLP on the residual of ``fit``, if it has inputs that can interact."""
    if not problem.use_mlp or not (problem.covariates.any() or len(fit.harmonic.sidebands)):
        return None
    if fit.trends:  # a flexible trend would absorb the effect of slowly varying inputs
        fit = fit_additive(problem, y, fit.harmonic, COARSE_KNOT_COUNT)
    residual = (y - fit(problem))[:, None]
    scale = float(residual.std())
    if scale < 1e-6:
        return None
    inputs = append_phases(problem.x, problem.phase_frequencies)
    inputs[:, : problem.x.shape[1]] = problem.covariates
    result = train_mlp(inputs, residual / scale, 0 * residual, compute_squared_error, validation_rows, random)
    if result is None:
        return None
    return MLPFitResult(result.network.scale_outputs(scale), result.validated_network.scale_outputs(scale))


def _extrapolate_trends(problem: RegressionProblem, y: ndarray, fit: AdditiveFit) -> list[TrendExtrapolation]:
    """Return the trend of each series. With no MLP it is constant, and serves only the intervals."""
    if problem.time_index is None:
        return []
    aperiodic = y - fit.harmonic(problem.x) - fit.affine(problem.x)[:, 0]
    series_count, year = len(problem.series_gates), np.inf
    if problem.day_length is not None and series_count <= MAX_ANNUAL_SERIES:
        year = YEAR_DAYS * problem.day_length
    trends = []
    for index in range(series_count):
        rows = problem.series_indices == index
        times = problem.times[rows]
        if problem.use_mlp:
            trends.append(extrapolate_trend(times, aperiodic[rows], fit.trends[index], problem.trend, year))
        else:
            trends.append(
                extrapolate_trend(times, aperiodic[rows], Curve(times[[0, -1]], np.zeros(2)), "mean")
            )
    return trends


def _compute_held_out_residuals(
    problem: RegressionProblem, y: ndarray, model: HarmonicModel, folds: list[ndarray]
) -> tuple[ndarray, ndarray]:
    """Refit the additive model without each fold. Return the held-out rows and their residuals."""
    folds = folds[: math.ceil(MIN_CALIBRATION_ROWS / len(folds[0]))]
    residuals = []
    for fold in folds:
        training_rows = np.delete(np.arange(len(y)), fold)
        fit = fit_additive(problem.select_rows(training_rows), y[training_rows], model)
        residuals.append(y[fold] - fit(problem.select_rows(fold)))
    # The sidebands were fitted to all rows, so correct their optimism by Akaike's final prediction error.
    parameter_count = 2 * len(model.sidebands)
    correction = math.sqrt((len(y) + parameter_count) / (len(y) - parameter_count))
    return np.concatenate(folds), correction * np.concatenate(residuals)


def _calibrate_series(
    problem: RegressionProblem,
    series_indices: ndarray,
    residuals: ndarray,
    trends: Sequence[TrendExtrapolation],
) -> tuple[IntervalCalibration, ndarray]:
    """Return the intervals that all series share, and each one's factor: its relative RMS residual."""
    squares = residuals**2 / np.mean(residuals**2) if residuals.any() else np.ones(len(residuals))
    sums, counts = (
        np.bincount(series_indices, weights, len(problem.series_gates)) for weights in (squares, None)
    )
    scales = np.sqrt((sums + 0.25) / (counts + 0.25))  # the prior gives 1 to a series with no held-out row
    horizons = np.concatenate([[], *(trend.horizons for trend in trends)])
    errors = np.concatenate([[], *(trend.errors / scales[index] for index, trend in enumerate(trends))])
    return calibrate_intervals(residuals / scales[series_indices], horizons, errors), scales
