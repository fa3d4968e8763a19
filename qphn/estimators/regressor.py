"""A parallel hybrid network for regression, with scikit-learn's conventions."""

from typing import Literal, Self, final

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from qphn._utils.validation import check_choice
from qphn.estimators.additive import RegressionProblem
from qphn.estimators.base import Periods, PHNEstimator
from qphn.estimators.custom_circuit import train_circuit
from qphn.estimators.features import SeriesKeys
from qphn.estimators.harmonic.selection import add_modulators
from qphn.estimators.harmonic.sinusoids import HarmonicSeries, count_cycles
from qphn.estimators.intervals import IntervalCalibration
from qphn.estimators.model_inputs import select_phase_frequencies
from qphn.estimators.regression import OutputFitResult, fit_output
from qphn.estimators.relu_network import stack_outputs
from qphn.estimators.rows import order_rows
from qphn.estimators.threads import limit_blas_threads
from qphn.estimators.times import (
    MAX_FUTURE_STEPS,
    Duration,
    estimate_spacing,
    generate_future_dates,
    generate_future_numbers,
)
from qphn.estimators.trend.extrapolation import MIN_DISTINCT_TIMES, TREND_PRIORS
from qphn.nn.layer import QuantumLayer

MAX_SERIES_COUNT = 100
NOISELESS_VARIANCE = 1e-4  # relative to the target's


@final
class PHNRegressor(MultiOutputMixin, RegressorMixin, PHNEstimator):
    r"""A PHN that finds its own periods, and needs no tuning.

    .. math:: y = \sum_k A_k \cos(2 \pi f_k \cdot x + \varphi_k) + \text{products} + \mathrm{MLP}(x)

    The circuit computes the sinusoids, with one qubit each, and their products, as two-qubit observables.
    That is a harmonic regression, which a classical computer does as well: there is no quantum advantage.

    ``X`` is an array, or a DataFrame of numbers, dates, booleans and categories. Rows may be unevenly
    spaced and in any order.

    Args:
        periods: Periods known in advance, such as ``11``, ``"1y"`` or ``["1d", "1w"]``; with several
            features, ``{feature: periods}``. Their harmonics and further periods are still searched for.
        max_periods: The limit on sinusoids, and so on qubits, for each output. ``"auto"`` is one for every
            100 rows, from 16 to 64. With 0, the MLP fits alone.
        time: The feature that has a trend and can be forecast along. ``"auto"`` takes the first column of
            dates, or the only feature.
        trend: The MLP's extrapolation in time: ``"linear"`` follows the line through all the data,
            ``"level"`` holds the last level, ``"mean"`` returns to the mean, and ``"auto"`` backtests.
        nonnegative: Whether to clip predictions and intervals at 0. ``"auto"`` does so for a target that was
            never negative.
        circuit: A ``QuantumCircuit`` or ``QuantumLayer`` to train in place of the harmonic circuit, with an
            input for each feature. An input advances by 2π in its feature's strongest period, or else
            over the data. If that leaves the domain of an angle such as ``arccos(x)``, it is not scaled.
        mlp: With ``False``, the circuit fits alone, beside a constant.
        random_state: The seed for held-out rows and initial weights.

    The fitted attributes are those of :class:`~qphn.estimators.base.PHNEstimator`.
    """

    single_output_: bool
    series_keys_: SeriesKeys
    calibrations_: list[IntervalCalibration]
    interval_scales_: ndarray
    spacing_: float | None

    def __init__(
        self,
        *,
        periods: Periods = None,
        max_periods: int | Literal["auto"] = "auto",
        time: int | str | None = "auto",
        trend: str = "auto",
        nonnegative: bool | Literal["auto"] = "auto",
        circuit: QuantumCircuit | QuantumLayer | None = None,
        mlp: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        super().__init__(
            periods=periods,
            max_periods=max_periods,
            time=time,
            circuit=circuit,
            mlp=mlp,
            random_state=random_state,
        )
        self.trend = trend
        self.nonnegative = nonnegative

    @limit_blas_threads()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the periods and fit both branches.

        Args:
            X: Features, with shape ``(row_count, feature_count)``.
            y: Targets, with shape ``(row_count,)`` or ``(row_count, output_count)``. Each output gets its
                own sinusoids and hidden units.
        """
        check_choice("trend", self.trend, list(TREND_PRIORS))
        check_choice("nonnegative", self.nonnegative, ["auto", True, False])
        names = list(getattr(y, "columns", [getattr(y, "name", None) or "y"]))
        values, targets = self._fit_features(X, y, multi_output=True, y_numeric=True)
        if self.trend != "auto" and self.time_ is None:
            raise ValueError(
                f"trend needs a time with at least {MIN_DISTINCT_TIMES} distinct values: "
                "name that feature with time="
            )
        self.single_output_ = targets.ndim == 1
        targets = check_array(targets.reshape(len(values), -1), dtype=np.float64)
        names = names if len(names) == targets.shape[1] else [f"y{m}" for m in range(targets.shape[1])]
        self.target_names_ = np.array([str(name) for name in names])
        random = check_random_state(self.random_state)
        order = order_rows(values, targets, self.time_, random)
        values, targets = values[order], targets[order]
        was_nonnegative = targets.min(axis=0) >= 0
        self.output_mean_ = targets.mean(axis=0)
        self.output_scale_ = np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1)
        targets = (targets - self.output_mean_) / self.output_scale_
        x = self.scaler_.scale_values(values).clip(-0.5, 0.5)

        max_qubits = self._get_qubit_limit(len(x))
        required = self._parse_periods(max_qubits)
        series = [self._search_periods(x, column, required) for column in targets.T]
        custom_fit = None
        if self.circuit is not None:
            custom_fit = train_circuit(self.circuit, values, x, targets, series, random)
        problem = self._define_problem(values, x, series)
        zero_levels = -self.output_mean_ / self.output_scale_
        fits = [
            fit_output(
                problem,
                column,
                [] if custom_fit else series[index],
                random,
                max_qubits=max_qubits,
                required_count=len(required),
                zero_level=zero_levels[index] if was_nonnegative[index] else None,
            )
            for index, column in enumerate((targets - custom_fit.outputs if custom_fit else targets).T)
        ]
        models = custom_fit.projections if custom_fit else [fit.harmonic for fit in fits]
        network = stack_outputs([fit.network for fit in fits])
        self._build_model(x, models, network, problem.phase_frequencies, custom_fit, targets.var(axis=0))

        is_clipped = was_nonnegative & [not _is_partial_cycle(fit) for fit in fits]
        if self.nonnegative != "auto":
            is_clipped[:] = self.nonnegative
        self.output_minimum_ = np.where(is_clipped, 0, -np.inf)
        self.calibrations_ = [fit.calibration for fit in fits]
        self.interval_scales_ = np.column_stack([fit.interval_scales for fit in fits])
        self.spacing_ = None if self.time_ is None else estimate_spacing(problem.times)
        return self

    def predict(self, X: ArrayLike) -> ndarray:
        """Return the predictions of ``model_`` in the target's units, shaped as ``y`` was in ``fit``."""
        return self._match_target_shape(self._predict_outputs(self.convert_features(X)))

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[ndarray, ndarray]:
        """Return the lower and upper bounds of prediction intervals, each shaped as ``predict``'s result.

        They come from held-out residuals, and beyond the data in time from backtests, so they widen there.

        Args:
            X: Features, with shape ``(row_count, feature_count)``.
            coverage: The fraction of new targets that the intervals should contain.
        """
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, got {coverage}")
        values = self.convert_features(X)
        horizons = np.zeros(len(values))
        if self.time_ is not None:
            center, time_range = self.scaler_.center[self.time_], self.scaler_.range[self.time_]
            horizons = abs(values[:, self.time_] - center) / time_range - 0.5 - 1e-12
        half_widths = np.column_stack(
            [each.compute_half_widths(horizons, coverage) for each in self.calibrations_]
        )
        half_widths *= (
            self.output_scale_ * self.interval_scales_[self.series_keys_.get_series_indices(values)]
        )
        predictions = self._predict_outputs(values)
        lower = np.maximum(predictions - half_widths, self.output_minimum_)
        return self._match_target_shape(lower), self._match_target_shape(predictions + half_widths)

    def ahead(self, horizon: Duration) -> pd.DataFrame:
        """Return the features of the times that follow the data, at its own spacing.

        For a long-format table, there is one row for each time and series. Times are in UTC if the
        training times had a zone.

        Args:
            horizon: How far to go: a number in the time's units, or for dates a string such as ``"2y"``.
        """
        check_is_fitted(self, "model_")
        keys, scaler, index = self.series_keys_, self.scaler_, self.time_
        if index is None or self.spacing_ is None or self.n_features_in_ > 1 + len(keys.feature_indices):
            raise ValueError(
                f"this model needs {', '.join(self.feature_names)}, so it cannot look ahead: "
                "give it a table of those, or fit it again with the time as its only feature"
            )
        feature = scaler.features[index]
        last, step = scaler.center[index] + scaler.range[index] / 2, self.spacing_ * scaler.range[index]
        if feature.type == "date":
            times = generate_future_dates(last, step, horizon, feature.origin)
            times = times.tz_localize("UTC" if feature.has_time_zone else None)
        else:
            times = generate_future_numbers(last, step, horizon)
        if len(times) * len(keys.codes) > 10 * MAX_FUTURE_STEPS:
            raise ValueError(
                f"cannot look {horizon} ahead: {len(times):,} times for {len(keys.codes)} series exceed "
                f"{10 * MAX_FUTURE_STEPS:,} rows"
            )
        columns = {index: times.repeat(len(keys.codes))}
        for key_index, codes in zip(keys.feature_indices, np.tile(keys.codes.T, len(times)), strict=True):
            levels = scaler.features[key_index].levels
            columns[key_index] = pd.Categorical.from_codes(codes, levels) if levels else codes.astype(bool)
        labels = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return pd.DataFrame({label: columns[position] for position, label in enumerate(labels)})

    def _match_target_shape(self, outputs: ndarray) -> ndarray:
        return outputs[:, 0] if self.single_output_ else outputs

    def convert_features(self, X: ArrayLike) -> ndarray:
        values = super().convert_features(X)
        for row in np.flatnonzero(self.series_keys_.get_series_indices(values) < 0)[:1]:
            names = ", ".join(self.feature_names[index] for index in self.series_keys_.feature_indices)
            raise ValueError(f"row {row} of X has a combination of {names} that no series had in the fit")
        return values

    def _define_problem(
        self, values: ndarray, x: ndarray, series: list[list[HarmonicSeries]]
    ) -> RegressionProblem:
        """Set ``series_keys_``, and return the problem. Series that are too many or short share a trend."""
        keys = SeriesKeys()
        if self.time_ is not None:
            keys = SeriesKeys.from_values(self.scaler_.features, values, self.time_)
            time_counts = pd.Series(x[:, self.time_]).groupby(keys.get_series_indices(values)).nunique()
            if len(keys.codes) > MAX_SERIES_COUNT or time_counts.min() < MIN_DISTINCT_TIMES:
                keys = SeriesKeys()
        self.series_keys_, series_indices = keys, keys.get_series_indices(values)
        first_rows = np.unique(series_indices, return_index=True)[1]
        gates = x[first_rows] * np.isin(self.scaler_.column_features, keys.feature_indices)
        day_length = week_frequency = None
        if self.time_ is not None and self.scaler_.features[self.time_].type == "date":
            day_length = 1 / self.scaler_.range[self.time_]
            week_frequency = np.eye(x.shape[1])[self.time_] / (7 * day_length)
        phases = np.vstack([select_phase_frequencies(add_modulators(s, week_frequency), x) for s in series])
        return RegressionProblem(
            x, self.time_, series_indices, gates, phases, day_length, week_frequency, self.trend, self.mlp
        )


def _is_partial_cycle(fit: OutputFitResult) -> bool:
    """Return whether noiseless data covers under one cycle of a sinusoid, so its sign is no evidence."""
    is_slow = count_cycles(fit.harmonic.sinusoids.frequencies) < 1
    return fit.residual_variance < NOISELESS_VARIANCE and bool(is_slow.any())
