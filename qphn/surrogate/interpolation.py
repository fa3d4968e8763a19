"""Measuring a layer at its Fourier nodes, and interpolating to its inputs."""

import math

import numpy as np
import torch
from torch import Tensor

from qphn.analysis.fourier_grid import FourierGrid

CHECK_ROW_COUNT = 3  # rows that are measured directly as well
_CHECK_CANDIDATE_COUNT = 64
_CHUNK_SIZE = 1 << 20  # the float64 values that are held at once


def select_evenly_spaced(row_count: int, max_count: int) -> np.ndarray:
    """Return at most ``max_count`` evenly spaced indices of ``row_count`` rows."""
    return np.linspace(0, row_count - 1, min(row_count, max_count)).round().astype(int)


def select_check_rows(grid: FourierGrid, inputs: np.ndarray) -> np.ndarray:
    """Return a few rows of ``inputs``, spread over them and far from any node: the hardest to interpolate."""
    candidates = select_evenly_spaced(len(inputs), _CHECK_CANDIDATE_COUNT)
    proximity = np.abs(grid.compute_interpolation_weights(inputs[candidates])).max(axis=1)
    groups = np.array_split(np.arange(len(candidates)), min(CHECK_ROW_COUNT, len(candidates)))
    return np.array([candidates[group[proximity[group].argmin()]] for group in groups])


def interpolate_nodes(
    grid: FourierGrid, inputs: np.ndarray, node_values: Tensor, *, power: int = 1
) -> Tensor:
    """Interpolate ``node_values`` along their first axis to ``inputs``. Covariances need ``power=2``."""
    if not node_values.any():  # no shifts, or a plan's placeholders: the weights are not needed
        return node_values.new_zeros(len(inputs), *node_values.shape[1:])
    # The weights of two halves of the phases are far fewer than their products.
    half = len(grid.shape) // 2
    values = node_values.reshape(math.prod(grid.shape[:half]), math.prod(grid.shape[half:]), -1)
    row_size = values.shape[0] + values.shape[1] * (1 + values.shape[2])
    results = []
    for chunk in np.array_split(inputs, min(len(inputs), 1 + len(inputs) * row_size // _CHUNK_SIZE)):
        first, second = (
            torch.from_numpy(grid.compute_interpolation_weights(chunk, phases) ** power)
            for phases in (slice(half), slice(half, None))
        )
        results.append((second[:, :, None] * torch.tensordot(first, values, 1)).sum(1))
    return torch.cat(results).reshape(len(inputs), *node_values.shape[1:])
