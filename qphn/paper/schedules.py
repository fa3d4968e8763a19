"""Learning-rate schedules. None exceeds the initial rates.

Each takes ``optimizer``, whose rates it changes, and ``epochs``, the length of the run. It returns a
scheduler that steps once an epoch.
"""

from collections.abc import Callable

from torch.optim import Optimizer, lr_scheduler

__all__ = ["SCHEDULES", "Schedule", "cosine", "on_plateau", "one_cycle", "step"]

type Schedule = Callable[[Optimizer, int], lr_scheduler.LRScheduler]


def step(optimizer: Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
    """Multiply the rates of ``optimizer`` by 0.99 every 10 epochs, as in the paper. ``epochs`` is unused."""
    return lr_scheduler.StepLR(optimizer, step_size=10, gamma=0.99)


def cosine(optimizer: Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
    """Lower the rates of ``optimizer`` to 0 along half a cosine, over ``epochs``."""
    return lr_scheduler.CosineAnnealingLR(optimizer, epochs)


def one_cycle(optimizer: Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
    """Raise the rates of ``optimizer`` from 4% to 100% over 30% of ``epochs``, then lower them to near 0."""
    peaks = [group["lr"] for group in optimizer.param_groups]
    return lr_scheduler.OneCycleLR(optimizer, peaks, total_steps=epochs, cycle_momentum=False)


def on_plateau(optimizer: Optimizer, epochs: int) -> lr_scheduler.LRScheduler:
    """Halve the rates of ``optimizer`` after 50 epochs with no lower loss. ``epochs`` is unused."""
    return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=50)


SCHEDULES: dict[str, Schedule | None] = {
    "constant": None,
    "step": step,
    "cosine": cosine,
    "one-cycle": one_cycle,
    "on-plateau": on_plateau,
}
