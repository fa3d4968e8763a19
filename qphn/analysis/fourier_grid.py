r"""Fourier nodes: the few sets of angles that determine a circuit's output at every input.

If each angle is affine in the inputs, the output is a trigonometric polynomial of degree L in each of a few
phases. Its values at n = 2L + 1 evenly spaced phases determine it:

.. math:: q(\phi) = \sum_k q(\phi_k) \, D(\phi - \phi_k), \quad D(t) = \frac{\sin(nt/2)}{n \sin(t/2)}

This stays exact under any noise that does not depend on the angles.
"""

import math

import numpy as np
from scipy.special import diric
from torch import Tensor

from qphn.circuits.angles import AngleMap
from qphn.execution.angles import Angles


class FourierGrid:
    """The nodes of a circuit at fixed weights.

    Args:
        angle_map: The circuit's angle map.
        weights: Its weights, with shape ``(weight_count,)``.
        angle_mask: The angles that can change the output; by default all. The others keep their value at x =
            0.

    Attributes:
        base_frequencies: Each phase's coefficients of the inputs, with shape ``(phase_count, input_count)``.
        shape: The number of nodes along each phase.
        node_count: Their product.

    Raises:
        ValueError: If an angle is not affine in the inputs.
    """

    def __init__(self, angle_map: AngleMap, weights: Tensor, angle_mask: np.ndarray | None = None) -> None:
        weights = weights.detach().cpu()
        coefficients = angle_map.get_input_coefficients(weights).T
        masked = coefficients if angle_mask is None else coefficients * angle_mask[:, None]
        self.base_frequencies, self._multiples = _find_base_frequencies(masked)
        self._offsets = angle_map.compute_dense(weights.new_zeros(1, angle_map.num_inputs), weights).numpy()
        self.shape = [2 * int(degree) + 1 for degree in np.abs(self._multiples).sum(axis=0)]
        self.node_count = math.prod(self.shape)

    def get_node_indices(self) -> np.ndarray:
        """Return each node's index along each phase, with shape ``(node_count, phase_count)``."""
        return np.indices(self.shape, dtype=np.int32).reshape(len(self.shape), self.node_count).T

    def compute_angles(self, node_indices: np.ndarray | None = None) -> Angles:
        """Return the circuit's angles at some rows of ``get_node_indices``; by default at all."""
        indices = self.get_node_indices() if node_indices is None else node_indices
        return Angles.from_dense(self._offsets + (indices * math.tau / self.shape) @ self._multiples.T)

    def compute_interpolation_weights(self, x: np.ndarray, phases: slice = slice(None)) -> np.ndarray:
        """Return the ``(row_count, node_count)`` matrix from the nodes' values to those at ``x``.

        With ``phases``, return the factor of its row-wise Kronecker product that those phases contribute.
        """
        weights = np.ones((len(x), 1))
        # A stored run's check rows are selected again from these weights, so their rounding must not change.
        for values, size in zip(self.base_frequencies[phases] @ x.T, self.shape[phases], strict=True):
            kernel = diric(values[:, None] - np.arange(size) * math.tau / size, size)
            weights = (weights[:, :, None] * kernel[:, None]).reshape(len(x), -1)
        return weights


def _find_base_frequencies(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write the angles' input coefficients as integer multiples of a few base frequencies.

    The degree L of a base's phase is the sum of its multiples' magnitudes. An angle joins a base only if that
    needs no more nodes than a base of its own.

    Args:
        coefficients: An array of shape ``(angle_count, input_count)``.

    Returns:
        The bases, with shape ``(phase_count, input_count)``, and the multiples, ``(angle_count,
        phase_count)``.
    """
    bases: list[np.ndarray] = []
    varying = np.flatnonzero(coefficients.any(axis=1))
    multiples = np.zeros((len(coefficients), len(varying)), dtype=int)
    for angle in sorted(varying, key=lambda angle: np.abs(coefficients[angle]).max()):
        for index, base in enumerate(bases):
            multiple = round(coefficients[angle] @ base / (base @ base))
            is_cheaper = abs(multiple) <= 2 * np.abs(multiples[:, index]).sum() + 1
            if is_cheaper and np.allclose(multiple * base, coefficients[angle], rtol=1e-14, atol=0):
                multiples[angle, index] = multiple
                break
        else:
            multiples[angle, len(bases)] = 1
            bases.append(coefficients[angle])
    return np.reshape(bases, (len(bases), coefficients.shape[1])), multiples[:, : len(bases)]
