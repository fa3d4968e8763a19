"""The update of one round of surrogate training: many classical steps within a trust region.

The region bounds the Euclidean norm of the angles' offsets, since the products of offsets are what the
surrogate omits. Its radius is a ceiling that falls over the run, times a factor that halves after a round
that failed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qphn.surrogate.expansion import LocalSurrogate
from qphn.surrogate.measurement import MeasuredCall, MeasurementOptions
from qphn.surrogate.objective import compute_loss
from qphn.training.optimizers import parameter_groups
from qphn.training.step import check_finite_parameters, run_training_step

MEASUREMENT_OPTIONS = MeasurementOptions(nodes="if_fewer", shifts="effective")
# The unshifted value enters the residual and every angle's curvature, so it gets this many times the shots.
VALUE_REPEATS = 8
STEP_COUNT = 100
_WARMUP_STEP_COUNT = 10
_MAX_RADIUS = 0.9  # radians
_MIN_RADIUS_FACTOR = 0.25
_RIDGE = 0.02  # the penalty at the boundary, as a fraction of the loss; it stops drift along flat directions
_QUANTUM_LR, _CLASSICAL_LR, _MIXING_LR = 0.03, 0.01, 0.02


class RoundResult(NamedTuple):
    """What the next round needs to know. Runs store it under these names.

    Attributes:
        loss: The measured loss, before the update.
        predicted_loss: The surrogate's loss after it.
        radius_factor: The fraction of the largest radius that the update could use.
    """

    loss: float
    predicted_loss: float
    radius_factor: float


def train_on_surrogate(
    model: nn.Module,
    x: Tensor,
    targets: Tensor,
    calls: Sequence[MeasuredCall],
    previous: RoundResult | None,
    progress: float,
) -> RoundResult:
    """Update the weights of ``model`` in place, using measured values only.

    Args:
        model: The model, at the weights that were measured.
        x: The round's inputs.
        targets: Their targets, or class indices.
        calls: The model's calls on ``x``, measured with ``MEASUREMENT_OPTIONS``.
        previous: The result of the round before, if any.
        progress: The fraction of the run's rounds that came before this one.
    """
    surrogate = LocalSurrogate(model, x, calls)

    @torch.no_grad()
    def evaluate_loss() -> float:
        return compute_loss(surrogate.compute_outputs(), targets).item()

    loss = evaluate_loss()
    radius_factor = 1.0 if previous is None else update_radius_factor(previous, loss)
    radius, decay = _MAX_RADIUS * radius_factor * math.sqrt(1 - progress), 1 - progress

    def compute_objective() -> Tensor:
        fit_loss = compute_loss(surrogate.compute_outputs(), targets)
        distance = (
            torch.stack([offsets.square().sum(dim=1).mean() for offsets in surrogate.offsets]).sum()
            / radius**2
        )
        return fit_loss + loss * (_RIDGE * distance + (distance - 1).relu().square())

    groups = parameter_groups(
        model,
        quantum_lr=_QUANTUM_LR * radius,
        classical_lr=_CLASSICAL_LR * decay,
        mixing_lr=_MIXING_LR * decay,
    )
    optimizer = torch.optim.Adam(groups)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, _compute_rate_factor)
    for _ in range(STEP_COUNT):
        run_training_step(optimizer, compute_objective)
        scheduler.step()
    check_finite_parameters(optimizer)
    return RoundResult(loss, evaluate_loss(), radius_factor)


def update_radius_factor(previous: RoundResult, loss: float) -> float:
    """Return the next radius factor, given the ``loss`` measured after the ``previous`` update.

    An update failed if it doubled the loss, or achieved under a quarter of a large predicted decrease. A
    small predicted decrease is not judged, since shot noise and the choice of rows would decide the outcome.
    """
    actual, predicted = previous.loss - loss, previous.loss - previous.predicted_loss
    has_failed = loss > 2 * previous.loss or (predicted > 0.3 * previous.loss and actual < predicted / 4)
    return min(1.0, max(_MIN_RADIUS_FACTOR, previous.radius_factor * (0.5 if has_failed else 1.4)))


def _compute_rate_factor(step: int) -> float:
    return min(1, (step + 1) / _WARMUP_STEP_COUNT) * (1 + math.cos(math.pi * step / STEP_COUNT)) / 2
