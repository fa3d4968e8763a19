"""Call a method's forward and adjoint kernels: the choice of SIMD layout, the tape, and the chunks."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qphn.execution.angles import Angles
from qphn.simulation.cpu.rotations import count_workspace_vectors
from qphn.simulation.cpu.simd import VECTOR_BYTES
from qphn.simulation.cpu.threads import FLOAT64, count_buffer_elements, count_chunks, launch_kernel
from qphn.simulation.planning.outcomes import ProbabilityProgram
from qphn.simulation.planning.program import KernelProgram
from qphn.simulation.planning.tensor_network import NetworkProgram

# Larger tapes leave the caches, and recomputing the states is then faster than reading them.
_MAX_TAPE_BYTES = 1 << 23
_ADJOINT_COST_FACTOR = 3
_MAX_CACHED_LAUNCH_CONFIGS = 8


class EncodedAngles(NamedTuple):
    """The fields of ``Angles``, and each row's initial state.

    Attributes:
        amplitudes: The first amplitudes of the state, with shape ``(row_count, 2 ** encoded_qubit_count)``.
        amplitude_gradients: Zeros that an adjoint run replaces by their gradients. It has the same shape,
            or no columns if they are not required.
    """

    per_row: np.ndarray
    shared: np.ndarray
    parameter_indices: np.ndarray
    amplitudes: np.ndarray
    amplitude_gradients: np.ndarray


class SimdLayout(NamedTuple):
    """One assignment of lanes, and what a tile then needs.

    Attributes:
        row_bits: As in ``Tile``.
        scratch_size: The real vectors that a thread needs after its ``KernelWorkspace``.
        tape_size: The real vectors of a tile's tape.
        operation_count: The estimated vector operations of a tile's forward pass.
    """

    row_bits: int
    scratch_size: int
    tape_size: int
    operation_count: int

    def count_tiles(self, row_count: int) -> int:
        """Return the number of tiles that hold ``row_count`` rows."""
        return -(-row_count >> self.row_bits)


class _LaunchConfig(NamedTuple):
    """The sizes of the kernel calls for angles of one shape."""

    row_bits: int
    buffer_size: int
    tape_length: int
    operation_count: int
    forward_chunk_count: int
    adjoint_chunk_count: int


class Runner(ABC):
    """Evaluates and differentiates the terms of some subcircuits. It adds to arrays that runners share."""

    @abstractmethod
    def run_forward(
        self, angles: Angles | EncodedAngles, outputs: np.ndarray, record_tape: bool = False
    ) -> np.ndarray | None:
        """Add to ``outputs``, of shape ``(row_count, column_count)``. Return a tape if one is worthwhile."""

    @abstractmethod
    def run_adjoint(
        self,
        angles: Angles | EncodedAngles,
        grad_outputs: np.ndarray,
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        tape: np.ndarray | None,
    ) -> np.ndarray:
        """Add to ``row_gradients``, and return the gradient by ``angles.shared``. The tape is consumed.

        ``row_gradients`` has the shape of ``angles.per_row``, or no columns if none requires a gradient.
        """


class RowCountDispatcher(Runner):
    """Two runners of the same terms: one for up to ``row_limit`` rows, and one for more."""

    def __init__(self, row_limit: int, small_batch_runner: Runner, large_batch_runner: Runner) -> None:
        self._row_limit, self._runners = row_limit, (small_batch_runner, large_batch_runner)

    def run_forward(self, angles: Angles | EncodedAngles, *arguments: Any) -> np.ndarray | None:
        return self._runners[len(angles.per_row) > self._row_limit].run_forward(angles, *arguments)

    def run_adjoint(self, angles: Angles | EncodedAngles, *arguments: Any) -> np.ndarray:
        return self._runners[len(angles.per_row) > self._row_limit].run_adjoint(angles, *arguments)


class ProgramRunner(Runner):
    """Runs kernels that have the signatures of ``run_forward`` and ``run_adjoint`` in ``statevector``.

    Args:
        program: The tables.
        kernels: The forward and the adjoint kernel.
        row_layout: The layout for many rows.
        amplitude_layout: The layout with one row for each tile.
        dtype: The dtype of the vectors.
    """

    def __init__(
        self,
        program: KernelProgram | NetworkProgram | ProbabilityProgram,
        kernels: tuple[Callable[..., None], Callable[..., None]],
        row_layout: SimdLayout,
        amplitude_layout: SimdLayout,
        dtype: np.dtype = FLOAT64,
    ) -> None:
        self.program, self._dtype, self._empty_tape = program, dtype, np.empty(0, dtype)
        self._forward_kernel, self._adjoint_kernel = kernels
        # Computing the sizes of a call is a measurable part of a small step.
        self._get_launch_config = functools.lru_cache(_MAX_CACHED_LAUNCH_CONFIGS)(self._configure_launch)
        fusion_count = 20 * len(program.rotations) + 100
        self._row_layout, self._amplitude_layout = (
            layout._replace(operation_count=layout.operation_count + fusion_count)
            for layout in (row_layout, amplitude_layout)
        )

    def select_layout(self, row_count: int) -> SimdLayout:
        """Return the faster layout. With rows as lanes, few rows would leave most lanes empty."""
        has_few_rows = row_count * self._amplitude_layout.operation_count < self._row_layout.operation_count
        return self._amplitude_layout if has_few_rows else self._row_layout

    def run_forward(
        self, angles: Angles | EncodedAngles, outputs: np.ndarray, record_tape: bool = False
    ) -> np.ndarray | None:
        launch = self._get_launch_config(angles.per_row.shape, len(angles.shared))
        tape = np.empty(launch.tape_length, self._dtype) if record_tape else self._empty_tape
        launch_kernel(
            self._forward_kernel,
            (self.program, angles, launch.row_bits, tape, outputs),
            buffer_size=launch.buffer_size,
            chunk_count=launch.forward_chunk_count,
            operation_count=launch.operation_count,
            dtype=self._dtype,
        )
        return tape

    def run_adjoint(
        self,
        angles: Angles | EncodedAngles,
        grad_outputs: np.ndarray,
        requires_grad: np.ndarray,
        row_gradients: np.ndarray,
        tape: np.ndarray | None,
    ) -> np.ndarray:
        launch = self._get_launch_config(angles.per_row.shape, len(angles.shared))
        chunk_count, tape = launch.adjoint_chunk_count, self._empty_tape if tape is None else tape
        shared_gradients = np.zeros((chunk_count, len(angles.shared)))
        launch_kernel(
            self._adjoint_kernel,
            (
                self.program,
                angles,
                launch.row_bits,
                tape,
                grad_outputs,
                requires_grad,
                row_gradients,
                shared_gradients,
            ),
            buffer_size=launch.buffer_size,
            chunk_count=chunk_count,
            operation_count=_ADJOINT_COST_FACTOR * launch.operation_count,
            dtype=self._dtype,
        )
        return shared_gradients[0] if chunk_count == 1 else shared_gradients.sum(axis=0)

    def _configure_launch(self, per_row_shape: tuple[int, int], shared_count: int) -> _LaunchConfig:
        row_count, row_value_count = per_row_shape
        layout = self.select_layout(row_count)
        tile_count = layout.count_tiles(row_count)
        operation_count, tape_size = tile_count * layout.operation_count, tile_count * layout.tape_size
        has_tape = 0 < VECTOR_BYTES * tape_size <= _MAX_TAPE_BYTES
        workspace_size = count_workspace_vectors(row_value_count + shared_count, len(self.program.blocks))
        return _LaunchConfig(
            row_bits=layout.row_bits,
            buffer_size=workspace_size + layout.scratch_size,
            tape_length=count_buffer_elements(tape_size, self._dtype) if has_tape else 0,
            operation_count=operation_count,
            forward_chunk_count=count_chunks(tile_count, operation_count),
            adjoint_chunk_count=count_chunks(tile_count, _ADJOINT_COST_FACTOR * operation_count),
        )
