"""Amplitude encoding on a backend that can take the amplitudes as its initial state."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qphn._compat.functorch import is_forward_ad_active, is_transform_active
from qphn.circuits.amplitudes import EncodingAngleMap, compute_preparation_angles
from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.measurements import Measurement, ProbabilityMeasurement
from qphn.execution.estimate import ExecutionConfig, Usage
from qphn.execution.interface import Backend
from qphn.gradients.amplitudes import AmplitudeCall, compute_amplitude_outputs
from qphn.gradients.autograd import CircuitCall, compute_expectations


class AmplitudeShortcut:
    """Skips the 2ⁿ rotations of an amplitude encoding, for exact values and backward passes on the CPU.

    Args:
        circuit: The lowered circuit.
        angle_map: Its angle map.
        measurement: Its outputs.
        backend: The backend, which may not support this.
        prepare_call: Returns the call that runs the whole circuit, rotations included, in a given dtype.
    """

    def __init__(
        self,
        circuit: LoweredCircuit,
        angle_map: EncodingAngleMap,
        measurement: Measurement,
        backend: Backend,
        prepare_call: Callable[[torch.dtype], CircuitCall],
    ) -> None:
        self._angle_map, self._backend, self._prepare_call = angle_map, backend, prepare_call
        is_single = len(circuit.encodings) == 1
        self._executable = backend.compile_amplitude_circuit(circuit, measurement) if is_single else None
        table = measurement.table if isinstance(measurement, ProbabilityMeasurement) else None
        self._table = None if table is None else torch.tensor(table)
        self._output_count = measurement.output_count
        # The remaining gates keep their angles' numbers, which follow those of the skipped rotations.
        skipped_count = len(angle_map.parameter_indices) - len(angle_map.remaining_map.parameter_indices)
        self._parameter_indices = np.pad(angle_map.remaining_map.parameter_indices, (skipped_count, 0))

    def is_applicable(self, x: Tensor) -> bool:
        """Return whether this can serve a call with the inputs ``x``."""
        is_transformed = is_transform_active() or is_forward_ad_active()
        return (
            self._executable is not None and self._backend.shots is None and x.is_cpu and not is_transformed
        )

    def compute_outputs(self, x: Tensor, w: Tensor, dtype: torch.dtype) -> Tensor:
        """Return what ``QNN.compute_outputs`` does."""
        assert self._executable is not None
        executable = self._executable.select_method(ExecutionConfig(dtype=dtype))
        call = AmplitudeCall(
            executable, self._parameter_indices, self._table, self._output_count, self._compute_by_rotations
        )
        (amplitudes,) = self._angle_map.compute_amplitudes(x, w)
        self._backend.record_usage(Usage(len(x)))
        return compute_amplitude_outputs(call, amplitudes, list(self._angle_map.remaining_map(x, w))).to(
            dtype
        )

    def _compute_by_rotations(self, amplitudes: Tensor, *groups: Tensor) -> Tensor:
        return compute_expectations(
            self._prepare_call(torch.float64), [compute_preparation_angles(amplitudes), *groups]
        )
