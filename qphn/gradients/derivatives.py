r"""Derivatives of any order, by the fastest method that an executable supports. They are not differentiable.

With values f, weights g shaped like them, angles θ and K directions shaped like θ, let

.. math:: T(g, \theta, v_1, \dots, v_K) = \sum g \cdot \partial_{v_1} \cdots \partial_{v_K} f(\theta)

Every derivative is a gradient of T. At *order* K = 0, the gradient by g is f, and that by θ is the
vector-Jacobian product. The *operands* of T are a flat list: g, the groups of θ, and the groups of each
direction. A direction's group is ``None`` if it is zero, and so may g be if no other gradient is needed.
"""

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from qphn.execution.angles import AngleTensors
from qphn.gradients.call import CircuitCall, Groups, OptionalTensors
from qphn.gradients.parameter_shift import (
    compute_shift_jvp,
    compute_shift_vjps,
    make_zero_values,
    mask_tensors,
    split_shifted_angles,
)


def compute_derivatives(
    call: CircuitCall, group_count: int, flags: Sequence[bool], operands: OptionalTensors
) -> list[Tensor | None]:
    """Return the gradient of T by each operand whose flag is set, and ``None`` for the others.

    The gradient by g has the dtype of the values. The others are float64.
    """
    call.check_not_tracing()
    groups, *directions = itertools.batched(operands[1:], group_count, strict=True)
    angles = AngleTensors(cast("Groups", groups), call.parameter_indices)
    grad_outputs = operands[0] if any(flags[1:]) else None
    if not directions:
        values = call.execute(angles.groups) if flags[0] else None
        return [values, *_compute_vjp(call, angles.groups, grad_outputs, flags[1:])]
    if call.executable.supports_tangents(len(directions)):
        derivative, gradients = call.propagate_tangents(angles, directions, grad_outputs, flags[1:])
        return [derivative if flags[0] else None, *gradients]
    if grad_outputs is None and len(directions) == 1:
        return [compute_shift_jvp(call, angles.groups, directions[0]), *[None] * (2 * group_count)]
    return mask_tensors(_shift_last_direction(call, angles, directions, grad_outputs, flags), flags)


def _compute_vjp(
    call: CircuitCall, groups: Groups, grad_outputs: Tensor | None, requires_grad: Sequence[bool]
) -> list[Tensor | None]:
    if grad_outputs is None:
        return [None] * len(groups)
    if not call.executable.supports_vjp:
        return compute_shift_vjps(call, groups, [grad_outputs], requires_grad)[0]
    call.discard_mismatched_tape(groups)
    return [g if g is None else g.double() for g in call.compute_vjp(groups, grad_outputs, requires_grad)]


def _shift_last_direction(
    call: CircuitCall,
    angles: AngleTensors,
    directions: Sequence[OptionalTensors],
    grad_outputs: Tensor | None,
    flags: Sequence[bool],
) -> list[Tensor]:
    """Return all gradients of T, by applying parameter shift to those of the next lower order."""
    *inner_directions, last_direction = directions
    *inner_flags, last_flags = itertools.batched(flags[1:], len(angles.groups), strict=True)
    # A shifted batch has one more group, the first, which holds the shifted angles.
    shifted_flags = [flags[0] or any(last_flags), *(flag for row in inner_flags for flag in (any(row), *row))]
    derivative, last_totals = make_zero_values(call, angles), angles.make_zero_gradients()
    totals = [angles.make_zero_gradients() for _ in inner_flags]
    for indices in split_shifted_angles(call.executable, angles, [t is not None for t in last_direction]):
        shifted, shape = angles.shift_angles(indices), (angles.row_count, 2 * len(indices))
        half = angles.gather_columns(last_direction, indices)[:, :, None] / 2
        weights = torch.cat([half, -half], dim=1)
        operands = [
            None if grad_outputs is None else (weights * grad_outputs[:, None]).flatten(0, 1),
            *shifted.groups,
            *(group for inner in inner_directions for group in _repeat_direction(angles, inner, indices)),
        ]
        shifted_call = call.repeat_rows(shape[1], shifted.parameter_indices)
        values, *gradients = compute_derivatives(shifted_call, len(shifted.groups), shifted_flags, operands)
        if values is not None:
            values = values.unflatten(0, shape)
            derivative += (values * weights).sum(1)
            if grad_outputs is not None:
                plus, minus = (values * grad_outputs[:, None]).sum(2).chunk(2, dim=1)
                last_totals = angles.scatter_columns(last_totals, (plus - minus) / 2, indices)
        sums = (g if g is None or g.ndim == 1 else g.unflatten(0, shape).sum(1) for g in gradients)
        for k, (first, *others) in enumerate(itertools.batched(sums, len(shifted.groups), strict=True)):
            if first is not None:
                total = [a if b is None else a + b for a, b in zip(totals[k], others, strict=True)]
                totals[k] = angles.scatter_columns(total, first, indices)
    return [derivative.to(call.config.dtype), *itertools.chain(*totals), *last_totals]


def _repeat_direction(
    angles: AngleTensors, direction: OptionalTensors, angle_indices: np.ndarray
) -> list[Tensor | None]:
    """Return ``direction`` with the rows and the groups of ``angles.shift_angles(angle_indices)``."""
    first = None
    if np.isin(angle_indices, angles.find_angle_indices([t is not None for t in direction])).any():
        dense = [
            torch.zeros_like(g) if t is None else t for t, g in zip(direction, angles.groups, strict=True)
        ]
        first = angles.gather_columns(dense, angle_indices)
    return [
        tensor
        if tensor is None or tensor.ndim == 1
        else tensor.repeat_interleave(2 * len(angle_indices), dim=0)
        for tensor in (first, *direction)
    ]
