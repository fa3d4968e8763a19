"""The primacy sweep: how the branches' learning rates decide which of them dominates the output."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

import numpy as np
from qiskit_machine_learning.connectors import TorchConnector
from torch import nn

from qphn._utils.validation import check_integer
from qphn.backends.local import LocalBackend
from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.nn.phn import PHN
from qphn.studies.metrics import compute_branch_metrics, compute_mse
from qphn.sweeps.runner import RunnerOptions, Sweep, sweep
from qphn.training.data import Data
from qphn.training.loop import fit_to_completion
from qphn.training.optimizers import check_learning_rate

PAPER_LEARNING_RATES = tuple(float(f"{digit}e{power}") for power in range(-7, -1) for digit in range(1, 10))


def primacy_sweep(
    model: PHN | Callable[[], PHN],
    x: Data,
    y: Data,
    *,
    classical_lr: float | Sequence[float] = PAPER_LEARNING_RATES,
    quantum_lr: float | Sequence[float] = 0.01,
    mixing_lr: float | Sequence[float] = 0.001,
    epochs: int = 1000,
    seeds: int | Sequence[int] = 1,
    **runner: Unpack[RunnerOptions],
) -> Sweep:
    """Train a PHN from the same start at every combination of learning rates.

    Args:
        model: A PHN, of which every run trains a copy; or a function that builds one, which gives each seed
            a start of its own. Its circuits must be on a ``Simulator`` or on ``Aer``.
        x: The inputs.
        y: The targets.
        classical_lr: The MLP's rates; by default the paper's 54, from 1e-7 to 0.09.
        quantum_lr: The circuit's rate or rates.
        mixing_lr: The mixing weights' rate or rates. It bounds how far r can move.
        epochs: The length of each run.
        seeds: The seeds, or how many.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.

    Returns:
        A sweep whose table has the rates, ``seed``, and the final ``mse``, ``primacy``, ``quantum_share``
        and ``classical_share``. Its ``runs`` also hold each epoch's loss and r, as ``loss_curve`` and
        ``primacy_curve``.
    """
    arguments = {"classical_lr": classical_lr, "quantum_lr": quantum_lr, "mixing_lr": mixing_lr}
    grid = {name: np.ravel(rates).astype(float).tolist() for name, rates in arguments.items()}
    for name, rates in grid.items():
        for rate in rates:
            check_learning_rate(name, rate)
    if isinstance(model, nn.Module):
        model = _seed_backends(copy.deepcopy(_check_model(model)), 0)  # a reproducible cache key
    return sweep(
        partial(_train_copy, model, x, y, check_integer("epochs", epochs)), grid, seeds=seeds, **runner
    )


def _train_copy(
    start: PHN | Callable[[], PHN], x: Data, y: Data, epochs: int, *, seed: int, **rates: float
) -> dict[str, object]:
    model = _seed_backends(_check_model(start if isinstance(start, nn.Module) else start()), seed)
    history = fit_to_completion(model, x, y, epochs, **rates)
    curves = {"loss_curve": history.loss, "primacy_curve": history.primacy}
    return {"mse": compute_mse(model, x, y), **compute_branch_metrics(model, x), **curves}


def _seed_backends(model: PHN, seed: int) -> PHN:
    """Reseed each backend's generator from ``seed``, in place."""
    for index, layer in enumerate(find_quantum_layers(model)):
        if layer.backend.rng is not None:
            bit_generator = layer.backend.rng.bit_generator
            bit_generator.state = type(bit_generator)([seed, index]).state
    return model


def _check_model(model: nn.Module) -> PHN:
    if not isinstance(model, PHN):
        raise TypeError(f"a primacy sweep needs a PHN, got {type(model).__name__}")
    layers = [module for module in model.modules() if isinstance(module, TorchConnector)]
    if not all(
        isinstance(layer, QuantumLayer) and isinstance(layer.backend, LocalBackend) for layer in layers
    ):
        raise ValueError(
            "a sweep runs only QuantumLayers on a Simulator or on Aer, so that it spends no QPU time: "
            "pass qphn.with_backend(model, qphn.Simulator(shots, noise=device))"
        )
    return model
