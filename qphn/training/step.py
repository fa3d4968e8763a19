"""One optimizer step, shared by ``fit`` and by training on a device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer


class NonFiniteError(ArithmeticError):
    """The loss or a parameter is NaN or infinite."""


def run_training_step(
    optimizer: Optimizer,
    compute_loss: Callable[[], Tensor],
    on_finite_loss: Callable[[], object] | None = None,
) -> float:
    """Clear the gradients, backpropagate ``compute_loss()`` and update the optimizer's parameters.

    Args:
        optimizer: Any torch optimizer. One with a line search, such as L-BFGS, evaluates the loss repeatedly.
        compute_loss: Runs the forward pass and returns a scalar loss. Gradients are enabled around it.
        on_finite_loss: Called once, after the first finite loss and before any parameter changes.

    Returns:
        The loss before the update.

    Raises:
        NonFiniteError: If a loss is not finite. No gradient is computed from it.
    """
    losses: list[float] = []

    def closure() -> Tensor:
        for group in optimizer.param_groups:  # Optimizer.zero_grad adds a profiler scope to each step
            for parameter in group["params"]:
                parameter.grad = None
        with torch.enable_grad():
            loss = compute_loss()
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise NonFiniteError(f"the loss is {losses[-1]}")
        if on_finite_loss is not None and len(losses) == 1:
            on_finite_loss()
        loss.backward()
        return loss

    optimizer.step(closure)  # type: ignore[arg-type]
    return losses[0]


def check_finite_parameters(optimizer: Optimizer) -> None:
    """Raise ``NonFiniteError`` if one of the optimizer's parameters is NaN or infinite."""
    if not all(
        parameter.isfinite().all() for group in optimizer.param_groups for parameter in group["params"]
    ):
        raise NonFiniteError("a weight is not finite")
