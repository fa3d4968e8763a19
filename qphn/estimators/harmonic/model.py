r"""The function that the estimators' circuit computes for one output.

.. math:: q(x) = e(t) \sum_k \mathrm{Re}\, c_k P_k + e(t)^2 \sum_{a, b} \mathrm{Re}\, c_{ab} P_a P_b^{\pm 1},
    \qquad P_k = e^{2 \pi i f_k \cdot x}
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy import ndarray

from qphn.estimators.harmonic.products import Sidebands
from qphn.estimators.harmonic.sinusoids import HarmonicSeries, Sinusoids, compute_phasors, select_sinusoids
from qphn.estimators.rows import map_batches
from qphn.estimators.trend.smoothing import Curve


@dataclass(frozen=True)
class HarmonicModel:
    """Sinusoids, their products, and their envelope.

    Attributes:
        series: The grouping of ``sinusoids`` by fundamental, in the same order.
        envelope: The factor e as a function of the column ``time_index``, or ``None`` for 1.
    """

    series: Sequence[HarmonicSeries]
    sinusoids: Sinusoids
    sidebands: Sidebands = field(default_factory=Sidebands)
    envelope: Curve | None = None
    time_index: int | None = None

    def evaluate_envelope(self, x: ndarray) -> ndarray:
        """Return the factor e for each row."""
        return np.ones(len(x)) if self.envelope is None else self.envelope(x[:, self.time_index])

    @property
    def amplitudes(self) -> ndarray:
        """The coefficient of each column of ``evaluate_phasors``."""
        return np.concatenate([self.sinusoids.amplitudes, self.sidebands.amplitudes])

    def evaluate_phasors(self, x: ndarray) -> ndarray:
        """Return one complex column for each sinusoid, and then one for each sideband."""
        phasors = compute_phasors(x, self.sinusoids.frequencies) * self.evaluate_envelope(x)[:, None]
        return np.hstack([phasors, self.sidebands.multiply_phasors(phasors)])

    def evaluate_terms(self, x: ndarray) -> ndarray:
        """Return the value of each sinusoid, and then of each sideband."""
        return map_batches(lambda batch: (self.evaluate_phasors(batch) * self.amplitudes).real, x)

    def select_sinusoids(self, is_selected: ndarray) -> Self:
        """Return the model with the sinusoids of a mask, and the sidebands among them."""
        sidebands = self.sidebands[is_selected[self.sidebands.pairs].all(axis=1)]
        return replace(
            self,
            series=select_sinusoids(self.series, is_selected),
            sinusoids=Sinusoids(
                self.sinusoids.frequencies[is_selected], self.sinusoids.amplitudes[is_selected]
            ),
            sidebands=replace(sidebands, pairs=np.cumsum(is_selected)[sidebands.pairs] - 1),
        )

    def __call__(self, x: ndarray) -> ndarray:
        return map_batches(lambda batch: (self.evaluate_phasors(batch) @ self.amplitudes).real, x)
