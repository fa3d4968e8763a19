"""Allocate the buffers of a batch of subcircuits, and launch its kernels on the current stream."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphn.simulation.cuda.batch import CircuitBatch, Segment
from qphn.simulation.cuda.launcher import ROWS_PER_PROGRAM, KernelSet
from qphn.simulation.cuda.memory import RowCost, plan_chunks

_MAX_CACHED_ROTATION_TABLES = 64


class DeviceAngles(NamedTuple):
    """``Angles`` as contiguous tensors of one dtype, which is float32 or float64."""

    per_row: Tensor
    shared: Tensor
    parameter_indices: np.ndarray


class ChunkState(NamedTuple):
    """The blocks' matrices and the final states of a chunk of rows."""

    quaternions: Tensor
    amplitudes: Tensor


class BatchTape(NamedTuple):
    """The rows of each chunk, and the states of the first chunks, by their first row."""

    chunk_row_count: int
    states: dict[int, ChunkState]


class _DeviceRotations(NamedTuple):
    """``RotationTables`` on the device, with the numbers of per-row and shared gradients."""

    tables: tuple[Tensor, Tensor, Tensor]
    row_gradient_starts: Tensor
    shared_gradient_starts: Tensor
    row_gradient_count: int
    shared_gradient_count: int


class BatchRunner:
    """Simulates a ``CircuitBatch`` on one device, in float32 or float64.

    Only the first call for each ``parameter_indices`` copies anything to the device, and none synchronises.
    """

    def __init__(self, batch: CircuitBatch, device: torch.device, dtype: torch.dtype) -> None:
        self._batch, self._device, self._dtype, layout = batch, device, dtype, batch.layout
        self._allocate = functools.partial(torch.empty, device=device, dtype=dtype)
        self._forward_tables = self._upload_tables(batch.forward_tables)
        self._adjoint_tables = self._upload_tables(batch.adjoint_tables)
        self._observable_tables = self._upload_tables(batch.observable_tables)
        self._get_rotations = functools.lru_cache(_MAX_CACHED_ROTATION_TABLES)(self._upload_rotations)
        self._captured_rotations: dict[int, _DeviceRotations] = {}
        self._rows_per_state = 1 << layout.row_bits
        self._kernels = KernelSet(layout)
        self._forward_cost, self._adjoint_cost = self._compute_row_costs()

    def run_forward(self, angles: DeviceAngles, *, record_tape: bool) -> tuple[Tensor, BatchTape]:
        """Return the batch's part of the columns, with shape ``(row_count, column_count)``, and a tape."""
        row_count, rotations = len(angles.per_row), self._find_rotations(angles)
        cost = self._adjoint_cost if record_tape else self._forward_cost
        chunk_row_count, tape_count = plan_chunks(row_count, cost, self._batch.num_qubits, self._device)
        columns, tape = [], BatchTape(chunk_row_count, {})
        for start in range(0, row_count, chunk_row_count):
            per_row = _slice_rows(angles.per_row, start, chunk_row_count)
            state = self._simulate_chunk(per_row, angles.shared, rotations)
            columns.append(_slice_rows(self._compute_columns(state), 0, len(per_row)))
            if record_tape and len(tape.states) < tape_count:
                tape.states[start] = state
            del state  # before the next chunk is allocated
        return concatenate_tensors(columns, 0), tape

    def run_adjoint(
        self, angles: DeviceAngles, grad_columns: Tensor, requires_row_grad: bool, tape: BatchTape | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradients of ``(grad_columns * columns).sum()`` by ``per_row`` and by ``shared``."""
        row_count, rotations = len(angles.per_row), self._find_rotations(angles)
        chunk_row_count, states = tape or BatchTape(
            plan_chunks(row_count, self._adjoint_cost, self._batch.num_qubits, self._device).row_count, {}
        )
        row_gradients: list[Tensor] = []
        shared_gradient = None
        for start in range(0, row_count, chunk_row_count):
            per_row = _slice_rows(angles.per_row, start, chunk_row_count)
            sums = self._compute_generator_sums(
                states.pop(start)
                if start in states
                else self._simulate_chunk(per_row, angles.shared, rotations),
                _slice_rows(grad_columns, start, chunk_row_count),
            )
            by_row, by_shared = self._compute_gradients(
                sums, per_row, angles.shared, rotations, requires_row_grad
            )
            row_gradients += [] if by_row is None else [by_row]
            shared_gradient = by_shared if shared_gradient is None else shared_gradient + by_shared
            del sums
        return concatenate_tensors(row_gradients, 0) if row_gradients else None, shared_gradient

    def _simulate_chunk(self, per_row: Tensor, shared: Tensor, rotations: _DeviceRotations) -> ChunkState:
        batch, (valid_row_count, row_width) = self._batch, per_row.shape
        state_count = -(-valid_row_count // self._rows_per_state)
        row_count = state_count * self._rows_per_state
        quaternions = self._allocate(batch.block_count, row_count, 4)
        self._kernels.fuse_rotations(
            (batch.block_count * _count_row_tiles(row_count), 1),
            quaternions,
            per_row,
            shared,
            *rotations.tables,
            row_count,
            valid_row_count,
            row_width,
            variant=per_row.dtype,
        )
        amplitudes = self._allocate(batch.subcircuit_count, state_count, 2 << batch.layout.state_bits)
        state = ChunkState(quaternions, amplitudes)
        for segment in batch.segments:
            self._launch_stages(segment, state)
        return state

    def _launch_stages(
        self, segment: Segment, state: ChunkState, adjoint: Tensor | None = None, sums: Tensor | None = None
    ) -> None:
        """Apply the segment's stages or, given ``adjoint`` and ``sums``, undo them."""
        is_adjoint, (subcircuit_count, state_count, _) = adjoint is not None, state.amplitudes.shape
        launcher = self._kernels.undo_stage if is_adjoint else self._kernels.apply_stage
        for first_stage, tile_count in segment.launches[:: -1 if is_adjoint else 1]:
            launcher(
                (state_count * tile_count, subcircuit_count),
                state.amplitudes,
                adjoint,
                state.quaternions,
                sums,
                *(self._adjoint_tables if is_adjoint else self._forward_tables),
                first_stage,
                self._batch.layout.state_bits,
                state_count * self._rows_per_state,
                segment.block_start,
            )

    def _compute_columns(self, state: ChunkState) -> Tensor:
        layout, column_count = self._batch.layout, self._batch.column_count
        row_count, tile_count = state.quaternions.shape[1], layout.tile_count
        columns = self._allocate(row_count, column_count * tile_count)
        self._kernels.compute_columns(
            (columns.numel() // self._rows_per_state, 1),
            state.amplitudes,
            columns,
            *self._observable_tables,
            layout.state_bits,
            row_count,
            column_count,
        )
        return columns if tile_count == 1 else columns.view(row_count, column_count, tile_count).sum(2)

    def _compute_generator_sums(self, state: ChunkState, grad_columns: Tensor) -> Tensor:
        """Return sums of shape ``(block_count, 3, row_count, partial_count)``. ``state`` is overwritten."""
        batch, layout, row_count = self._batch, self._batch.layout, state.quaternions.shape[1]
        adjoint = torch.empty_like(state.amplitudes)
        self._kernels.apply_observable(
            (adjoint.shape[1] * layout.tile_count, batch.subcircuit_count),
            state.amplitudes,
            adjoint,
            grad_columns,
            *self._observable_tables,
            layout.state_bits,
            row_count,
            batch.column_count,
            len(grad_columns),
        )
        if layout.tile_count == 1:
            sums = self._allocate(batch.block_count, 3, row_count, layout.partial_count)
            self._launch_stages(batch.segments[0], state, adjoint, sums)
            return sums
        totals = []
        for segment in reversed(batch.segments):
            # An early stage skips the tiles that are still zero, and does not write their sums.
            sums = adjoint.new_zeros(
                segment.block_stop - segment.block_start, 3, row_count, layout.partial_count
            )
            self._launch_stages(segment, state, adjoint, sums)
            totals.append(sums.sum(3, keepdim=True))
            del sums
        return concatenate_tensors(totals[::-1], 0)

    def _compute_gradients(
        self, sums: Tensor, per_row: Tensor, shared: Tensor, rotations: _DeviceRotations, store_rows: bool
    ) -> tuple[Tensor | None, Tensor]:
        (block_count, _, row_count, partial_count), (valid_row_count, row_width) = sums.shape, per_row.shape
        row_tile_count = _count_row_tiles(valid_row_count)
        shared_terms = self._allocate(rotations.shared_gradient_count, row_tile_count)
        row_terms = self._allocate(rotations.row_gradient_count, valid_row_count) if store_rows else sums
        self._kernels.differentiate_rotations(
            (block_count * row_tile_count, 1),
            sums,
            row_terms,
            shared_terms,
            per_row,
            shared,
            *rotations.tables,
            partial_count,
            row_count,
            valid_row_count,
            row_width,
            int(store_rows),
            variant=per_row.dtype,
        )
        by_shared = torch.empty_like(shared)
        self._kernels.sum_shared_gradients(
            (len(shared), 1),
            by_shared,
            shared_terms,
            rotations.shared_gradient_starts,
            row_tile_count,
            variant=per_row.dtype,
        )
        if not store_rows:
            return None, by_shared
        by_row = torch.empty_like(per_row)
        self._kernels.sum_row_gradients(
            (row_tile_count * row_width, 1),
            by_row,
            row_terms,
            rotations.row_gradient_starts,
            valid_row_count,
            row_width,
            variant=per_row.dtype,
        )
        return by_row, by_shared

    def _find_rotations(self, angles: DeviceAngles) -> _DeviceRotations:
        indices = angles.parameter_indices.astype(np.int64, copy=False).tobytes()
        rotations = self._get_rotations(indices, angles.per_row.shape[1], len(angles.shared))
        if angles.shared.is_cuda and torch.cuda.is_current_stream_capturing():
            self._captured_rotations[id(rotations)] = rotations  # a graph reads them after their eviction
        return rotations

    def _upload_rotations(self, indices: bytes, row_width: int, shared_width: int) -> _DeviceRotations:
        parameter_indices = np.frombuffer(indices, np.int64)
        tables = self._batch.rotation_encoder.build_tables(parameter_indices, row_width, shared_width)
        rotations, rotation_starts, fixed, row_starts, shared_starts = self._upload_tables(tables)
        counts = int(tables.row_gradient_starts[-1]), int(tables.shared_gradient_starts[-1])
        return _DeviceRotations((fixed, rotations, rotation_starts), row_starts, shared_starts, *counts)

    def _upload_tables(self, tables: Iterable[np.ndarray]) -> list[Tensor]:
        tensors = (torch.from_numpy(np.ascontiguousarray(table)) for table in tables)
        return [t.to(self._device, self._dtype if t.is_floating_point() else None) for t in tensors]

    def _compute_row_costs(self) -> tuple[RowCost, RowCost]:
        """Return the memory of one state's rows in a forward pass, and with an adjoint pass too."""
        batch, layout, rows = self._batch, self._batch.layout, self._rows_per_state
        amplitudes = batch.subcircuit_count * (2 << layout.state_bits)
        tape = amplitudes + 4 * batch.block_count * rows
        forward = tape + batch.column_count * layout.tile_count * rows
        segment_blocks = max(segment.block_stop - segment.block_start for segment in batch.segments)
        sums = 3 * (segment_blocks * layout.partial_count + 2 * batch.block_count)
        adjoint = forward + amplitudes + (sums + batch.rotation_count) * rows
        size = self._dtype.itemsize
        return RowCost(rows, tape * size, forward * size), RowCost(rows, tape * size, adjoint * size)


def concatenate_tensors(tensors: list[Tensor], dim: int) -> Tensor:
    """Return ``torch.cat(tensors, dim)``, without a copy if there is only one."""
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)


def _slice_rows(tensor: Tensor, start: int, count: int) -> Tensor:
    return tensor if start == 0 and count >= tensor.shape[0] else tensor[start : start + count]


def _count_row_tiles(row_count: int) -> int:
    return -(-row_count // ROWS_PER_PROGRAM)
