"""The options of one execution, and its result."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

type Shots = int | np.ndarray | None


class ExecutionConfig(NamedTuple):
    """The options that may change between executions without recompilation.

    Attributes:
        shots: Samples for each circuit: one count, an integer array with a count for each row, or ``None``
            for exact values.
        rng: The generator that a simulator samples from.
        dtype: The dtype of the returned values.
        device: The device of the angles and of the results; ``None`` is the CPU.
        covariance: Whether to return the covariance of the values.
    """

    shots: Shots = None
    rng: np.random.Generator | None = None
    dtype: torch.dtype = torch.float64
    device: torch.device | None = None
    covariance: bool = False

    def repeat_rows(self, count: int) -> ExecutionConfig:
        """Return the options of a float64 batch in which each row is repeated ``count`` times."""
        shots = np.repeat(self.shots, count) if isinstance(self.shots, np.ndarray) else self.shots
        return self._replace(shots=shots, dtype=torch.float64)


class Usage(NamedTuple):
    """The resources that executions used.

    Attributes:
        circuit_count: Circuits executed: one for each row, measurement basis, shift and noise factor.
        shot_count: Samples drawn from all of them, calibration included. Exact values use none.
    """

    circuit_count: int = 0
    shot_count: int = 0

    @classmethod
    def from_shots(cls, row_count: int, shots: Shots, circuits_per_row: int = 1) -> Usage:
        """Return the usage of ``row_count`` rows, each of which samples ``circuits_per_row`` circuits."""
        shot_count = int(shots.sum()) if isinstance(shots, np.ndarray) else row_count * (shots or 0)
        return cls(row_count * circuits_per_row, shot_count * circuits_per_row)

    def add(self, other: Usage) -> Usage:
        """Return the sum of both usages."""
        return Usage(self.circuit_count + other.circuit_count, self.shot_count + other.shot_count)


class Estimate(NamedTuple):
    """The result of one execution.

    Attributes:
        values: Expectation values, with shape ``(row_count, output_count)``.
        covariance: Their float64 covariance from shot noise, with shape ``(row_count, output_count,
            output_count)``; ``None`` if it was not requested or the executable cannot estimate it.
        usage: The circuits and shots that the execution used.
    """

    values: Tensor
    covariance: Tensor | None
    usage: Usage
