"""Training of the user's circuit, in place of the harmonic circuit."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy import ndarray
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from torch import Tensor
from torch.nn import functional

from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.harmonic.sinusoids import HarmonicSeries, Sinusoids, fit_sinusoids, list_frequencies
from qphn.estimators.relu_network import ReLUNetwork, build_affine_network
from qphn.estimators.rows import sample_rows
from qphn.nn.layer import QuantumLayer
from qphn.nn.phn import PHN
from qphn.training.loop import fit

START_COUNT = 3
EPOCH_COUNT = 300
LEARNING_RATE = 0.1
MAX_TRAINING_ROWS = 2000


@dataclass(frozen=True)
class CircuitFitResult:
    """A trained circuit.

    Attributes:
        input_scale: As ``InputMap.scale``.
        unscaled_features: As ``InputMap.unscaled_features``.
        outputs: The quantum branch on the training rows, with shape ``(row_count, output_count)``.
        projections: For each output, its projection on the sinusoids of the target.
        affine: The function of the scaled columns that was trained beside the circuit.
    """

    layer: QuantumLayer
    mixing_weights: ndarray
    input_scale: ndarray
    unscaled_features: list[int]
    outputs: ndarray
    projections: list[HarmonicModel]
    affine: ReLUNetwork


def train_circuit(
    circuit: QuantumCircuit | QuantumLayer,
    values: ndarray,
    x: ndarray,
    y: ndarray,
    series: Sequence[Sequence[HarmonicSeries]],
    random: np.random.RandomState,
    *,
    is_classifier: bool = False,
    fit_slopes: bool = True,
) -> CircuitFitResult:
    """Train a copy of ``circuit`` beside an affine function, and keep the best of several random starts.

    Args:
        circuit: The user's circuit, with one input for each column of ``x``.
        values: The unscaled features, with shape ``(row_count, feature_count)``.
        x: The scaled columns.
        y: Standardized targets or class indicators, with shape ``(row_count, output_count)``.
        series: The sinusoids that were detected in each output.
        random: The generator of the training rows and the initial weights.
        is_classifier: Whether the outputs are logits.
        fit_slopes: With ``False``, the affine function is a constant.
    """
    loss: Callable[[Tensor, Tensor], Tensor] = functional.mse_loss
    if is_classifier:
        loss = functional.binary_cross_entropy_with_logits if y.shape[1] == 1 else functional.cross_entropy
    column_count, output_count = x.shape[1], y.shape[1]
    input_scale = (
        2 * np.pi * _get_dominant_cycles([each.sinusoids for each in _project_outputs(x, y, series)])
    )
    rows = random.permutation(len(x))[:MAX_TRAINING_ROWS]
    seed = random.randint(2**31)
    with torch.random.fork_rng(devices=[]):
        template = _build_layer(circuit, column_count, output_count)
    scaled_inputs = x * input_scale
    unscaled = _find_unscaled_features(template, values, scaled_inputs)
    scaled_inputs[:, unscaled] = values[:, unscaled]
    # The affine branch reads the scaled columns, so one learning rate suits all features.
    inputs, targets = torch.tensor(np.hstack([scaled_inputs, x * fit_slopes])), torch.tensor(y)

    def train_from_random_start() -> tuple[float, PHN]:
        layer = copy.deepcopy(template)
        torch.nn.init.uniform_(layer.weight, -np.pi, np.pi)
        model = PHN(
            layer,
            torch.nn.Linear(column_count, output_count, dtype=torch.float64),
            quantum_features=range(column_count),
            classical_features=range(column_count, 2 * column_count),
        )
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(
            torch.optim.Adam(model.parameters(), LEARNING_RATE), EPOCH_COUNT
        )
        history = fit(
            model, inputs[rows], targets[rows], EPOCH_COUNT, loss=loss, scheduler=scheduler, progress=False
        )
        if history.stopped == "interrupted":
            raise KeyboardInterrupt
        return loss(model.requires_grad_(False)(inputs), targets).nan_to_num(np.inf, np.inf).item(), model

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        best_loss, model = min(
            (train_from_random_start() for _ in range(START_COUNT)), key=lambda run: run[0]
        )
    if best_loss == np.inf:
        raise ValueError(
            "training the circuit gave a non-finite loss: keep its weights out of functions with a "
            "restricted domain, such as arccos and log"
        )
    outputs = model.branches(inputs).quantum.numpy()
    slopes, offset = (
        each.numpy().T * model.classical_weight.numpy() for each in model.classical.parameters()
    )
    input_scale[unscaled] = np.where(np.ptp(values, axis=0) > 0, np.ptp(values, axis=0), 1)[unscaled]
    return CircuitFitResult(
        cast(QuantumLayer, model.quantum.requires_grad_()),
        model.quantum_weight.numpy(),
        input_scale,
        unscaled,
        outputs,
        _project_outputs(x, outputs, series),
        build_affine_network(slopes * fit_slopes, offset),
    )


def _project_outputs(
    x: ndarray, y: ndarray, series: Sequence[Sequence[HarmonicSeries]]
) -> list[HarmonicModel]:
    rows = sample_rows(len(x))
    return [
        HarmonicModel(
            each, fit_sinusoids(x[rows], column[rows], list_frequencies(each, x.shape[1])).sinusoids
        )
        for column, each in zip(y.T, series, strict=True)
    ]


def _get_dominant_cycles(outputs: Sequence[Sinusoids]) -> ndarray:
    """Return the cycles of the strongest sinusoid along each column, or 1 if there is none."""
    frequencies = np.concatenate([sinusoids.frequencies for sinusoids in outputs])
    amplitudes = np.concatenate([sinusoids.amplitudes for sinusoids in outputs])
    return np.array(
        [next(filter(None, column), 1.0) for column in abs(frequencies[np.argsort(-abs(amplitudes))]).T]
    )


def _find_unscaled_features(layer: QuantumLayer, values: ndarray, scaled_inputs: ndarray) -> list[int]:
    """Return the features that are outside the domain of the circuit's angles when they are scaled."""
    extreme_rows = np.concatenate([values.argmin(axis=0), values.argmax(axis=0)])
    rows = np.concatenate([extreme_rows[:1], extreme_rows, np.arange(min(len(values), 64))])

    def is_in_domain(unscaled: list[int]) -> bool:
        inputs = scaled_inputs[rows]
        inputs[0] = 0  # scaled inputs cross zero, so they cannot feed a pole such as 1 / x
        inputs[:, unscaled] = values[rows][:, unscaled]
        with torch.no_grad(), np.errstate(all="ignore"):
            return bool(layer(torch.tensor(inputs)).isfinite().all())

    if is_in_domain([]):
        return []
    unscaled = list(range(values.shape[1]))
    if not is_in_domain(unscaled):
        raise ValueError(
            f"the circuit's angles are not finite on features from {values.min(axis=0).tolist()} to "
            f"{values.max(axis=0).tolist()}: scale the features into the circuit's domain"
        )
    for index in unscaled[::-1]:
        if is_in_domain(remaining := [other for other in unscaled if other != index]):
            unscaled = remaining
    return unscaled


def _build_layer(circuit: QuantumCircuit | QuantumLayer, input_count: int, output_count: int) -> QuantumLayer:
    """Return a new float64 layer. For a bare circuit, output m is Z on qubit m."""
    if isinstance(circuit, QuantumLayer):
        layer = copy.deepcopy(circuit).double()
    elif isinstance(circuit, QuantumCircuit):
        terms = [[("Z", [qubit], 1)] for qubit in range(min(output_count, circuit.num_qubits))]
        observables = [SparsePauliOp.from_sparse_list(term, circuit.num_qubits) for term in terms]
        layer = QuantumLayer(circuit, observables, dtype=torch.float64)
    else:
        raise ValueError(f"circuit must be a QuantumCircuit or a QuantumLayer, got {type(circuit).__name__}")
    shape = layer.neural_network.num_inputs, layer.neural_network.output_shape[0]
    if shape != (input_count, output_count):
        raise ValueError(
            f"the circuit has {shape[0]} inputs and {shape[1]} outputs, but the data needs "
            f"{input_count} and {output_count}; its inputs are the parameter vector named 'x'"
        )
    return layer
