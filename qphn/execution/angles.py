"""A batch of angles for a lowered circuit, as NumPy arrays or as tensors."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Angles(NamedTuple):
    """The angles of a batch of rows, as C-contiguous float64 arrays.

    Attributes:
        per_row: The values that differ between rows, with shape ``(row_count, R)``.
        shared: The values that all rows share, with shape ``(S,)``.
        parameter_indices: For each angle of the circuit, its index among those R + S values.
    """

    per_row: np.ndarray
    shared: np.ndarray
    parameter_indices: np.ndarray

    @classmethod
    def from_dense(cls, dense: np.ndarray) -> Self:
        """Wrap an array of shape ``(row_count, angle_count)``."""
        return cls(np.ascontiguousarray(dense, dtype=float), np.empty(0), np.arange(dense.shape[1]))

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.per_row)

    def dense(self) -> np.ndarray:
        """Return every angle of every row, with shape ``(row_count, angle_count)``."""
        shared = np.broadcast_to(self.shared, (self.row_count, len(self.shared)))
        return np.concatenate([self.per_row, shared], axis=1)[:, self.parameter_indices]

    def select_rows(self, rows: slice | np.ndarray) -> Self:
        """Return the angles of the rows that ``rows`` indexes."""
        return self._replace(per_row=self.per_row[rows])

    def find_finite_rows(self) -> np.ndarray:
        """Return a boolean mask of the rows that hold no NaN or infinite value."""
        return np.isfinite(self.per_row).all(axis=1) & np.isfinite(self.shared).all()

    def to_tensors(self) -> AngleTensors:
        """Return CPU tensors that share memory with the arrays."""
        return AngleTensors(
            (torch.from_numpy(self.per_row), torch.from_numpy(self.shared)), self.parameter_indices
        )


class AngleTensors(NamedTuple):
    """The angles of a batch of rows, as tensors on any one device. All methods are differentiable.

    Attributes:
        groups: At least one tensor of shape ``(row_count, width)``, followed by any number of tensors of
            shape ``(width,)`` that all rows share.
        parameter_indices: For each angle of the circuit, its column in the concatenated groups.
    """

    groups: Sequence[Tensor]
    parameter_indices: np.ndarray

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.groups[0].shape[0]

    def to_numpy(self) -> Angles:
        """Return the angles as arrays on the host."""
        groups, parameter_indices = self
        arrays = [convert_to_array(group) for group in groups]
        if len(arrays) == 2 and arrays[1].ndim == 1:
            return Angles(arrays[0], arrays[1], parameter_indices)
        per_row = np.concatenate([array for array in arrays if array.ndim == 2], axis=1)
        shared = np.concatenate([np.empty(0), *(array for array in arrays if array.ndim == 1)])
        return Angles(per_row, shared, self.parameter_indices)

    def find_angle_indices(self, selected_groups: Sequence[bool]) -> np.ndarray:
        """Return the indices of the angles that read one of the selected groups, ordered by column."""
        order = np.argsort(self.parameter_indices, kind="stable")
        selected_columns = np.repeat(selected_groups, [group.shape[-1] for group in self.groups])
        return order[selected_columns[self.parameter_indices[order]]]

    def shift_angles(self, angle_indices: np.ndarray) -> AngleTensors:
        """Return 2K rows for each row: each of K angles shifted by +π/2, and then each by -π/2.

        The shifted angles form a new first group. ``angle_indices`` must be ordered by column.
        """
        count = len(angle_indices)
        offsets = torch.eye(count, dtype=torch.float64, device=self.groups[0].device) * (math.pi / 2)
        shifted = self.gather_columns(self.groups, angle_indices)[:, None] + torch.cat([offsets, -offsets])
        repeated = [g.repeat_interleave(2 * count, dim=0) if g.ndim == 2 else g for g in self.groups]
        parameter_indices = self.parameter_indices + count
        parameter_indices[angle_indices] = np.arange(count)
        return AngleTensors([shifted.flatten(0, 1), *repeated], parameter_indices)

    def gather_columns(self, tensors: Sequence[Tensor | None], angle_indices: np.ndarray) -> Tensor:
        """Return the angles' columns of ``tensors``, shaped like the groups, as ``(row_count, K)``."""
        columns = [
            tensor[..., indices].double().expand(self.row_count, -1)
            for tensor, (_, indices) in zip(tensors, self._locate_columns(angle_indices), strict=True)
            if tensor is not None and len(indices)
        ]
        return torch.cat(columns, dim=1)

    def scatter_columns(
        self, totals: Sequence[Tensor], values: Tensor, angle_indices: np.ndarray
    ) -> list[Tensor]:
        """Add ``values`` of shape ``(row_count, K)`` to ``totals``, transposing ``gather_columns``."""
        return [
            _add_to_columns(total, indices, values[:, span] if total.ndim == 2 else values[:, span].sum(0))
            if len(indices)
            else total
            for total, (span, indices) in zip(totals, self._locate_columns(angle_indices), strict=True)
        ]

    def expand_flags(self, group_flags: Sequence[bool]) -> np.ndarray:
        """Return a boolean mask of the concatenated groups' columns, from a flag for each group."""
        return _repeat_flags(tuple(group_flags), tuple([group.shape[-1] for group in self.groups]))

    def split_gradients(
        self,
        row_gradients: np.ndarray,
        shared_gradients: np.ndarray,
        requires_grad: Sequence[bool],
        device: torch.device | None = None,
    ) -> list[Tensor | None]:
        """Return a tensor for each group that requires a gradient, from arrays shaped like ``to_numpy``'s."""
        arrays = [row_gradients, shared_gradients]
        if len(self.groups) != 2 or self.groups[1].ndim != 1:
            starts, sources, arrays = [0, 0], arrays, []
            for group in self.groups:
                is_shared, width = group.ndim == 1, group.shape[-1]
                arrays.append(sources[is_shared][..., starts[is_shared] : starts[is_shared] + width])
                starts[is_shared] += width
        gradients = [torch.from_numpy(arrays[k]) if flag else None for k, flag in enumerate(requires_grad)]
        return gradients if device is None else [g if g is None else g.to(device) for g in gradients]

    def make_zero_gradients(self) -> list[Tensor]:
        """Return a float64 tensor of zeros for each group."""
        return [torch.zeros(group.shape, dtype=torch.float64, device=group.device) for group in self.groups]

    def _locate_columns(self, angle_indices: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """Yield, for each group, the slice of ``angle_indices`` that reads it, and the columns within it."""
        columns = self.parameter_indices[angle_indices]
        offsets = np.cumsum([0] + [group.shape[-1] for group in self.groups])
        bounds = np.searchsorted(columns, offsets)
        for start, stop, offset in zip(bounds, bounds[1:], offsets, strict=False):
            yield slice(start, stop), torch.from_numpy(columns[start:stop] - offset).to(self.groups[0].device)


@functools.lru_cache(256)
def _repeat_flags(flags: tuple[bool, ...], widths: tuple[int, ...]) -> np.ndarray:
    return np.repeat(flags, widths)


def _add_to_columns(total: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    if total.is_cpu:
        return total.index_add(-1, indices, values)
    # On CUDA, index_add sums repeated indices in an order that changes from run to run.
    return total.movedim(-1, 0).index_put((indices,), values.movedim(-1, 0), accumulate=True).movedim(0, -1)


def convert_to_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor as a C-contiguous float64 array, without a copy where possible."""
    try:
        return np.ascontiguousarray(tensor.numpy(), np.float64)
    except RuntimeError, TypeError:  # another device, a lazy negation, or a dtype that NumPy lacks
        return np.ascontiguousarray(tensor.double().numpy(force=True))


def convert_to_tensor(array: np.ndarray, dtype: torch.dtype, device: torch.device | None = None) -> Tensor:
    """Return a float64 array as a tensor of ``dtype`` on ``device``, where ``None`` is the CPU."""
    if dtype is torch.float32:  # NumPy converts small arrays faster than torch
        array = array.astype(np.float32)
    tensor = torch.from_numpy(array)
    return tensor if device is None and tensor.dtype is dtype else tensor.to(device or "cpu", dtype)
