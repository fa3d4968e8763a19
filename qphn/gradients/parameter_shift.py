r"""The parameter-shift rule, for every backend.

.. math:: \partial_k f(\theta) = \tfrac12 [f(\theta + \tfrac\pi2 e_k) - f(\theta - \tfrac\pi2 e_k)]

It holds for expectation values and for their derivatives. The functions here are differentiable if their
argument ``execute_shifts`` is.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from qphn.execution.angles import AngleTensors
from qphn.execution.interface import Executable
from qphn.gradients.call import CircuitCall, Groups, OptionalTensors

type ShiftExecutor = Callable[[CircuitCall, AngleTensors, np.ndarray], Tensor]

# The most angle values in one batch of shifted rows, unless shifting a single angle needs more.
_MAX_BATCH_SIZE = 1 << 24


def split_shifted_angles(
    executable: Executable, angles: AngleTensors, selected_groups: Sequence[bool]
) -> list[np.ndarray]:
    """Return, in batches, the indices of the effective angles that read one of the selected groups."""
    indices = angles.find_angle_indices(selected_groups)
    if executable.effective_angles is not None:
        indices = indices[executable.effective_angles[indices]]
    size = max(1, _MAX_BATCH_SIZE // max(1, 2 * angles.row_count * len(angles.parameter_indices)))
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def compute_shift_vjps(
    call: CircuitCall,
    groups: Groups,
    all_grad_outputs: Sequence[Tensor],
    requires_grad: Sequence[bool],
    execute_shifts: ShiftExecutor = CircuitCall.execute_shifts,
) -> list[list[Tensor | None]]:
    """Return the vector-Jacobian product for each of ``all_grad_outputs``, from one set of shifted rows."""
    angles = AngleTensors(groups, call.parameter_indices)
    totals = [angles.make_zero_gradients() for _ in all_grad_outputs]
    for indices, derivatives in _iterate_derivatives(call, angles, requires_grad, execute_shifts):
        totals = [
            angles.scatter_columns(total, (derivatives * grad_outputs[:, None]).sum(2), indices)
            for total, grad_outputs in zip(totals, all_grad_outputs, strict=True)
        ]
    return [mask_tensors(total, requires_grad) for total in totals]


def compute_shift_jvp(
    call: CircuitCall,
    groups: Groups,
    tangents: OptionalTensors,
    execute_shifts: ShiftExecutor = CircuitCall.execute_shifts,
) -> Tensor:
    """Return the derivative of the values along ``tangents``, in the dtype of the values."""
    angles, selected_groups = AngleTensors(groups, call.parameter_indices), [t is not None for t in tangents]
    total = make_zero_values(call, angles)
    for indices, derivatives in _iterate_derivatives(call, angles, selected_groups, execute_shifts):
        total = total + (derivatives * angles.gather_columns(tangents, indices)[:, :, None]).sum(1)
    return total.to(call.config.dtype)


def make_zero_values(call: CircuitCall, angles: AngleTensors) -> Tensor:
    """Return float64 zeros with shape ``(row_count, output_count)``."""
    shape = angles.row_count, call.executable.num_outputs
    return torch.zeros(shape, dtype=torch.float64, device=angles.groups[0].device)


def mask_tensors(tensors: OptionalTensors, flags: Sequence[bool]) -> list[Tensor | None]:
    """Return ``tensors``, with ``None`` where the flag is not set."""
    return [tensor if flag else None for tensor, flag in zip(tensors, flags, strict=True)]


def _iterate_derivatives(
    call: CircuitCall, angles: AngleTensors, selected_groups: Sequence[bool], execute_shifts: ShiftExecutor
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Yield each batch of K angle indices, and the derivatives ``(row_count, K, output_count)`` by them."""
    for indices in split_shifted_angles(call.executable, angles, selected_groups):
        values = execute_shifts(call, angles, indices)
        plus, minus = values.unflatten(0, (angles.row_count, 2, len(indices))).unbind(1)
        yield indices, (plus - minus) / 2
