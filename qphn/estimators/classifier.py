"""A parallel hybrid network for classification, with scikit-learn's conventions."""

from collections.abc import Sequence
from typing import Self, final

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from qphn.estimators.base import PHNEstimator
from qphn.estimators.custom_circuit import train_circuit
from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.harmonic.selection import prune_sinusoids
from qphn.estimators.harmonic.sinusoids import (
    HarmonicSeries,
    Sinusoids,
    compute_phasors,
    fit_sinusoids,
    is_distinct,
    list_frequencies,
    select_sinusoids,
)
from qphn.estimators.mlp_training import compute_cross_entropy, compute_standardization, train_mlp
from qphn.estimators.model_inputs import append_phases, select_phase_frequencies
from qphn.estimators.relu_network import ReLUNetwork, build_affine_network
from qphn.estimators.rows import order_rows, sample_rows, select_time_blocks, split_random_folds
from qphn.estimators.threads import limit_blas_threads

SINUSOID_SCALE = 3  # weakens the ridge penalty on the sinusoids, which have passed a significance test


@final
class PHNClassifier(ClassifierMixin, PHNEstimator):
    r"""A PHN whose outputs are logits: one for two classes, and otherwise one for each class.

    .. math:: p = \mathrm{softmax}\Bigl(\sum_k A_k \cos(2 \pi f_k \cdot x + \varphi_k) + \mathrm{MLP}(x)\Bigr)

    Periods are searched for in each class's indicator. The arguments are those of
    :class:`~qphn.PHNRegressor`, and amplitudes and shares refer to the logits.
    """

    classes_: ndarray

    @limit_blas_threads()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the periods and fit both branches.

        Args:
            X: Features, with shape ``(row_count, feature_count)``.
            y: Class labels, with shape ``(row_count,)``.
        """
        values, targets = self._fit_features(X, y)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class; a classifier needs two or more")
        random = check_random_state(self.random_state)
        order = order_rows(values, labels[:, None], self.time_, random)
        values, labels = values[order], labels[order]
        x = self.scaler_.scale_values(values).clip(-0.5, 0.5)
        class_indices = np.arange(len(self.classes_))[1 if len(self.classes_) == 2 else 0 :]
        indicators = (labels[:, None] == class_indices).astype(float)
        self.target_names_ = self.classes_[class_indices].astype(str)
        self.output_mean_, self.output_scale_ = np.zeros(len(class_indices)), np.ones(len(class_indices))
        self.output_minimum_ = np.full(len(class_indices), -np.inf)

        series = self._search_shared_periods(x, indicators)
        if self.circuit is None:
            custom_fit = None
            models, network = _fit_logistic_regression(x, labels, series, fit_slopes=self.mlp)
            quantum = np.column_stack([model(x) for model in models])
        else:
            custom_fit = train_circuit(
                self.circuit,
                values,
                x,
                indicators,
                [series] * len(class_indices),
                random,
                is_classifier=True,
                fit_slopes=self.mlp,
            )
            models, network, quantum = custom_fit.projections, custom_fit.affine, custom_fit.outputs
        phase_frequencies = select_phase_frequencies(series, x)
        inputs = append_phases(x, phase_frequencies)
        validation_rows = split_random_folds(len(x), random)[0]
        if self.time_ is not None and len(phase_frequencies):
            validation_rows = select_time_blocks(len(x))
        if self.mlp:
            logits = quantum + network(x)
            if result := train_mlp(
                inputs, indicators, logits, compute_cross_entropy, validation_rows, random
            ):
                network += result.network
        self._build_model(
            x, models, network, phase_frequencies, custom_fit, (quantum + network(inputs)).var(axis=0)
        )
        return self

    def decision_function(self, X: ArrayLike) -> ndarray:
        """Return the logits: shape ``(row_count,)`` for two classes, else ``(row_count, class_count)``."""
        logits = self._predict_outputs(self.convert_features(X))
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: ArrayLike) -> ndarray:
        """Return the probabilities, with shape ``(row_count, class_count)``, in the order of ``classes_``."""
        logits = self._predict_outputs(self.convert_features(X))
        return softmax(np.pad(logits, [(0, 0), (len(self.classes_) - logits.shape[1], 0)]), axis=1)

    def predict(self, X: ArrayLike) -> ndarray:
        """Return the most probable class of each row."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _search_shared_periods(self, x: ndarray, indicators: ndarray) -> list[HarmonicSeries]:
        """Return the union of the classes' sinusoids, pruned to ``max_periods``."""
        max_qubits, column_count = self._get_qubit_limit(len(x)), x.shape[1]
        required = self._parse_periods(max_qubits)
        series: list[HarmonicSeries] = []
        for column in indicators.T:
            candidates = self._search_periods(x, column, required)
            frequencies = list_frequencies(series, column_count)
            is_new = [is_distinct(each, frequencies) for each in list_frequencies(candidates, column_count)]
            series += select_sinusoids(candidates, np.array(is_new))
        frequencies, rows = list_frequencies(series, column_count), sample_rows(len(x))
        if len(frequencies) <= max_qubits:
            return series
        fits = [
            fit_sinusoids(x[rows], column[rows], frequencies).sinusoids.amplitudes for column in indicators.T
        ]
        model = HarmonicModel(series, Sinusoids(frequencies, np.linalg.norm(fits, axis=0)))
        return list(prune_sinusoids(model, x[rows], max_qubits, len(required)).series)


def _fit_logistic_regression(
    x: ndarray, labels: ndarray, series: Sequence[HarmonicSeries], *, fit_slopes: bool
) -> tuple[list[HarmonicModel], ReLUNetwork]:
    """Return the sinusoids of each logit, and the affine function beside them."""
    center, scale = compute_standardization(x)
    frequencies = list_frequencies(series, x.shape[1])
    quadratures = SINUSOID_SCALE * compute_phasors(x, frequencies).view(float)
    fit = LogisticRegression(max_iter=1000).fit(
        np.hstack([quadratures, (x - center) * scale * fit_slopes]), labels
    )
    coefficients, slopes = np.split(fit.coef_, [2 * len(frequencies)], axis=1)
    amplitudes = SINUSOID_SCALE * (coefficients[:, ::2] - 1j * coefficients[:, 1::2])
    affine = build_affine_network((slopes * scale).T, fit.intercept_ - slopes @ (center * scale))
    return [HarmonicModel(series, Sinusoids(frequencies, row)) for row in amplitudes], affine
