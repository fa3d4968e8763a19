"""The evaluation of a regressor on held-out rows, against each branch alone and naive forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.base import clone

from qphn.estimators.regressor import PHNRegressor
from qphn.estimators.rows import sample_rows
from qphn.estimators.times import CALENDAR_PERIODS, convert_dates_to_days

MIN_ROW_COUNT = 10
COVERAGE = 0.9
LEAK_TOLERANCE = 1e-6  # of the target's variance; it allows for rounded cells
MODEL_OPTIONS: dict[str, dict[str, object]] = {
    "phn": {},
    "quantum": {"mlp": False},
    "classical": {"max_periods": 0, "periods": None, "circuit": None},
}


@dataclass(frozen=True)
class Comparison:
    """The results on the held-out rows.

    Attributes:
        tested: The regressor, fitted to the other rows.
        held_out: The mask of the held-out rows.
        mse: The test error of ``"phn"``, ``"quantum"``, ``"classical"`` and ``"naive"``, and of
            ``"seasonal_naive"`` if there is a season.
        coverage: The fraction of held-out targets within the 90% intervals.
        seasonal_period: The period that the seasonal naive forecast repeats, in days for dates.
    """

    tested: PHNRegressor
    held_out: ndarray
    mse: dict[str, float]
    coverage: float
    seasonal_period: float | None = None

    @property
    def best(self) -> str:
        """The model with the lowest error. A tie goes to ``"phn"``."""
        best = min(self.mse, key=self.mse.__getitem__)
        return "phn" if self.mse["phn"] <= 1.001 * self.mse[best] else best


def compare_with_baselines(
    regressor: PHNRegressor,
    X: pd.DataFrame,
    y: pd.Series,
    *,
    time: str | None = None,
    series_keys: Sequence[str] = (),
) -> Comparison:
    """Fit clones of ``regressor`` to four fifths of the rows, and test them on the rest.

    The naive forecast is each series' last value, or without a time the mean. The seasonal naive forecast
    repeats each series' last cycle; of the detected and calendar periods, the best on the test rows counts.

    Args:
        regressor: The estimator, which is not modified.
        X: Features.
        y: The target.
        time: The column whose latest fifth is held out. Without it, a random fifth is.
        series_keys: The columns that identify a series in a long-format table.
    """
    if len(y) < MIN_ROW_COUNT:
        raise ValueError(
            f"a fit and a test need {MIN_ROW_COUNT} complete rows or more, and there are {len(y)}"
        )
    targets = y.to_numpy(float)
    times = None if time is None else _convert_to_numbers(X[time])
    held_out = _select_test_rows(X, targets, times)
    X_train, X_test, y_test = X[~held_out], X[held_out], targets[held_out]
    models = {name: clone(regressor).set_params(**options) for name, options in MODEL_OPTIONS.items()}
    predictions = {name: model.fit(X_train, y[~held_out]).predict(X_test) for name, model in models.items()}
    tested, seasonal_period = models["phn"], None

    def compute_mse(predicted: ndarray) -> float:
        return float(np.mean((y_test - predicted) ** 2))

    if time is None or times is None:
        predictions["naive"] = targets[~held_out].mean()
    else:
        series_indices = X.groupby(list(series_keys)).ngroup().to_numpy() if series_keys else np.zeros(len(X))
        rows = pd.DataFrame({"series": series_indices, "time": times, "y": targets})
        predictions["naive"] = _forecast_naive(rows, held_out, None)
        periods = _list_seasonal_periods(
            tested, X.columns.get_loc(time), times[~held_out], X[time].dtype.kind == "M"
        )
        if forecasts := {period: _forecast_naive(rows, held_out, period) for period in periods}:
            seasonal_period = min(forecasts, key=lambda period: compute_mse(forecasts[period]))
            predictions["seasonal_naive"] = forecasts[seasonal_period]
    lower, upper = tested.predict_interval(X_test, COVERAGE)
    coverage = float(np.mean((lower <= y_test) & (y_test <= upper)))
    mse = {name: compute_mse(predicted) for name, predicted in predictions.items()}
    return Comparison(tested, held_out, mse, coverage, seasonal_period)


def find_leaking_features(X: pd.DataFrame, y: pd.Series, *, time: str | None = None) -> list[str]:
    """Return the numeric features that reproduce ``y`` by an affine formula, such as parts that sum to it.

    The formula must be a copy of one feature in any unit, or a sum or difference of several. Other exact
    formulas, and those of ``time``, are taken for a noiseless function that the user means to fit.
    """
    rows = sample_rows(len(y))
    names = [name for name in X if name != time and X[name].dtype.kind in "iuf"]
    columns, target = X[names].to_numpy(float)[rows], y.to_numpy(float)[rows]
    if not names or not np.ptp(target) or len(target) < len(names) + 4:
        return []
    scale = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf) / target.std()
    columns, target = (columns - columns.mean(axis=0)) / scale, target - target.mean()
    tolerance = LEAK_TOLERANCE * (target @ target)

    def compute_loss(indices: list[int]) -> tuple[float, ndarray]:
        gram = all_gram[np.ix_(indices, indices)]
        coefficients = np.linalg.lstsq(gram, moments[indices], rcond=1e-12)[0]
        return float(target @ target - coefficients @ moments[indices]), coefficients

    all_gram, moments = columns.T @ columns, target @ columns
    leaking = [index for index in range(len(names)) if compute_loss([index])[0] < tolerance]
    indices = [index for index in range(len(names)) if index not in leaking]
    if indices and compute_loss(indices)[0] < tolerance:
        for index in indices[::-1]:
            if compute_loss(remaining := [other for other in indices if other != index])[0] < tolerance:
                indices = remaining
        if np.allclose(abs(compute_loss(indices)[1]) / scale[indices], 1, atol=0.02):
            leaking += indices
    return [names[index] for index in sorted(leaking)]


def _convert_to_numbers(column: pd.Series) -> ndarray:
    return convert_dates_to_days(column) if column.dtype.kind in "Mm" else column.to_numpy(float)


def _select_test_rows(X: pd.DataFrame, y: ndarray, times: ndarray | None) -> ndarray:
    """Return the mask of a fifth of the rows. Rows with equal times, and copies of a row, stay together."""
    if times is not None:
        first_test_time = np.sort(times)[len(times) * 4 // 5]
        if first_test_time > times.min():
            return times >= first_test_time
    keys = pd.DataFrame({index: X.iloc[:, index].to_numpy() for index in range(X.shape[1])}).assign(y=y)
    groups = keys.groupby(list(keys)).ngroup().to_numpy()
    if groups.max() + 1 < MIN_ROW_COUNT:
        groups = groups.argsort(kind="stable").argsort()
    group_count = groups.max() + 1
    return np.isin(groups, np.random.default_rng(0).permutation(group_count)[group_count * 4 // 5 :])


def _list_seasonal_periods(
    regressor: PHNRegressor, time_index: int, times: ndarray, is_date: bool
) -> list[float]:
    """Return the fitted fundamentals along the time, and calendar periods, that the data fully covers."""
    frequencies = regressor.fundamental_frequencies_
    along_time = frequencies[(np.count_nonzero(frequencies, axis=1) == 1), time_index]
    periods = (1 / along_time[along_time > 0])[:3].tolist()
    if periods and is_date:
        periods += CALENDAR_PERIODS
    gaps = np.diff(np.unique(times))
    return [period for period in periods if 1.9 * np.median(gaps) < period <= gaps.sum()]


def _forecast_naive(rows: pd.DataFrame, held_out: ndarray, period: float | None) -> ndarray:
    """Return each test row's last value in its series, or its value a whole number of periods ago."""
    history = rows[~held_out].groupby(["time", "series"], as_index=False).mean()
    queries = rows[held_out].drop(columns="y").reset_index(drop=True)
    if period is not None:
        half_step = np.median(np.diff(history.time.unique())) / 2
        queries["time"] -= period * np.ceil((queries.time - history.time.max() - half_step) / period)
    queries = queries.sort_values("time", kind="stable")
    matches = pd.merge_asof(queries, history, on="time", by="series", direction="nearest")
    return matches.y.fillna(history.y.mean()).to_numpy()[queries.index.argsort()]
