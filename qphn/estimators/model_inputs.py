"""The inputs of an estimator's ``model_``: the features as angles, then phases, then envelopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from qphn.estimators.harmonic.products import select_factor_series
from qphn.estimators.harmonic.sinusoids import HarmonicSeries, compute_phasors, count_cycles
from qphn.estimators.relu_network import ReLUNetwork
from qphn.estimators.trend.smoothing import Curve

MIN_PHASE_ROW_COUNT = 200
MIN_PHASE_CYCLES = 4  # a slower phase nearly identifies the time, so the MLP would memorize the past


@dataclass(frozen=True)
class InputMap:
    """The map from scaled columns to model inputs.

    Attributes:
        scale: The factor on each scaled column, in radians over the training data.
        unscaled_features: The features that are passed as their values, for a circuit with a restricted
            domain. Their ``scale`` is their range.
        phase_frequencies: The frequencies whose cosine and sine are appended for the MLP.
        envelopes: For each output, its envelope or ``None``. Each is appended as the angle whose cosine is
            the envelope over its maximum.
    """

    scale: ndarray
    unscaled_features: Sequence[int]
    phase_frequencies: ndarray
    envelopes: Sequence[Curve | None]

    @property
    def input_count(self) -> int:
        """The number of model inputs."""
        envelope_count = sum(envelope is not None for envelope in self.envelopes)
        return len(self.scale) + 2 * len(self.phase_frequencies) + envelope_count

    def compute_inputs(self, values: ndarray, x: ndarray, time_index: int | None) -> ndarray:
        """Return the inputs for rows with these ``values`` and scaled columns ``x``."""
        inputs = append_phases(x, self.phase_frequencies)
        inputs[:, : len(self.scale)] *= self.scale
        inputs[:, self.unscaled_features] = values[:, self.unscaled_features]
        cosines = [curve(x[:, time_index]) / curve.values.max() for curve in self.envelopes if curve]
        return np.column_stack([inputs, *np.arccos(np.clip(cosines, 0, 1))])

    def convert_network(self, network: ReLUNetwork, center: ndarray) -> ReLUNetwork:
        """Return ``network``, which takes scaled columns and phases, as a function of the model inputs."""
        weights = network.pad_inputs(self.input_count).weights
        weights[: len(self.scale)] /= self.scale[:, None]
        biases = network.biases - center[self.unscaled_features] @ weights[self.unscaled_features]
        return replace(network, weights=weights, biases=biases)


def append_phases(x: ndarray, frequencies: ndarray) -> ndarray:
    """Return ``x`` followed by the cosine and the sine at each frequency."""
    return np.hstack([x, compute_phasors(x, frequencies).view(float)])


def select_phase_frequencies(series: Sequence[HarmonicSeries], x: ndarray) -> ndarray:
    """Return the fundamentals whose phases the MLP sees: those that may also form products."""
    indices = select_factor_series(series) if len(x) >= MIN_PHASE_ROW_COUNT else []
    frequencies = np.reshape([series[index].fundamental for index in indices], (-1, x.shape[1]))
    return frequencies[count_cycles(frequencies) >= MIN_PHASE_CYCLES]
