"""A backend compiles a circuit once; the executable then maps batches of angles to expectation values."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from torch import Tensor

from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.measurements import Measurement
from qphn.execution.angles import Angles, AngleTensors, convert_to_array, convert_to_tensor
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage

_USAGE_LOCK = threading.Lock()


class Executable(ABC):
    """A compiled circuit and its observables. Only ``run`` is required; the rest has defaults.

    Attributes:
        num_outputs: The number of observables.
        supports_vjp: Whether ``execute_with_tape`` and ``compute_vjp`` are implemented. If not, first
            derivatives use parameter shift.
        effective_angles: A boolean mask of the angles that can change the values. Parameter shift runs no
            circuit for the others. If it is ``None``, a layer sets it from the noiseless circuit.
    """

    num_outputs: int
    supports_vjp = False
    effective_angles: np.ndarray | None = None

    @abstractmethod
    def run(self, angles: Angles) -> np.ndarray:
        """Return the expectation values, with shape ``(row_count, output_count)``."""

    def select_method(self, config: ExecutionConfig) -> Executable:
        """Return the executable that serves ``config``, whose capabilities apply to that call."""
        return self

    def execute(self, angles: AngleTensors, config: ExecutionConfig) -> Estimate:
        """Execute a batch of rows."""
        return make_estimate(self.run(angles.to_numpy()), config)

    def execute_shifts(
        self, angles: AngleTensors, angle_indices: np.ndarray, config: ExecutionConfig
    ) -> Estimate:
        """Execute the rows of ``angles.shift_angles(angle_indices)``, in float64.

        Override this where the shifted values are cheaper together, or where pairs must stay together.
        """
        return self.execute(angles.shift_angles(angle_indices), config.repeat_rows(2 * len(angle_indices)))

    def compute_moments(self, angles: AngleTensors) -> Estimate | None:
        """Return the mean of the values and their covariance for one shot, as float64 CPU tensors.

        It samples nothing and reaches no device. With ``None``, error bars assume noiseless sampling.
        """
        return None

    def execute_with_tape(self, angles: AngleTensors, config: ExecutionConfig) -> tuple[Estimate, object]:
        """Return the result of ``execute``, and a tape that saves one ``compute_vjp`` a forward pass."""
        return self.execute(angles, config), None

    def compute_vjp(
        self,
        angles: AngleTensors,
        grad_outputs: Tensor,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
        tape: Any = None,
    ) -> list[Tensor | None]:
        """Return the gradient of ``(grad_outputs * values).sum()`` by each group that requires one."""
        raise NotImplementedError(f"{type(self).__name__} has supports_vjp=False")

    def supports_tangents(self, order: int) -> bool:
        """Return whether ``propagate_tangents`` accepts ``order`` directions. If not, they use shifts."""
        return False

    def propagate_tangents(
        self,
        angles: AngleTensors,
        directions: Sequence[Sequence[Tensor | None]],
        grad_outputs: Tensor | None,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Return the mixed directional derivative of the values, and its vector-Jacobian product.

        Args:
            angles: The point of differentiation.
            directions: At least one direction, each shaped like ``angles.groups``. ``None`` is zero.
            grad_outputs: Shaped like the values, or ``None`` if no gradient is required.
            requires_grad: A flag for each group of ``angles``, and then for each group of each direction.
            config: The options of the call.

        Returns:
            The derivative, shaped like the values, and the gradient of ``(grad_outputs * derivative).sum()``
            for each flag that is set.
        """
        raise NotImplementedError(f"{type(self).__name__} does not support tangents")


class Adjoint(Executable):
    """An executable that implements its vector-Jacobian product on NumPy arrays."""

    supports_vjp = True

    @abstractmethod
    def record(self, angles: Angles) -> tuple[np.ndarray, object]:
        """Return the result of ``run``, and a tape that saves one ``pullback`` a forward pass."""

    @abstractmethod
    def pullback(
        self, angles: Angles, grad_outputs: np.ndarray, requires_grad: np.ndarray, tape: Any = None, /
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradients of ``(grad_outputs * values).sum()`` by ``per_row`` and by ``shared``.

        Only the entries that the boolean mask ``requires_grad``, of length R + S, selects are read.
        The tape is consumed.
        """

    def execute_with_tape(self, angles: AngleTensors, config: ExecutionConfig) -> tuple[Estimate, object]:
        arrays = angles.to_numpy()
        values, tape = self.record(arrays)
        return make_estimate(values, config), (arrays, tape)

    def compute_vjp(
        self,
        angles: AngleTensors,
        grad_outputs: Tensor,
        requires_grad: Sequence[bool],
        config: ExecutionConfig,
        tape: Any = None,
    ) -> list[Tensor | None]:
        arrays, tape = tape or (angles.to_numpy(), None)
        row_gradients, shared_gradients = self.pullback(
            arrays, convert_to_array(grad_outputs), angles.expand_flags(requires_grad), tape
        )
        return angles.split_gradients(row_gradients, shared_gradients, requires_grad, config.device)


class AmplitudeExecutable(Protocol):
    """A compiled circuit that takes its initial amplitudes directly, without state preparation."""

    def select_method(self, config: ExecutionConfig) -> AmplitudeExecutable:
        """Return the variant for ``config.dtype``."""

    def run(self, angles: Angles, amplitudes: np.ndarray) -> np.ndarray:
        """Return the outputs for normalised ``amplitudes`` of shape ``(row_count, 2ᵏ)``."""

    def run_with_tape(self, angles: Angles, amplitudes: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the result of ``run``, and a tape for ``compute_vjp``."""

    def compute_vjp(
        self,
        angles: Angles,
        amplitudes: np.ndarray,
        grad_outputs: np.ndarray,
        requires_grad: np.ndarray,
        tape: Any = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the two gradients of ``Adjoint.pullback``, and the gradient by ``amplitudes``."""


class Backend(ABC):
    """A simulator or device on which circuits run.

    Attributes:
        shots: Samples for each circuit, or ``None`` if values are exact. It is read at each execution.
        rng: The generator of its random draws, if it has one. Checkpoints store its state.
        usage: The circuits and shots of all executions so far.
    """

    shots: int | None = None
    rng: np.random.Generator | None = None
    usage: Usage = Usage()

    @abstractmethod
    def compile(self, circuit: LoweredCircuit, observables: Sequence[SparsePauliOp]) -> Executable:
        """Do the work that depends on neither angles nor shots."""

    def compile_measurement(self, circuit: LoweredCircuit, measurement: Measurement) -> Executable:
        """Compile any measurement. By default, probabilities and projectors are expanded into Pauli sums."""
        return self.compile(circuit, measurement.observables)

    def compile_amplitude_circuit(
        self, circuit: LoweredCircuit, measurement: Measurement
    ) -> AmplitudeExecutable | None:
        """Compile exact values for a circuit that starts with one amplitude encoding, if that is supported.

        The result returns the outcomes of a ``ProbabilityMeasurement`` before its table merges them.
        """
        return None

    def get_settings(self) -> dict[str, object]:
        """Return, as JSON values, the settings that determine the distribution of its results.

        Checkpoints and sweep keys compare them. They exclude ``shots``, ``rng`` and ``usage``.
        """
        return {"type": type(self).__name__}

    def record_usage(self, usage: Usage) -> None:
        """Add one execution's usage to the totals."""
        with _USAGE_LOCK:
            circuit_count, shot_count = self.usage
            self.usage = Usage(circuit_count + usage[0], shot_count + usage[1])


def make_estimate(values: np.ndarray, config: ExecutionConfig) -> Estimate:
    """Wrap the values of one circuit for each row."""
    usage = Usage(len(values)) if config.shots is None else Usage.from_shots(len(values), config.shots)
    return Estimate(convert_to_tensor(values, config.dtype, config.device), None, usage)
