"""The exact executable of the CUDA engine."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qphn.execution.angles import Angles, AngleTensors
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.execution.interface import Executable
from qphn.simulation.cuda.batch import build_batches
from qphn.simulation.cuda.layout import TileOptions
from qphn.simulation.cuda.products import ColumnProducts
from qphn.simulation.cuda.runner import BatchRunner, BatchTape, DeviceAngles, concatenate_tensors
from qphn.simulation.planning.partition import CircuitPartition
from qphn.simulation.planning.statevector import StatevectorPlan

TILE_OPTIONS = {
    torch.float32: TileOptions(max_tile_bits=12, register_bits=4, contiguous_bits=3),
    torch.float64: TileOptions(max_tile_bits=11, register_bits=3, contiguous_bits=2),
}


class _Tape(NamedTuple):
    """The packed angles, each runner's tape, and the columns if their products are differentiated."""

    angles: DeviceAngles
    batch_tapes: Sequence[BatchTape | None]
    columns: Tensor | None


class CudaExpectations(Executable):
    """Exact expectation values and their adjoint gradient, on the device that it was created for.

    States are in float64 for float64 outputs, and in float32 for any other dtype.

    Args:
        partition: The subcircuits, each of which is simulated as a statevector.
        device: A CUDA device, or the CPU in Triton's interpreter.
        tile_options: The tile sizes for states in float32 and in float64.
    """

    supports_vjp = True

    def __init__(
        self,
        partition: CircuitPartition,
        device: torch.device,
        tile_options: Mapping[torch.dtype, TileOptions] = TILE_OPTIONS,
    ) -> None:
        self.num_outputs, self._column_count = partition.num_outputs, partition.num_columns
        self._partition, self._device, self._tile_options = partition, device, tile_options
        self._plans = [StatevectorPlan(s, use_terminal_blocks=False) for s in partition.subcircuits]
        self._runners: dict[torch.dtype, list[BatchRunner]] = {}

    def run(self, angles: Angles) -> np.ndarray:
        groups = [group.to(self._device) for group in angles.to_tensors().groups]
        tensors = AngleTensors(groups, angles.parameter_indices)
        return self.execute(tensors, ExecutionConfig(device=self._device)).values.numpy(force=True)

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        return self._run_forward(angles, config, record_tape=False)[0]

    def execute_with_tape(self, angles: AngleTensors, config: ExecutionConfig) -> tuple[Estimate, _Tape]:
        return self._run_forward(angles, config, record_tape=True)

    def compute_vjp(
        self,
        angles: AngleTensors,
        grad_outputs: Tensor,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
        tape: _Tape | None = None,
    ) -> list[Tensor | None]:
        dtype, groups = _get_state_dtype(config), angles.groups
        runners = self._get_runners(dtype)
        if not (runners and angles.row_count):
            return [
                torch.zeros_like(g) if flag else None for g, flag in zip(groups, requires_grad, strict=True)
            ]
        if self._products:
            tape = tape or self._run_forward(angles, config, record_tape=True)[1]
            assert tape.columns is not None
            grad_outputs = self._products.compute_vjp(tape.columns, grad_outputs)
        packed, batch_tapes, _ = tape or _Tape(_pack_angles(angles, dtype), [None] * len(runners), None)
        grad_columns, row_group_count = _make_dense(grad_outputs, dtype), sum(g.ndim == 2 for g in groups)
        with torch.cuda.device_of(grad_columns):
            gradients = [
                runner.run_adjoint(packed, grad_columns, any(requires_grad[:row_group_count]), batch_tape)
                for runner, batch_tape in zip(runners, batch_tapes, strict=True)
            ]
        by_row, by_shared = zip(*gradients, strict=True)
        by_group = _split_gradient(by_row, groups[:row_group_count])
        by_group += _split_gradient(by_shared, groups[row_group_count:])
        return [gradient if flag else None for gradient, flag in zip(by_group, requires_grad, strict=True)]

    def _run_forward(
        self, angles: AngleTensors, config: ExecutionConfig, *, record_tape: bool
    ) -> tuple[Estimate, _Tape]:
        dtype, row_count = _get_state_dtype(config), angles.row_count
        packed, columns, batch_tapes = _pack_angles(angles, dtype), None, []
        with torch.cuda.device_of(packed.per_row):
            for runner in self._get_runners(dtype) if row_count else ():
                batch_columns, batch_tape = runner.run_forward(packed, record_tape=record_tape)
                columns = batch_columns if columns is None else columns + batch_columns
                batch_tapes.append(batch_tape)
        if columns is None:
            columns = packed.per_row.new_zeros(row_count, self._column_count)
        values = self._products.compute_outputs(columns) if self._products else columns
        # A view could not be modified in place, and a tape that held the values would be a reference cycle.
        values = values.to(config.dtype).detach()
        tape = _Tape(packed, batch_tapes, columns if self._products else None)
        return Estimate(values, None, Usage(row_count)), tape

    @functools.cached_property
    def _products(self) -> ColumnProducts | None:
        """Created in the first execution, where no ``torch.func`` transform wraps its tensors."""
        return ColumnProducts(self._partition, self._device) if self._partition.factor_slices else None

    def _get_runners(self, dtype: torch.dtype) -> list[BatchRunner]:
        if dtype not in self._runners:
            batches = build_batches(self._plans, self._column_count, self._tile_options[dtype])
            self._runners[dtype] = [BatchRunner(batch, self._device, dtype) for batch in batches]
        return self._runners[dtype]


def _get_state_dtype(config: ExecutionConfig) -> torch.dtype:
    return torch.float64 if config.dtype is torch.float64 else torch.float32


def _pack_angles(angles: AngleTensors, state_dtype: torch.dtype) -> DeviceAngles:
    """Concatenate the groups. Float64 angles stay so, since float32 would round a large angle's phase."""
    dtype = torch.float64 if any(g.dtype is torch.float64 for g in angles.groups) else state_dtype
    groups = [_make_dense(group, dtype) for group in angles.groups]
    per_row = concatenate_tensors([group for group in groups if group.ndim == 2], 1)
    shared = concatenate_tensors([group for group in groups if group.ndim == 1] or [per_row.new_empty(0)], 0)
    return DeviceAngles(per_row, shared, angles.parameter_indices)


def _make_dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a tensor whose memory holds its values, in ``dtype`` and in row-major order."""
    return tensor.to(dtype).resolve_neg().contiguous()


def _split_gradient(terms: Sequence[Tensor | None], groups: Sequence[Tensor]) -> list[Tensor | None]:
    """Return the sum of the runners' gradients by the concatenated ``groups``, for each group."""
    if not groups or terms[0] is None:
        return [None] * len(groups)
    total = functools.reduce(torch.add, (term for term in terms if term is not None))
    return [total] if len(groups) == 1 else list(total.split([group.shape[-1] for group in groups], -1))
