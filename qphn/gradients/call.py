"""One call of an executable, shared by its forward pass and its derivatives."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from qphn._compat.functorch import is_tracing
from qphn.execution.angles import AngleTensors
from qphn.execution.estimate import ExecutionConfig, Usage
from qphn.execution.interface import Backend, Executable

type Groups = Sequence[Tensor]
type OptionalTensors = Sequence[Tensor | None]


class CircuitCall:
    """The arguments of one call that are not tensors. Its methods record usage, and are not differentiable.

    Attributes:
        backend: The backend whose ``usage`` counts the executions.
        executable: The result of ``select_method(config)``.
        config: The options of the forward pass, which its derivatives use too.
        parameter_indices: As in ``AngleTensors``.
    """

    __slots__ = ("_recording", "backend", "config", "executable", "parameter_indices")

    def __init__(
        self, backend: Backend, executable: Executable, config: ExecutionConfig, parameter_indices: np.ndarray
    ) -> None:
        self.backend, self.executable, self.config = backend, executable, config
        self.parameter_indices = parameter_indices
        self._recording: tuple[AngleTensors, object] | None = None  # the forward pass's angles and tape

    def copy_without_tape(self) -> CircuitCall:
        """Return the same call for other rows."""
        return CircuitCall(self.backend, self.executable, self.config, self.parameter_indices)

    def discard_mismatched_tape(self, groups: Groups) -> None:
        """Discard the tape if ``vmap`` has repeated its rows in ``groups``."""
        if self._recording and [g.shape for g in self._recording[0].groups] != [g.shape for g in groups]:
            self._recording = None

    def repeat_rows(self, count: int, parameter_indices: np.ndarray) -> CircuitCall:
        """Return the call for a float64 batch with ``count`` rows for each row of this one."""
        return CircuitCall(self.backend, self.executable, self.config.repeat_rows(count), parameter_indices)

    def check_not_tracing(self) -> None:
        """Raise ``RuntimeError`` under a tracer, which would record this call's derivatives as constants."""
        if is_tracing():
            raise RuntimeError(
                f"the backward pass of a QuantumLayer on {self.backend!r} cannot be traced, because its "
                "forward pass was not: call the layer inside the traced function"
            )

    def execute(self, groups: Groups, record_tape: bool = False) -> Tensor:
        """Return the values. With ``record_tape``, save the next ``compute_vjp`` a forward pass."""
        angles = AngleTensors(groups, self.parameter_indices)
        if record_tape:
            estimate, tape = self.executable.execute_with_tape(angles, self.config)
            self._recording = None if tape is None else (angles, tape)
        else:
            estimate = self.executable.execute(angles, self.config)
        self.backend.record_usage(estimate.usage)
        return estimate.values

    def execute_shifts(self, angles: AngleTensors, angle_indices: np.ndarray) -> Tensor:
        """Return the float64 values of the rows of ``angles.shift_angles(angle_indices)``."""
        values, _, usage = self.executable.execute_shifts(angles, angle_indices, self.config)
        self.backend.record_usage(usage)
        return values

    def compute_vjp(
        self, groups: Groups, grad_outputs: Tensor, requires_grad: Sequence[bool]
    ) -> list[Tensor | None]:
        """Return ``Executable.compute_vjp``, and consume the tape, which must be that of ``groups``."""
        angles, tape = self._recording or (AngleTensors(groups, self.parameter_indices), None)
        self._recording = None
        self.backend.record_usage(Usage(angles.row_count))
        return self.executable.compute_vjp(angles, grad_outputs, requires_grad, self.config, tape)

    def propagate_tangents(
        self,
        angles: AngleTensors,
        directions: Sequence[OptionalTensors],
        grad_outputs: Tensor | None,
        requires_grad: Sequence[bool],
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Return ``Executable.propagate_tangents``."""
        self.backend.record_usage(Usage(angles.row_count))
        return self.executable.propagate_tangents(
            angles, directions, grad_outputs, requires_grad, self.config
        )
