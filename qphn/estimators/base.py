"""What the regressor and the classifier share: feature handling, the period search, and the explanations."""

from collections.abc import Mapping, Sequence
from typing import Literal, cast

import numpy as np
import pandas as pd
import torch
from numpy import ndarray
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like
from qiskit import QuantumCircuit
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from qphn._utils.validation import check_integer
from qphn.estimators.assembly import assemble_phn, build_harmonic_phn
from qphn.estimators.custom_circuit import CircuitFitResult
from qphn.estimators.features import (
    Feature,
    FeatureScaler,
    convert_frame,
    convert_to_frame,
    get_feature_index,
)
from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.harmonic.search import SEQUENTIAL_SINUSOID_LIMIT, find_harmonic_series
from qphn.estimators.harmonic.sinusoids import HarmonicSeries
from qphn.estimators.harmonic.summary import SinusoidSummary, find_leading_features, summarize_models
from qphn.estimators.model_inputs import InputMap
from qphn.estimators.relu_network import ReLUNetwork
from qphn.estimators.rows import MIN_ROW_COUNT, map_batches, sample_rows
from qphn.estimators.times import CALENDAR_PERIODS, Duration, parse_duration
from qphn.estimators.trend.extrapolation import MIN_DISTINCT_TIMES
from qphn.nn.layer import QuantumLayer
from qphn.nn.phn import PHN, Branches

type Periods = Duration | Sequence[Duration] | Mapping[int | str, Duration | Sequence[Duration]] | None

MAX_AUTO_QUBITS = 64
ROWS_PER_AUTO_QUBIT = 100


class PHNEstimator(BaseEstimator):
    """The base of ``PHNRegressor`` and ``PHNClassifier``.

    Attributes:
        model_: The fitted ``PHN``, in float64. It computes every prediction.
        time_: The index of the time feature, or ``None``.
        target_names_: The name of each output.
        output_scale_: The factor from the outputs of ``model_`` to the target's units.
        output_mean_: The offset that is added after ``output_scale_``.
    """

    model_: PHN
    scaler_: FeatureScaler
    input_map_: InputMap
    summary_: SinusoidSummary
    time_: int | None
    output_mean_: ndarray
    output_scale_: ndarray
    output_minimum_: ndarray
    target_names_: ndarray

    def __init__(
        self,
        *,
        periods: Periods = None,
        max_periods: int | Literal["auto"] = "auto",
        time: int | str | None = "auto",
        circuit: QuantumCircuit | QuantumLayer | None = None,
        mlp: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.periods = periods
        self.max_periods = max_periods
        self.time = time
        self.circuit = circuit
        self.mlp = mlp
        self.random_state = random_state

    @property
    def feature_names(self) -> list[str]:
        """The names of the features: the table's, or x0, x1 and so on."""
        return list(getattr(self, "feature_names_in_", (f"x{j}" for j in range(self.n_features_in_))))

    @property
    def frequencies_(self) -> ndarray:
        """Each sinusoid's cycles per unit of each feature, strongest first. Dates count in days."""
        return self.summary_.frequencies

    @property
    def periods_(self) -> ndarray:
        """Each sinusoid's period, along the feature that ``period_table`` names first."""
        return self._convert_to_periods(self.frequencies_)

    @property
    def amplitudes_(self) -> ndarray:
        """Each sinusoid's amplitude in the target's units, at the mean level of a multiplicative season."""
        return self.summary_.amplitudes

    @property
    def phases_(self) -> ndarray:
        """Each sinusoid's phase, in radians."""
        return self.summary_.phases

    @property
    def shares_(self) -> ndarray:
        """Each sinusoid's fraction of the target's variance."""
        return self.summary_.variance_fractions

    @property
    def fundamental_frequencies_(self) -> ndarray:
        """As ``frequencies_``, with one row for each fundamental and none for its harmonics."""
        return self.summary_.fundamentals

    @property
    def fundamental_periods_(self) -> ndarray:
        """The periods of ``fundamental_frequencies_``."""
        return self._convert_to_periods(self.fundamental_frequencies_)

    @property
    def has_envelope_(self) -> ndarray:
        """For each output, whether its season is multiplicative."""
        return np.array([envelope is not None for envelope in self.input_map_.envelopes])

    def model_inputs(self, X: ArrayLike) -> ndarray:
        """Return the inputs of ``model_``, with shape ``(row_count, input_count)``.

        The first columns are the scaled features of ``X``. Indicators of categories, the cosine and sine of
        the main periods, and the envelope of a multiplicative season follow, if the model uses them.
        """
        return self._compute_inputs(self.convert_features(X))

    def from_model_outputs(self, outputs: ArrayLike) -> ndarray:
        """Return outputs of ``model_``, with shape ``(row_count, output_count)``, in the target's units.

        They are multiplied by ``output_scale_``, as error bars must be too, and ``output_mean_`` is added.
        A nonnegative target is then clipped at 0.
        """
        return np.maximum(np.asarray(outputs) * self.output_scale_ + self.output_mean_, self.output_minimum_)

    def branches(self, X: ArrayLike) -> Branches:
        """Return each branch's output in the target's units, as arrays of ``(row_count, output_count)``.

        They sum to the prediction. The classical one includes the target's mean, and any clipping.
        """
        quantum, classical = self._evaluate_branches(self.convert_features(X))
        scaled = quantum * self.output_scale_
        return Branches._make([scaled, self.from_model_outputs(quantum + classical) - scaled])

    def period_table(self) -> pd.DataFrame:
        r"""Return a row for each sinusoid: its period, amplitude A, phase φ and share of the variance.

        .. math:: A \cos(2 \pi f \cdot x + \varphi)

        Here f is the row of ``frequencies_``, and x is in the features' own units; dates are days since 1970.
        The column ``feature`` gives the direction along which the period is measured, such as ``x0 + 2 x1``.
        """
        check_is_fitted(self)
        columns: dict[str, ArrayLike] = {
            "feature": [self._format_direction(frequency) for frequency in self.frequencies_],
            "period": self.periods_,
            "amplitude": self.amplitudes_,
            "phase": self.phases_,
            "share": self.shares_,
        }
        return self._build_table(self.summary_.output_indices, columns)

    def product_table(self) -> pd.DataFrame:
        """Return a row for each pair of sinusoids that has a product term, strongest first.

        Its columns are the two periods, the product's peak amplitude, and its share of the variance.
        """
        check_is_fitted(self)
        first, second = self.summary_.product_pairs.T
        columns = {
            "period": self.periods_[first],
            "other_period": self.periods_[second],
            "amplitude": self.summary_.product_amplitudes,
            "share": self.summary_.product_variance_fractions,
        }
        return self._build_table(self.summary_.output_indices[first], columns)

    def _build_table(self, output_indices: ndarray, columns: Mapping[str, ArrayLike]) -> pd.DataFrame:
        table = pd.DataFrame({"output": self.target_names_[output_indices], **columns})
        return table if len(self.target_names_) > 1 else table.drop(columns="output")

    def _compute_inputs(self, values: ndarray) -> ndarray:
        return self.input_map_.compute_inputs(values, self.scaler_.scale_values(values), self.time_)

    def _evaluate_branches(self, values: ndarray) -> tuple[ndarray, ndarray]:
        """Run ``model_`` in batches, and return its branches in its own units."""

        def evaluate_batch(batch: ndarray) -> ndarray:
            with torch.no_grad():
                return torch.stack(
                    self.model_.branches(torch.as_tensor(self._compute_inputs(batch))), dim=1
                ).numpy()

        quantum, classical = map_batches(evaluate_batch, values).swapaxes(0, 1)
        for row in np.flatnonzero(np.isnan(quantum).any(axis=1))[:1]:
            raise ValueError(f"row {row} of X, {values[row].tolist()}, is outside the circuit's domain")
        return quantum, classical

    def _predict_outputs(self, values: ndarray) -> ndarray:
        return self.from_model_outputs(np.add(*self._evaluate_branches(values)))

    def convert_features(self, X: ArrayLike) -> ndarray:
        """Validate ``X``, and return it as numbers with shape ``(row_count, feature_count)``.

        Dates become days since the first training day, and categories become level indices.
        """
        check_is_fitted(self, "model_")
        features, frame = self.scaler_.features, convert_to_frame(X)
        if frame is None and all(feature.type in ("number", "boolean") for feature in features):
            return validate_data(self, X, dtype=np.float64, reset=False)
        frame = pd.DataFrame(X) if frame is None else frame
        validate_data(self, frame, skip_check_array=True, reset=False)
        converted = convert_frame(frame, features, self.feature_names)
        return check_array(converted, dtype=np.float64, input_name="X", estimator=self)

    def _fit_features(self, X: ArrayLike, y: ArrayLike, **check_options: bool) -> tuple[ndarray, ndarray]:
        """Validate the training data, and set ``scaler_`` and ``time_``. Return the values and the target."""
        features = None
        if (frame := convert_to_frame(X)) is not None:
            features = [Feature.from_column(column) for _, column in frame.items()]
            X = convert_frame(frame, features, [str(name) for name in frame])
        values, targets = validate_data(
            self, X, y, dtype=np.float64, ensure_min_samples=MIN_ROW_COUNT, **check_options
        )
        features = features or [Feature()] * values.shape[1]
        self.scaler_ = FeatureScaler.from_values(features, values)
        if self.time == "auto":
            dates = [index for index, feature in enumerate(features) if feature.type == "date"]
            candidates = dates or ([0] if [feature.type for feature in features] == ["number"] else [])
        else:
            candidates = [] if self.time is None else [self._get_ordered_feature(self.time, "time")]
        usable = (index for index in candidates if len(np.unique(values[:, index])) >= MIN_DISTINCT_TIMES)
        self.time_ = next(usable, None)
        return values, targets

    def _get_ordered_feature(self, feature: int | str, option_name: str) -> int:
        index = get_feature_index(feature, self.feature_names)
        if self.scaler_.features[index].type == "category":
            raise ValueError(
                f"{option_name} needs a feature of numbers or dates, but {feature!r} is a category"
            )
        return index

    def _get_qubit_limit(self, row_count: int) -> int:
        if isinstance(self.max_periods, str) and self.max_periods == "auto":
            return int(np.clip(row_count // ROWS_PER_AUTO_QUBIT, SEQUENTIAL_SINUSOID_LIMIT, MAX_AUTO_QUBITS))
        return check_integer("max_periods", self.max_periods, minimum=0)

    def _parse_periods(self, max_count: int) -> list[ndarray]:
        """Return the option ``periods`` as frequencies over the scaled columns."""
        periods, names = self.periods, self.feature_names
        if periods is None or (isinstance(periods, list | tuple) and not periods):
            return []
        if not isinstance(periods, Mapping):
            default_index = 0 if len(names) == 1 else self.time_
            if default_index is None:
                raise ValueError(
                    f"say which feature has these periods, as in periods={{{names[0]!r}: {periods!r}}}"
                )
            periods = {default_index: periods}
        cycles = {}
        for feature, durations in periods.items():
            index = self._get_ordered_feature(feature, "periods")
            for duration in cast(Sequence[Duration], durations if is_list_like(durations) else [durations]):
                period = parse_duration(duration, is_date=self.scaler_.features[index].type == "date")
                cycles[index, period] = count = self.scaler_.range[index] / period
                if count < 0.1:
                    raise ValueError(
                        f"the data covers under a tenth of the period {duration!r}: omit it, or add data"
                    )
                if count > 1e8:
                    raise ValueError(
                        f"the period {duration!r} is too short: the data covers over 1e8 cycles of it"
                    )
        if len(cycles) > max_count:
            raise ValueError(f"periods has {len(cycles)} entries: raise max_periods, which is {max_count}")
        axes = np.eye(len(self.scaler_.column_features))
        return [axes[index] * count for (index, _), count in cycles.items()]

    def _search_periods(self, x: ndarray, y: ndarray, required: list[ndarray]) -> list[HarmonicSeries]:
        """Return the candidate sinusoids of one output. There may be more than ``max_periods``."""
        qubit_limit = self._get_qubit_limit(len(y))
        if not qubit_limit:
            return []
        calendar = [
            np.eye(x.shape[1])[index] * self.scaler_.range[index] / period
            for index, feature in enumerate(self.scaler_.features)
            if feature.type == "date"
            for period in CALENDAR_PERIODS
        ]
        return find_harmonic_series(
            x,
            (y - y.mean()) / (y.std() or 1),
            time_index=self.time_,
            required_frequencies=required,
            calendar_frequencies=calendar,
            max_sinusoids=max(
                qubit_limit, min(len(y) // ROWS_PER_AUTO_QUBIT, MAX_AUTO_QUBITS), SEQUENTIAL_SINUSOID_LIMIT
            ),
        )

    def _build_model(
        self,
        x: ndarray,
        models: Sequence[HarmonicModel],
        network: ReLUNetwork,
        phase_frequencies: ndarray,
        custom_fit: CircuitFitResult | None,
        variances: ndarray,
    ) -> None:
        """Set ``input_map_``, ``model_`` and ``summary_``, whose shares are relative to ``variances``."""
        column_count = x.shape[1]
        self.input_map_ = InputMap(
            custom_fit.input_scale if custom_fit else np.full(column_count, 2 * np.pi),
            custom_fit.unscaled_features if custom_fit else [],
            phase_frequencies if len(network.weights) > column_count else phase_frequencies[:0],
            [model.envelope for model in models],
        )
        network = self.input_map_.convert_network(network, self.scaler_.center)
        if custom_fit:
            columns = list(range(column_count)) if len(network.weights) > column_count else None
            self.model_ = assemble_phn(custom_fit.layer, custom_fit.mixing_weights, network, columns)
        else:
            self.model_ = build_harmonic_phn(models, network)
        self.summary_ = summarize_models(
            models, x[sample_rows(len(x))], self.scaler_, self.output_scale_, variances
        )

    def _convert_to_periods(self, frequencies: ndarray) -> ndarray:
        return (
            1
            / frequencies[
                np.arange(len(frequencies)), find_leading_features(frequencies * self.scaler_.range)
            ]
        )

    def _format_direction(self, frequency: ndarray) -> str:
        names, first = self.feature_names, int(find_leading_features(frequency * self.scaler_.range))
        others = (
            f" {'+' if ratio > 0 else '−'} {f'{abs(ratio):.2g} '.removeprefix('1 ')}{names[index]}"
            for index, ratio in enumerate(frequency / frequency[first])
            if ratio and index != first
        )
        return names[first] + "".join(others)
