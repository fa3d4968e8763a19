"""The rows and the loss of a round of training."""

import numpy as np
from torch import Tensor, nn

from qphn.training.data import align_targets


def select_batch(row_count: int, batch_size: int | None, seed: int, round_number: int) -> np.ndarray:
    """Return the sorted indices of a round's rows. Stored runs depend on this draw, so it must not change."""
    return np.sort(np.random.default_rng([seed, round_number]).permutation(row_count)[:batch_size])


def compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the MSE for floating-point ``targets``, or the cross-entropy for class indices."""
    if targets.is_floating_point():
        return nn.functional.mse_loss(outputs, align_targets(targets, outputs))
    return nn.functional.cross_entropy(complete_logits(outputs), targets)


def complete_logits(outputs: Tensor) -> Tensor:
    """Return a logit for each class. A classifier of two classes outputs only the second's."""
    return nn.functional.pad(outputs, (int(outputs.shape[1] == 1), 0))
