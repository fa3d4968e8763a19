"""``compute_derivatives`` as a torch operator, so that compilers and tracers capture a circuit as one node.

A graph holds a *key*, by which the operator finds the network in this process. The backend's method and shots
are read when the graph runs. The key is a tensor, so layers of one shape share a compiled graph.
"""

import functools
import secrets
import weakref
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from qphn._compat.functorch import (
    TRANSFORM_DISPATCH_KEY,
    batch_over_random_levels,
    dispatch_below_autograd,
    is_transform_active,
)
from qphn.gradients.call import CircuitCall, Groups, OptionalTensors
from qphn.gradients.derivatives import compute_derivatives
from qphn.gradients.functions import apply_derivatives


class Network(Protocol):
    """A compiled circuit with its backend."""

    def prepare_call(self, dtype: torch.dtype, device: torch.device | None = None) -> CircuitCall:
        """Return a call with the backend's current options."""


_networks: weakref.WeakValueDictionary[int, Network] = weakref.WeakValueDictionary()
_traced_networks: dict[int, Network] = {}  # a traced graph may outlive its model


class OperatorKey:
    """The random key of a network, which is valid while the network exists."""

    def __init__(self, network: Network) -> None:
        self._value = secrets.randbits(63)
        with torch.inference_mode(False):
            self._tensor = torch.tensor(self._value, device="cpu")
        _networks[self._value] = network

    def get_tensor(self) -> Tensor:
        """Return the key as an input of ``torch.compile``'s graph, or as a constant of a tracer's."""
        if torch.compiler.is_dynamo_compiling():
            return self._tensor
        _traced_networks[self._value] = _networks[self._value]
        return torch.tensor(self._value, device="cpu")


def call_operator(
    key: OperatorKey, description: str, output_count: int, dtype: torch.dtype, groups: Groups
) -> Tensor:
    """Return differentiable values with shape ``(row_count, output_count)``, as one node of a graph.

    Args:
        key: The network's key.
        description: The layer's name in the error that is raised if the graph runs without it.
        output_count: The network's number of outputs.
        dtype: The dtype of the values.
        groups: As in ``AngleTensors``.
    """
    flags = [True] + [False] * len(groups)
    return _OPERATOR(key.get_tensor(), description, output_count, dtype, len(groups), flags, [None, *groups])[
        0
    ]


def _run_kernel(
    key: Tensor,
    description: str,
    output_count: int,
    dtype: torch.dtype,
    group_count: int,
    flags: Sequence[bool],
    operands: Sequence[Tensor],
) -> list[Tensor]:
    if (network := _networks.get(int(key))) is None:
        raise RuntimeError(
            f"this graph calls {description}, which does not exist in this process: a graph does not hold "
            "the circuit. Store the model with qphn.save, and capture it again after qphn.load"
        )
    call = network.prepare_call(dtype, None if operands[1].is_cpu else operands[1].device)
    with torch.no_grad():
        gradients = compute_derivatives(call, group_count, flags, operands)
    # Compilers rely on the strides of the fake kernel, and on outputs that share no memory.
    return [g.clone(memory_format=torch.contiguous_format) for g in gradients if g is not None]


def _run_fake_kernel(
    key: Tensor,
    description: str,
    output_count: int,
    dtype: torch.dtype,
    group_count: int,
    flags: Sequence[bool],
    operands: Sequence[Tensor],
) -> list[Tensor]:
    values = [operands[1].new_empty((operands[1].shape[0], output_count), dtype=dtype)] if flags[0] else []
    return values + [
        operand.new_empty(operand.shape, dtype=torch.float64)
        for operand, flag in zip(operands[1:], flags[1:], strict=True)
        if flag
    ]


def _run_autograd_kernel(
    key: Tensor,
    description: str,
    output_count: int,
    dtype: torch.dtype,
    group_count: int,
    flags: Sequence[bool],
    operands: list[Tensor],
) -> list[Tensor]:
    if is_transform_active() and flags[0] and len(operands) == 1 + group_count:
        operands[1] = batch_over_random_levels(operands[1])  # the backend may sample when the graph runs
    evaluate = functools.partial(
        _redispatch, (torch.func.debug_unwrap(key), description, output_count, dtype)
    )
    return [g for g in apply_derivatives(evaluate, group_count, flags, operands) if g is not None]


def _redispatch(
    arguments: tuple[object, ...], group_count: int, flags: Sequence[bool], operands: OptionalTensors
) -> list[Tensor | None]:
    with dispatch_below_autograd():
        gradients = iter(_OPERATOR(*arguments, group_count, flags, operands))
    return [next(gradients) if flag else None for flag in flags]


_LIBRARY = torch.library.Library("qphn", "DEF")
# The first tag keeps compilers from merging, folding or recomputing calls, which may draw new samples.
_LIBRARY.define(
    "compute_derivatives(Tensor key, str description, int output_count, ScalarType dtype, int group_count, "
    "bool[] flags, Tensor?[] operands) -> Tensor[]",
    tags=(torch.Tag.nondeterministic_seeded, torch.Tag.pt2_compliant_tag),
)
_OPERATOR = torch.ops.qphn.compute_derivatives.default
_LIBRARY.impl(_OPERATOR, _run_kernel, "CompositeExplicitAutograd")
_LIBRARY.impl(_OPERATOR, _run_autograd_kernel, "Autograd")
_LIBRARY.impl(_OPERATOR, _run_autograd_kernel, TRANSFORM_DISPATCH_KEY)
torch.library.register_fake(_OPERATOR, _run_fake_kernel, lib=_LIBRARY)
