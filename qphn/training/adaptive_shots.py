"""Choosing each epoch's shots from the measured variance of the gradient."""

from dataclasses import dataclass

import numpy as np

from qphn._utils.validation import check_integer

# The epochs from one measurement of the gradient's variance to the next.
MEASUREMENT_INTERVAL = 4
# The weight of a new measurement in the moving average, whose window is about 16 measurements.
_SMOOTHING = 2 / 17
# The factors on the shots after a measurement: 1% and 0.1% an epoch. The slow growth reduces the bias
# that shot noise gives the weights after the circuit, which the ratio cannot tell from signal.
_FAST_GROWTH, _SLOW_GROWTH = 1.04, 1.004


@dataclass(frozen=True)
class AdaptiveShots:
    r"""A schedule for ``fit(shots=...)`` that adds shots when shot noise dominates the gradient.

    Every fourth epoch, the first batch runs twice with half the shots. The mean of the two gradients is
    used for the step, and their difference measures its variance, so the measurement costs no extra shot.
    With m a moving average of the gradient, and v the variance of m:

    .. math:: \mathrm{SNR} = \operatorname{mean}_i \, m_i^2 / v_i

    Shots grow by 1% an epoch while the SNR is below 1, and by 0.1% otherwise. With a ``shot_budget``, an
    epoch gets at least an equal share of what remains for the remaining ``epochs``.

    Attributes:
        min_shots: The shots for each circuit at the start; at least 2.
        max_shots: The most shots for each circuit.
    """

    min_shots: int = 6
    max_shots: int = 100_000

    def __post_init__(self) -> None:
        check_integer("max_shots", self.max_shots, check_integer("min_shots", self.min_shots, 2))


@dataclass
class AdaptiveState:
    """The state of ``AdaptiveShots`` in one run. The field names are part of the checkpoint format.

    Attributes:
        shots: The current shots, before rounding.
        mean_gradient: The moving average m of the gradient, with one entry for each trainable weight.
        variance: The variance v that shot noise gives that average.
    """

    shots: float
    mean_gradient: np.ndarray | float = 0.0
    variance: np.ndarray | float = 0.0

    def select_shots(self, options: AdaptiveShots, lower_bound: float) -> int:
        """Return the next epoch's shots, raised to ``lower_bound`` and within the limits of ``options``."""
        self.shots = min(self.shots, options.max_shots)
        return int(min(max(self.shots, lower_bound), options.max_shots))

    def add_measurement(self, gradient: np.ndarray, variance: np.ndarray) -> None:
        """Update the averages with one gradient and an unbiased estimate of its variance."""
        self.mean_gradient = (1 - _SMOOTHING) * self.mean_gradient + _SMOOTHING * gradient
        self.variance = (1 - _SMOOTHING) ** 2 * self.variance + _SMOOTHING**2 * variance
        is_noisy = self.variance > 0
        ratios = self.mean_gradient[is_noisy] ** 2 / self.variance[is_noisy]
        is_noise_dominated = ratios.sum() < len(ratios)  # pure noise gives a mean ratio of 1
        self.shots *= _FAST_GROWTH if is_noise_dominated else _SLOW_GROWTH
