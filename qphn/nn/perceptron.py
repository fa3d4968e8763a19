"""The classical branch."""

import itertools
from collections.abc import Sequence

import torch
from torch import nn

from qphn._utils.validation import check_choice

_OUTPUT_ACTIVATIONS = {"linear": (), "tanh": (nn.Tanh,), "sigmoid": (nn.Sigmoid,)}


def mlp(
    inputs: int,
    hidden: int | Sequence[int],
    outputs: int = 1,
    *,
    output: str = "linear",
    dtype: torch.dtype | None = None,
) -> nn.Sequential:
    """Return a multi-layer perceptron with ReLU hidden layers.

    Args:
        inputs: The number of features.
        hidden: The width of each hidden layer.
        outputs: The number of outputs.
        output: The last activation: ``"linear"``, ``"tanh"``, or ``"sigmoid"`` as the paper states.
        dtype: The weights' type; by default torch's.
    """
    widths = [inputs, *([hidden] if isinstance(hidden, int) else hidden), outputs]
    if min(widths) < 1:
        raise ValueError(f"every layer needs at least 1 unit, got {widths}")
    check_choice("output", output, _OUTPUT_ACTIVATIONS)
    layers = [
        layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair, dtype=dtype), nn.ReLU())
    ]
    return nn.Sequential(*layers[:-1], *(activation() for activation in _OUTPUT_ACTIVATIONS[output]))
