"""A circuit whose initial state is given as amplitudes, as a torch function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from qphn._compat.functorch import is_tracing
from qphn.execution.angles import AngleTensors, convert_to_array
from qphn.execution.interface import AmplitudeExecutable


class AmplitudeCall(NamedTuple):
    """The arguments of ``compute_amplitude_outputs`` that are not tensors.

    Attributes:
        executable: The compiled circuit.
        parameter_indices: As in ``AngleTensors``.
        table: The output that each of the executable's values is added to, if they are merged.
        output_count: The number of outputs.
        compute_by_rotations: The same function of the amplitudes and the angle groups, through state
            preparation by rotations. Higher derivatives use it, because the shift rule does not hold for
            amplitudes.
    """

    executable: AmplitudeExecutable
    parameter_indices: np.ndarray
    table: Tensor | None
    output_count: int
    compute_by_rotations: Callable[..., Tensor]


def compute_amplitude_outputs(call: AmplitudeCall, amplitudes: Tensor, groups: list[Tensor]) -> Tensor:
    """Return float64 outputs for normalised CPU ``amplitudes``, differentiable in reverse mode."""
    return _AmplitudeOutputs.apply(call, torch.is_grad_enabled(), amplitudes, *groups)


class _AmplitudeOutputs(Function):
    @staticmethod
    def forward(ctx: Any, call: AmplitudeCall, use_tape: bool, amplitudes: Tensor, *groups: Tensor) -> Tensor:
        ctx.call, ctx.tape = call, None
        ctx.save_for_backward(amplitudes, *groups)
        arguments = AngleTensors(groups, call.parameter_indices).to_numpy(), convert_to_array(amplitudes)
        if use_tape:
            values, ctx.tape = call.executable.run_with_tape(*arguments)
        else:
            values = call.executable.run(*arguments)
        outputs = torch.from_numpy(values)
        if call.table is None:
            return outputs
        return outputs.new_zeros(len(outputs), call.output_count).index_add_(1, call.table, outputs)

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        call, tensors, requires_grad = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[2:]
        if is_tracing():
            raise RuntimeError(
                "the backward pass of a QuantumLayer cannot be traced unless its forward pass was"
            )
        if torch.is_grad_enabled():
            views = [tensor.view_as(tensor) for tensor in tensors]  # the amplitudes may depend on a group
            sources = [view for view, flag in zip(views, requires_grad, strict=True) if flag]
            outputs = call.compute_by_rotations(*views)
            gradients = iter(torch.autograd.grad(outputs, sources, grad_outputs, create_graph=True))
            return None, None, *(next(gradients) if flag else None for flag in requires_grad)
        angles = AngleTensors(tensors[1:], call.parameter_indices)
        tape, ctx.tape = ctx.tape, None
        row_gradients, shared_gradients, amplitude_gradients = call.executable.compute_vjp(
            angles.to_numpy(),
            convert_to_array(tensors[0]),
            convert_to_array(grad_outputs if call.table is None else grad_outputs[:, call.table]),
            angles.expand_flags(requires_grad[1:]),
            tape,
        )
        group_gradients = angles.split_gradients(row_gradients, shared_gradients, requires_grad[1:])
        return (
            None,
            None,
            torch.from_numpy(amplitude_gradients) if requires_grad[0] else None,
            *group_gradients,
        )
