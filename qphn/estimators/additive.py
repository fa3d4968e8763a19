"""The additive model of one output: the quantum branch, an affine function, and a trend along the time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from sklearn.linear_model import RidgeCV

from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.harmonic.sinusoids import (
    HarmonicSeries,
    Sinusoids,
    compute_autocorrelation,
    fit_sinusoids,
    list_frequencies,
    whiten_noise,
)
from qphn.estimators.mlp_training import (
    compute_standardization,
)
from qphn.estimators.relu_network import ReLUNetwork, build_affine_network
from qphn.estimators.rows import sample_rows
from qphn.estimators.trend.smoothing import MAX_KNOTS, Curve, fit_smooth_curve

COARSE_KNOT_COUNT = 16
MAX_TOTAL_KNOTS = 1024  # over the series of a long-format table


@dataclass(frozen=True)
class RegressionProblem:
    """The training rows, and the options that all outputs share.

    Attributes:
        x: Scaled columns, in time order if there is a time.
        series_indices: Each row's series. Each series has its own trend.
        series_gates: For each series, the ``gate`` of ``build_piecewise_linear_network``.
        phase_frequencies: The frequencies whose phases the MLP sees.
        day_length: One day in scaled time, if the time holds dates.
        week_frequency: One cycle a week, likewise.
        use_mlp: With ``False``, the classical branch is a constant.
    """

    x: ndarray
    time_index: int | None
    series_indices: ndarray
    series_gates: ndarray
    phase_frequencies: ndarray
    day_length: float | None
    week_frequency: ndarray | None
    trend: str
    use_mlp: bool

    def select_rows(self, rows: ndarray | slice) -> RegressionProblem:
        """Return the problem on a subset of the rows."""
        return replace(self, x=self.x[rows], series_indices=self.series_indices[rows])

    @property
    def covariates(self) -> ndarray:
        """``x`` with zeros for the time."""
        return self.x * (np.arange(self.x.shape[1]) != self.time_index)

    @property
    def times(self) -> ndarray:
        """The time column."""
        return self.x[:, self.time_index]


@dataclass(frozen=True)
class AdditiveFit:
    """The quantum branch, an affine function, and the trend of each series."""

    harmonic: HarmonicModel
    affine: ReLUNetwork
    trends: Sequence[Curve] = ()

    def evaluate_classical(self, problem: RegressionProblem) -> ndarray:
        outputs = self.affine(problem.x)[:, 0]
        for index, trend in enumerate(self.trends):
            rows = problem.series_indices == index
            outputs[rows] += trend(problem.times[rows])
        return outputs

    def __call__(self, problem: RegressionProblem) -> ndarray:
        return self.harmonic(problem.x) + self.evaluate_classical(problem)


def initialize_model(series: Sequence[HarmonicSeries], problem: RegressionProblem) -> HarmonicModel:
    frequencies = list_frequencies(series, problem.x.shape[1])
    return HarmonicModel(
        series, Sinusoids(frequencies, np.zeros(len(frequencies), complex)), time_index=problem.time_index
    )


def fit_additive(
    problem: RegressionProblem, y: ndarray, model: HarmonicModel, max_knots: int = MAX_KNOTS
) -> AdditiveFit:
    """Refit the sinusoids of ``model`` under its sidebands and envelope, and then the classical part."""
    x, rows, rho = problem.x, sample_rows(len(y)), 0.0
    frequencies, envelope = model.sinusoids.frequencies, model.evaluate_envelope(x[rows])
    target = y[rows]
    if len(model.sidebands):
        target = target - replace(model, sinusoids=Sinusoids(frequencies, np.zeros(len(frequencies))))(
            x[rows]
        )
    fit = fit_sinusoids(x[rows], target, frequencies, envelope=envelope)
    if problem.time_index is not None:
        rho = compute_autocorrelation(fit.residual)
        fit = fit_sinusoids(x[rows], target, frequencies, rho, envelope)
    model = replace(model, sinusoids=fit.sinusoids)
    residual = y - model(x)

    slopes = np.zeros(x.shape[1])
    if problem.use_mlp and problem.covariates.any():
        center, scale = compute_standardization(x[rows])
        ridge = RidgeCV(np.logspace(-8, 4, 25)).fit(
            whiten_noise((x[rows] - center) * scale, rho), whiten_noise(residual[rows] - residual.mean(), rho)
        )
        slopes = ridge.coef_ * scale * (np.arange(x.shape[1]) != problem.time_index)
    residual -= x @ slopes
    affine = build_affine_network(slopes[:, None], residual.mean(keepdims=True))
    if problem.time_index is None or not problem.use_mlp:
        return AdditiveFit(model, affine)
    residual -= residual.mean()
    series_count = len(problem.series_gates)
    knot_count = min(max_knots, max(COARSE_KNOT_COUNT, MAX_TOTAL_KNOTS // series_count))
    masks = (problem.series_indices == index for index in range(series_count))
    return AdditiveFit(
        model, affine, [fit_smooth_curve(problem.times[m], residual[m], knot_count) for m in masks]
    )
