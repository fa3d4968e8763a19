"""The products of a partition's columns, as ``CircuitPartition`` forms them, on a torch device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qphn.simulation.planning.partition import CircuitPartition


class ColumnProducts:
    """Combines columns into outputs. It computes in float64, which neither autocast nor TF32 rounds."""

    def __init__(self, partition: CircuitPartition, device: torch.device) -> None:
        self._output_count, slices = partition.num_outputs, partition.factor_slices
        counts = np.array([factors.stop - factors.start for factors in slices])
        positions = np.arange(max(1, counts.max()))
        is_factor = positions < counts[:, None]
        starts = np.array([factors.start for factors in slices])
        # A product with fewer factors than the longest reads a column of ones, which follows the others.
        factor_columns = np.where(is_factor, starts[:, None] + positions, partition.num_columns)
        self._factor_columns, self._factor_positions, self._weights = (
            torch.from_numpy(array).to(device)
            for array in (factor_columns, np.flatnonzero(is_factor), partition.product_weights)
        )

    def compute_outputs(self, columns: Tensor) -> Tensor:
        """Return the expectation values, with shape ``(row_count, output_count)``."""
        return columns[:, : self._output_count] + self._gather_factors(columns).prod(2) @ self._weights

    def compute_vjp(self, columns: Tensor, grad_outputs: Tensor) -> Tensor:
        """Return the gradient of ``(grad_outputs * compute_outputs(columns)).sum()`` by ``columns``."""
        factors, grad_outputs = self._gather_factors(columns), grad_outputs.double()
        before = pad(factors[:, :, :-1], (1, 0), value=1.0).cumprod(2)
        after = pad(factors[:, :, 1:], (0, 1), value=1.0).flip(2).cumprod(2).flip(2)
        gradients = before * after * (grad_outputs @ self._weights.T)[:, :, None]
        return torch.cat([grad_outputs, gradients.flatten(1)[:, self._factor_positions]], dim=1)

    def _gather_factors(self, columns: Tensor) -> Tensor:
        return pad(columns.double(), (0, 1), value=1.0)[:, self._factor_columns]
