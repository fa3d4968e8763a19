r"""Networks with one hidden layer of ReLU units, in NumPy.

.. math:: c(x) = \max(0, x W + b) \, V + a

Affine functions, piecewise linear curves and trained MLPs all have this form, and so do their sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy import ndarray
from scipy.linalg import block_diag

from qphn.estimators.rows import map_batches
from qphn.estimators.trend.smoothing import Curve

GATE_BIAS = 1e4  # exceeds any scaled time, so it switches a unit off


@dataclass(frozen=True)
class ReLUNetwork:
    """A network that reads the first ``len(weights)`` columns of its input.

    Attributes:
        weights: W, with shape ``(input_count, unit_count)``.
        biases: b, with shape ``(unit_count,)``.
        readout: V, with shape ``(unit_count, output_count)``.
        offset: a, with shape ``(output_count,)``.
    """

    weights: ndarray
    biases: ndarray
    readout: ndarray
    offset: ndarray

    def __call__(self, x: ndarray) -> ndarray:
        def evaluate_batch(batch: ndarray) -> ndarray:
            return np.maximum(batch @ self.weights + self.biases, 0) @ self.readout + self.offset

        return map_batches(evaluate_batch, x[:, : len(self.weights)])

    def __add__(self, other: ReLUNetwork) -> ReLUNetwork:
        readout = np.vstack([self.readout, other.readout])
        return _concatenate_units([self, other], readout, self.offset + other.offset)

    def scale_outputs(self, factor: float) -> Self:
        """Return the network times ``factor``."""
        return replace(self, readout=factor * self.readout, offset=factor * self.offset)

    def pad_inputs(self, input_count: int) -> Self:
        """Return the same function with zero weights for further inputs."""
        return replace(self, weights=np.pad(self.weights, [(0, input_count - len(self.weights)), (0, 0)]))


def build_affine_network(slopes: ndarray, offset: ndarray) -> ReLUNetwork:
    """Return ``x @ slopes + offset``, by the identity u = max(0, u) − max(0, −u)."""
    identity = np.eye(len(offset))
    biases = np.zeros(2 * len(offset))
    return ReLUNetwork(np.hstack([slopes, -slopes]), biases, np.vstack([identity, -identity]), offset)


def build_piecewise_linear_network(curve: Curve, direction: ndarray, gate: ndarray) -> ReLUNetwork:
    """Return ``curve(x @ direction)``, continued linearly beyond both ends.

    Args:
        curve: At least two knots, and their values.
        direction: The weight of each input.
        gate: ±½ for indicator inputs, and 0 for the others. The output is 0 unless those inputs match.
    """
    knots, values = curve
    slopes = np.diff(values) / np.diff(knots)
    # The units are: the constant 1, the ramp to the left of the first knot, and a ramp from each knot.
    weights = np.outer(direction, [0, -1, *np.ones(len(slopes))]) + 2 * GATE_BIAS * gate[:, None]
    biases = np.array([1, knots[0], *-knots[:-1]]) - GATE_BIAS * abs(gate).sum()
    readout = np.array([values[0], -slopes[0], *np.diff(slopes, prepend=0)])
    return ReLUNetwork(weights, biases, readout[:, None], np.zeros(1))


def stack_outputs(networks: Sequence[ReLUNetwork]) -> ReLUNetwork:
    """Return the network whose outputs are those of ``networks``, in order."""
    readout = block_diag(*(network.readout for network in networks))
    return _concatenate_units(networks, readout, np.concatenate([network.offset for network in networks]))


def _concatenate_units(networks: Sequence[ReLUNetwork], readout: ndarray, offset: ndarray) -> ReLUNetwork:
    input_count = max(len(network.weights) for network in networks)
    weights = np.hstack([network.pad_inputs(input_count).weights for network in networks])
    return ReLUNetwork(weights, np.concatenate([network.biases for network in networks]), readout, offset)
