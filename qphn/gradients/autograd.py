"""An executable's values as a torch function, differentiable to any order and under ``torch.func``.

If the executable supports the vector-Jacobian product (VJP), every derivative is one ``apply_derivatives``.
If not, circuits are costly, so the shifted values are nodes of the graph: a Jacobian's rows share them, and a
derivative by ``grad_outputs`` runs no circuit.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from qphn._compat.functorch import (
    batch_over_random_levels,
    bind_eager_apply,
    is_forward_ad_active,
    is_transform_active,
)
from qphn.execution.angles import AngleTensors
from qphn.gradients.call import CircuitCall, Groups, OptionalTensors
from qphn.gradients.derivatives import compute_derivatives
from qphn.gradients.functions import (
    apply_derivatives,
    flatten_vmap_axis,
    is_differentiating,
    save_tensors,
    unflatten_vmap_axis,
    unpack_primals,
)
from qphn.gradients.parameter_shift import compute_shift_jvp, compute_shift_vjps


def compute_expectations(call: CircuitCall, groups: Groups) -> Tensor:
    """Return differentiable expectation values, with shape ``(row_count, output_count)``."""
    if not is_transform_active():
        if torch.is_grad_enabled():
            return _apply_eager_expectation(call, True, *groups)
        if not is_forward_ad_active():
            return call.execute(groups)
        return _apply_eager_expectation(call, False, *groups)
    if not call.executable.supports_vjp:  # it may sample, so equal rows are not interchangeable
        groups = [batch_over_random_levels(groups[0]), *groups[1:]]
    return _Expectation.apply(call, torch.is_grad_enabled(), *groups)


def compute_jacobian(
    call: CircuitCall, groups: Groups, requires_grad: Sequence[bool]
) -> Sequence[OptionalTensors]:
    """Return, for each output, the gradient of its sum over rows by each group that requires one."""
    identity = torch.eye(call.executable.num_outputs, dtype=torch.float64, device=groups[0].device)
    basis = identity[:, None].expand(-1, len(groups[0]), -1).unbind()
    if call.executable.supports_vjp:
        return [call.compute_vjp(groups, grad_outputs, requires_grad) for grad_outputs in basis]
    return compute_shift_vjps(call, groups, basis, requires_grad)


def _execute_shifts(call: CircuitCall, angles: AngleTensors, angle_indices: np.ndarray) -> Tensor:
    """Return ``CircuitCall.execute_shifts``, differentiable in the angles."""
    if not is_differentiating():
        return call.execute_shifts(angles, angle_indices)
    shifted = angles.shift_angles(angle_indices)
    shifted_call = call.repeat_rows(2 * len(angle_indices), shifted.parameter_indices)
    return _Expectation.apply(shifted_call, False, *shifted.groups)


class _Expectation(Function):
    @staticmethod
    def forward(call: CircuitCall, record_tape: bool, *groups: Tensor) -> Tensor:
        return call.execute(groups, record_tape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.call = inputs[0]
        save_tensors(ctx, inputs[2:])

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor | None) -> OptionalTensors:
        call, requires_grad, groups = ctx.call, ctx.needs_input_grad[2:], ctx.saved_tensors
        call.check_not_tracing()
        if grad_outputs is None:
            return (None,) * (2 + len(groups))
        if not call.executable.supports_vjp:
            return (
                None,
                None,
                *compute_shift_vjps(call, groups, [grad_outputs], requires_grad, _execute_shifts)[0],
            )
        if not is_differentiating():
            return None, None, *call.compute_vjp(groups, grad_outputs, requires_grad)
        evaluate = functools.partial(compute_derivatives, call)
        return None, *apply_derivatives(
            evaluate, len(groups), (False, *requires_grad), (grad_outputs, *groups)
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor | None:
        with unpack_primals(ctx) as groups:
            if not ctx.call.executable.supports_vjp:
                return compute_shift_jvp(ctx.call, groups, tangents[2:], _execute_shifts)
            evaluate = functools.partial(compute_derivatives, ctx.call)
            flags = (True, *[False] * 2 * len(groups))
            return apply_derivatives(evaluate, len(groups), flags, (None, *groups, *tangents[2:]))[0]

    @staticmethod
    def vmap(
        info: Any, in_dims: Sequence[int | None], call: CircuitCall, record_tape: bool, *groups: Tensor
    ) -> tuple[Tensor, int]:
        flat_groups = flatten_vmap_axis(info.batch_size, groups, in_dims[2:], [False] * len(groups))
        values = _Expectation.apply(call.copy_without_tape(), record_tape, *flat_groups)
        return unflatten_vmap_axis(info.batch_size, values), 0


class _EagerExpectation(Function):
    """``_Expectation`` without ``setup_context``: ``torch.func`` rejects it, but a call is faster."""

    @staticmethod
    def forward(ctx: Any, call: CircuitCall, record_tape: bool, *groups: Tensor) -> Tensor:
        ctx.call = call
        if is_forward_ad_active():
            save_tensors(ctx, groups)
        else:
            ctx.save_for_backward(*groups)
            ctx.set_materialize_grads(False)  # an undefined gradient must run no circuit
        return call.execute(groups, record_tape)

    backward = staticmethod(_Expectation.backward)
    jvp = staticmethod(_Expectation.jvp)


_apply_eager_expectation = bind_eager_apply(_EagerExpectation)
