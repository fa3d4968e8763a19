"""Surrogate training on the backends of a model's own layers."""

from collections.abc import Sequence

import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from qphn._utils.validation import check_integer
from qphn.execution.estimate import Estimate, ExecutionConfig, Usage
from qphn.surrogate.measurement import CircuitRequest, measure_model
from qphn.surrogate.objective import select_batch
from qphn.surrogate.training import MEASUREMENT_OPTIONS, VALUE_REPEATS, train_on_surrogate
from qphn.training.data import convert_inputs


def fit_in_rounds(
    model: nn.Module,
    x: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    rounds: int,
    *,
    batch_size: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Minimize the MSE in few rounds of measurement, by the method of a spec with ``kind = "train"``.

    Each round measures values and parameter shifts on each layer's backend, at that backend's shots. Many
    classical steps on a local surrogate of the circuits follow.

    Args:
        model: A module with at least one ``QuantumLayer``. Its weights are updated in place.
        x: The inputs, with shape ``(row_count, feature_count)``.
        y: The targets, with shape ``(row_count, output_count)``.
        rounds: The number of rounds.
        batch_size: The rows drawn for each round; by default all.
        seed: Seeds those draws.

    Returns:
        A row for each ``round``: the measured ``loss`` before its update, the surrogate's ``predicted_loss``
        after it, the trust region's ``radius_factor``, and the cumulative ``circuit_count`` and
        ``shot_count``.
    """
    rounds = check_integer("rounds", rounds)
    batch_size = None if batch_size is None else check_integer("batch_size", batch_size)
    inputs, targets = convert_inputs(model, x), convert_inputs(model, y).double()
    if len(inputs) != len(targets):
        raise ValueError(f"x and y must have the same number of rows, got {len(inputs)} and {len(targets)}")
    records, result, usage = [], None, Usage()

    def measure_requests(requests: Sequence[CircuitRequest]) -> list[Estimate]:
        nonlocal usage
        estimates = list(map(_execute_request, requests))
        for estimate in estimates:
            usage = usage.add(estimate.usage)
        return estimates

    for index in range(rounds):
        rows = select_batch(len(inputs), batch_size, seed, index + 1)
        calls = measure_model(model, inputs[rows], measure_requests, MEASUREMENT_OPTIONS).calls
        result = train_on_surrogate(model, inputs[rows], targets[rows], calls, result, index / rounds)
        records.append({"round": index + 1, **result._asdict(), **usage._asdict()})
    return pd.DataFrame(records)


def _execute_request(request: CircuitRequest) -> Estimate:
    """Execute a request on its layer's backend. Training reads no covariance, so none is computed."""
    backend, angles = request.layer.backend, request.angles.to_tensors()
    config = ExecutionConfig(backend.shots, backend.rng)
    executable = request.layer.neural_network.executable.select_method(config)
    values, _, usage = executable.execute(
        angles, config._replace(shots=backend.shots and backend.shots * VALUE_REPEATS)
    )
    covariance = values.new_zeros(()).expand(*values.shape, values.shape[1])
    if len(request.shift_indices):
        shifted = executable.execute_shifts(angles, request.shift_indices, config)
        values, usage = torch.cat([values, shifted.values]), usage.add(shifted.usage)
    backend.record_usage(usage)
    return Estimate(values, covariance, usage)
