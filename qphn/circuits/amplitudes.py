"""Amplitude encoding as rotations and CX, after Möttönen et al. (arXiv:quant-ph/0407010).

Each qubit, from the highest, is rotated about Y by an angle that depends on the qubits above it. Those angles
have no derivative where a whole block of amplitudes is zero, as in images and one-hot vectors. So the
rotations prepare the amplitudes in a fixed, rotated basis, where such blocks do not arise, and a last layer
rotates back.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.circuit.library import CXGate, RYGate
from torch import Tensor

from qphn._compat.functorch import is_tracing, is_transform_active
from qphn.circuits.angles import AngleMap
from qphn.circuits.gates import Gate

_HADAMARD = ((0.5, 0.5), (0.5, -0.5))


def build_preparation(qubits: Sequence[int]) -> Iterator[Gate]:
    """Yield the gates that prepare a real state. Their 2ⁿ - 1 unbound angles are all one placeholder."""
    rotation = RYGate(Parameter("placeholder"))
    for target in reversed(range(len(qubits))):
        controls = qubits[target + 1 :]
        for step in range(1, (1 << len(controls)) + 1):
            yield Gate(rotation, (qubits[target],))
            if controls:  # the bit in which consecutive Gray codes differ
                control = min((step & -step).bit_length(), len(controls)) - 1
                yield Gate(CXGate(), (controls[control], qubits[target]))
    for bit, qubit in enumerate(qubits):
        yield Gate(RYGate(-_get_basis_angle(bit)), (qubit,))


def compute_preparation_angles(amplitudes: Tensor) -> Tensor:
    """Return the angles of ``build_preparation`` for amplitudes of shape ``(row_count, 2ⁿ)``."""
    row_count, num_qubits = amplitudes.shape[0], amplitudes.shape[1].bit_length() - 1
    for bit in range(num_qubits):
        cosine, sine = math.cos(_get_basis_angle(bit) / 2), math.sin(_get_basis_angle(bit) / 2)
        amplitudes = _transform_bit(amplitudes, bit, ((cosine, -sine), (sine, cosine)))
    levels = []
    for control_count in reversed(range(num_qubits)):
        zero, one = amplitudes.reshape(row_count, 1 << control_count, 2).unbind(2)
        angles, amplitudes = 2 * torch.atan2(one, zero), torch.hypot(zero, one)
        for bit in range(control_count):
            angles = _transform_bit(angles, bit, _HADAMARD)
        steps = torch.arange(1 << control_count, device=angles.device)
        levels.append(angles[:, steps ^ (steps >> 1)])
    return torch.cat(levels[::-1], dim=1)


class EncodingAngleMap(AngleMap):
    """The angle map of a lowered circuit that starts with amplitude encodings.

    Args:
        expressions: The amplitudes of each encoding, and then the remaining angles.
        amplitude_counts: The number of amplitudes of each encoding.
        inputs: The input parameters.
        weights: The weight parameters.

    Attributes:
        remaining_map: The map to the angles after the encodings.
    """

    def __init__(
        self,
        expressions: Sequence[ParameterExpression],
        amplitude_counts: Sequence[int],
        inputs: Sequence[Parameter],
        weights: Sequence[Parameter],
    ) -> None:
        bounds = np.cumsum([0, *amplitude_counts])
        self._amplitude_maps = [
            AngleMap(expressions[a:b], inputs, weights) for a, b in itertools.pairwise(bounds)
        ]
        self.remaining_map = AngleMap(expressions[bounds[-1] :], inputs, weights)
        self.num_inputs = len(inputs)
        self._encodes_all_inputs = len(amplitude_counts) == 1 and list(expressions[: bounds[1]]) == list(
            inputs
        )
        count = bounds[-1] - len(amplitude_counts)
        self.parameter_indices = np.concatenate(
            [np.arange(count), self.remaining_map.parameter_indices + count]
        )

    def __call__(self, x: Tensor, w: Tensor) -> Sequence[Tensor]:
        return [*map(compute_preparation_angles, self.compute_amplitudes(x, w)), *self.remaining_map(x, w)]

    def compute_amplitudes(self, x: Tensor, w: Tensor) -> list[Tensor]:
        """Return each encoding's normalised amplitudes, with shape ``(row_count, 2ⁿ)``.

        Raises:
            ValueError: If a row's amplitudes are all zero. Under ``torch.func`` or a compiler, that row is
                NaN.
        """
        if self._encodes_all_inputs:
            return [_normalize_rows(x.double())]
        return [_normalize_rows(amplitude_map.compute_dense(x, w)) for amplitude_map in self._amplitude_maps]

    def get_input_coefficients(self, w: Tensor) -> np.ndarray:
        raise ValueError("amplitude encoding is not affine in the inputs, so there is no Fourier series")


def _normalize_rows(amplitudes: Tensor) -> Tensor:
    can_branch = not (is_transform_active() or is_tracing())
    if can_branch:
        norms = torch.linalg.vector_norm(amplitudes, dim=1, keepdim=True)
        if ((norms > 1e-100) & (norms < 1e100)).all():
            return amplitudes / norms
    scales = amplitudes.detach().abs().amax(dim=1, keepdim=True)  # dividing by it avoids overflow in the norm
    if can_branch and (is_zero := scales == 0).any():
        raise ValueError(
            f"row {int(is_zero.flatten().nonzero()[0])} of the inputs is a zero vector, which amplitude "
            "encoding cannot normalise: drop the row, or add a constant feature"
        )
    amplitudes = amplitudes / scales
    return amplitudes / torch.linalg.vector_norm(amplitudes, dim=1, keepdim=True)


def _get_basis_angle(bit: int) -> float:
    return 0.7 + 0.03 * bit


def _transform_bit(values: Tensor, bit: int, matrix: Sequence[Sequence[float]]) -> Tensor:
    """Apply a 2×2 matrix to one bit of the column index."""
    zero, one = values.unflatten(1, (-1, 2, 1 << bit)).unbind(2)
    return torch.stack([a * zero + b * one for a, b in matrix], dim=2).flatten(1)
