"""Torch's private multi-tensor operations, which save the Python overhead of a training step."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_ONE = torch.ones((), dtype=torch.float32, device="cpu")


def copy_tensors(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each of ``sources`` into the tensor of ``targets`` with the same index."""
    torch._foreach_copy_(targets, sources)


class FusedAdam(torch.optim.Adam):
    """Torch's fused Adam kernel, called directly, for real contiguous parameters on the CPU.

    On a small model, the checks in ``torch.optim.Adam.step`` take longer than the circuit.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, fused=True)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The base method's decorator imports torch._dynamo, which takes seconds.
        inspect.unwrap(torch.optim.Adam.add_param_group)(self, param_group)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                    self._update_group(parameters, group)
        return loss

    def _update_group(self, parameters: Sequence[Any], group: dict[str, Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        if not all(states):
            self._init_group(group, [], [], [], [], [], [])
        steps, first_moments, second_moments = (
            [state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq")
        )
        torch._foreach_add_(steps, _ONE, alpha=1.0)
        torch._fused_adam_(
            list(parameters),
            [parameter.grad.contiguous() for parameter in parameters],
            first_moments,
            second_moments,
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
