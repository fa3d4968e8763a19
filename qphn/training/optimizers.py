"""Optimizers and schedulers with the paper's learning rates: one for circuits, and one for the rest."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from qphn._compat.torch_optim import FusedAdam
from qphn.nn.phn import PHN

type OptimizerLike = Optimizer | Callable[..., Optimizer]
type SchedulerLike = LRScheduler | Callable[[Optimizer], LRScheduler]


def parameter_groups(
    model: nn.Module, *, quantum_lr: float = 0.01, classical_lr: float = 0.001, mixing_lr: float | None = None
) -> list[dict[str, Any]]:
    """Group a model's trainable weights by learning rate, for any torch optimizer.

    Args:
        model: Any module.
        quantum_lr: The rate for the weights of every ``TorchConnector``, wherever nested.
        classical_lr: The rate for all other weights.
        mixing_lr: The rate for every PHN's mixing weights; by default ``classical_lr``.

    Returns:
        One dict with the keys ``"params"`` and ``"lr"`` for each distinct rate.
    """
    check_learning_rate("quantum_lr", quantum_lr)
    check_learning_rate("classical_lr", classical_lr)
    check_learning_rate("mixing_lr", mixing_lr or 0)
    rates = {}
    for module in model.modules():
        if isinstance(module, TorchConnector):
            rates[module.weight] = quantum_lr
        elif isinstance(module, PHN) and mixing_lr is not None:
            rates |= {module.quantum_weight: mixing_lr, module.classical_weight: mixing_lr}
    groups: dict[float, list[nn.Parameter]] = {}
    for parameter in get_trainable_parameters(model):
        groups.setdefault(rates.get(parameter, classical_lr), []).append(parameter)
    return [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]


def check_learning_rate(name: str, rate: float) -> None:
    """Raise ``ValueError`` unless the argument ``name`` is finite and not negative."""
    if not 0 <= rate < math.inf:
        raise ValueError(f"{name} must be a finite number, at least 0, got {rate}")


def get_trainable_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Return the non-empty parameters that require gradients; raise ``ValueError`` if there are none."""
    parameters = [p for p in model.parameters() if p.requires_grad and p.numel()]
    if not parameters:
        raise ValueError("the model has no trainable weights")
    return parameters


def make_optimizer_and_scheduler(
    model: nn.Module,
    optimizer: OptimizerLike | None,
    scheduler: SchedulerLike | None,
    rates: Mapping[str, float | None],
) -> tuple[Optimizer, LRScheduler | None]:
    """Resolve the arguments of ``fit``. In ``rates``, a learning rate that was not passed is ``None``."""
    if isinstance(scheduler, LRScheduler) and optimizer not in (None, scheduler.optimizer):
        raise ValueError("scheduler belongs to another optimizer: pass a function that makes it from one")
    optimizer = _make_optimizer(model, getattr(scheduler, "optimizer", optimizer), rates)
    return optimizer, scheduler(optimizer) if callable(scheduler) else scheduler


def _make_optimizer(
    model: nn.Module, optimizer: OptimizerLike | None, rates: Mapping[str, float | None]
) -> Optimizer:
    explicit_rates = {name: rate for name, rate in rates.items() if rate is not None}
    parameters = get_trainable_parameters(model)
    if optimizer is None:
        can_fuse = all(p.is_floating_point() and p.is_cpu and p.is_contiguous() for p in parameters)
        return (FusedAdam if can_fuse else torch.optim.Adam)(parameter_groups(model, **explicit_rates))
    if isinstance(optimizer, Optimizer):
        if explicit_rates:
            raise ValueError(
                f"optimizer already has its rates: leave out {', '.join(explicit_rates)}, or pass its class"
            )
        if set(parameters).isdisjoint(p for group in optimizer.param_groups for p in group["params"]):
            raise ValueError("optimizer holds none of the model's weights")
        return optimizer
    use_groups = explicit_rates or (
        isinstance(optimizer, type) and not issubclass(optimizer, torch.optim.LBFGS)
    )
    return optimizer(parameter_groups(model, **explicit_rates) if use_groups else parameters)
