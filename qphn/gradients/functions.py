"""The gradients of the derivatives module as an autograd function.

Their own derivatives, forward or reverse, are gradients of the same kind, so one function serves every order.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import Function

from qphn._compat.functorch import enable_forward_ad, get_primal, is_forward_ad_active, is_transform_active
from qphn.gradients.call import OptionalTensors


class Evaluator(Protocol):
    """``compute_derivatives`` for one circuit."""

    def __call__(
        self, group_count: int, flags: Sequence[bool], operands: OptionalTensors, /
    ) -> OptionalTensors:
        """Return the gradient by each operand whose flag is set."""


def apply_derivatives(
    evaluate: Evaluator, group_count: int, flags: Sequence[bool], operands: OptionalTensors
) -> OptionalTensors:
    """Return ``evaluate(group_count, flags, operands)``, differentiable in the operands."""
    if is_transform_active():
        return _Derivatives.apply(evaluate, group_count, flags, *operands)
    if is_differentiating():
        return _EagerDerivatives.apply(evaluate, group_count, flags, *operands)
    return evaluate(group_count, flags, operands)


def is_differentiating() -> bool:
    """Return whether any mode of automatic differentiation may be recording."""
    return torch.is_grad_enabled() or is_transform_active() or is_forward_ad_active()


def save_tensors(ctx: Any, tensors: OptionalTensors) -> None:
    """Save ``tensors`` for both modes, which then receive ``None`` for a zero tangent or cotangent."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)


@contextmanager
def unpack_primals(ctx: Any) -> Iterator[list[Any]]:
    """Yield the saved tensors inside a ``jvp``, keeping the tangents of any enclosing ``jvp``."""
    with enable_forward_ad():
        yield [t if t is None else get_primal(t) for t in ctx.saved_tensors]


def flatten_vmap_axis(
    batch_size: int, tensors: OptionalTensors, in_dims: Sequence[int | None], flags: Sequence[bool]
) -> list[Any]:
    """Merge the ``vmap`` axis into the rows.

    Shared groups become per-row groups if one of them is batched, or has its flag set for a gradient.
    """
    batches = [
        t if t is None else t.expand(batch_size, *t.shape) if dim is None else t.movedim(dim, 0)
        for t, dim in zip(tensors, in_dims, strict=True)
    ]
    row_count = next(batch.shape[1] for batch in batches if batch is not None and batch.ndim == 3)
    repeats_shared = any(
        batch is not None and batch.ndim == 2 and (flag or dim is not None)
        for batch, dim, flag in zip(batches, in_dims, flags, strict=True)
    )
    flat_tensors = list(tensors)
    for k, batch in enumerate(batches):
        if batch is not None and batch.ndim == 3:
            flat_tensors[k] = batch.flatten(0, 1)
        elif batch is not None and repeats_shared:
            flat_tensors[k] = batch.repeat_interleave(row_count, dim=0)
    return flat_tensors


def unflatten_vmap_axis(batch_size: int, tensor: Tensor) -> Tensor:
    """Split the rows of a result of ``flatten_vmap_axis`` into ``batch_size`` batches."""
    return tensor.unflatten(0, (batch_size, tensor.shape[0] // max(1, batch_size)))


def _multiply_hessian(
    ctx: Any, operands: OptionalTensors, vectors: OptionalTensors, flags: Sequence[bool]
) -> list[Tensor | None]:
    """Return the flagged rows of the Hessian of T by all operands, times ``vectors``.

    The Hessian is symmetric, so this is the gradient's JVP and also its VJP. T is linear in g and in each
    direction, so their vector replaces them. The vector of the angles becomes a further direction.
    """
    group_count = ctx.group_count
    totals: list[Tensor | None] = [None] * len(operands)
    for start in (0, *range(1, len(operands), group_count)):
        stop = start + group_count if start else 1
        if all(vector is None for vector in vectors[start:stop]):
            continue
        cleared_flags = (False,) * (stop - start)
        if start == 1:
            term_operands, term_flags = (*operands, *vectors[start:stop]), (*flags, *cleared_flags)
        else:
            term_operands = (*operands[:start], *vectors[start:stop], *operands[stop:])
            term_flags = (*flags[:start], *cleared_flags, *flags[stop:])
        if any(term_flags):
            terms = apply_derivatives(ctx.evaluate, group_count, term_flags, term_operands)
            totals = [
                b if a is None else a if b is None else a + b for a, b in zip(totals, terms, strict=False)
            ]
    return totals


class _Derivatives(Function):
    @staticmethod
    def forward(
        evaluate: Evaluator, group_count: int, flags: Sequence[bool], *operands: Tensor | None
    ) -> OptionalTensors:
        return tuple(evaluate(group_count, flags, operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.evaluate, ctx.group_count, ctx.flags = inputs[:3]
        save_tensors(ctx, inputs[3:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> OptionalTensors:
        return (
            None,
            None,
            None,
            *_multiply_hessian(ctx, ctx.saved_tensors, cotangents, ctx.needs_input_grad[3:]),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> OptionalTensors:
        with unpack_primals(ctx) as operands:
            totals = _multiply_hessian(ctx, operands, tangents[3:], ctx.flags)
            return tuple(
                torch.zeros_like(operand) if flag and total is None else total
                for total, operand, flag in zip(totals, operands, ctx.flags, strict=True)
            )

    @staticmethod
    def vmap(
        info: Any,
        in_dims: Sequence[int | None],
        evaluate: Evaluator,
        group_count: int,
        flags: Sequence[bool],
        *operands: Tensor | None,
    ) -> tuple[OptionalTensors, Sequence[int | None]]:
        flat_operands = flatten_vmap_axis(info.batch_size, operands, in_dims[3:], flags)
        flat_gradients, gradients = apply_derivatives(evaluate, group_count, flags, flat_operands), []
        for gradient, operand, dim in zip(flat_gradients, operands, in_dims[3:], strict=True):
            if gradient is not None:
                gradient = unflatten_vmap_axis(info.batch_size, gradient)
                is_shared = operand is not None and operand.ndim - (dim is not None) == 1
                gradient = gradient.sum(1) if is_shared else gradient
            gradients.append(gradient)
        return tuple(gradients), tuple(None if gradient is None else 0 for gradient in gradients)


class _EagerDerivatives(Function):
    """``_Derivatives`` without ``setup_context``: ``torch.func`` rejects it, but a call is faster."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> OptionalTensors:
        _Derivatives.setup_context(ctx, inputs, None)
        return _Derivatives.forward(*inputs)

    backward = staticmethod(_Derivatives.backward)
    jvp = staticmethod(_Derivatives.jvp)
