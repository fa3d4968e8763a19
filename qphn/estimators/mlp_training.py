"""Training of the nonlinear part of the classical branch: 64 ReLU units, by L-BFGS with early stopping.

The readout starts at zero, so the network starts from the fit that it is added to. The gradient is written
out in NumPy, because torch's autograd takes over twice as long on a few hundred rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy.optimize import OptimizeResult, minimize
from scipy.special import expit, log_softmax

from qphn.estimators.relu_network import ReLUNetwork

UNIT_COUNT = 64
WEIGHT_DECAY = 0.3
MAX_STEPS = 300
EARLY_STOPPING_STEPS = 25
CHUNK_SIZE = 1024  # rows whose activations fit in the CPU cache

# From outputs and targets, with shape (row_count, output_count), to each row's loss and its gradient.
type LossFunction = Callable[[ndarray, ndarray], tuple[ndarray, ndarray]]


def compute_squared_error(outputs: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
    """Return half of each row's squared error, and its gradient."""
    return 0.5 * np.sum((outputs - y) ** 2, axis=1), outputs - y


def compute_cross_entropy(logits: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
    """Return each row's cross-entropy, and its gradient. A single logit stands for two classes."""
    if logits.shape[1] == 1:
        return np.logaddexp(0, logits[:, 0]) - (y * logits)[:, 0], expit(logits) - y
    log_probabilities = log_softmax(logits, axis=1)
    return -np.sum(y * log_probabilities, axis=1), np.exp(log_probabilities) - y


@dataclass(frozen=True)
class MLPFitResult:
    """The final ``network``, and the ``validated_network`` from before training on the validation rows."""

    network: ReLUNetwork
    validated_network: ReLUNetwork


def train_mlp(
    x: ndarray,
    y: ndarray,
    base_outputs: ndarray,
    loss: LossFunction,
    validation_rows: ndarray,
    random: np.random.RandomState,
) -> MLPFitResult | None:
    """Train a network whose outputs are added to ``base_outputs``.

    Args:
        x: Inputs, with shape ``(row_count, input_count)``. Constant columns get zero weights.
        y: Targets, with shape ``(row_count, output_count)``.
        base_outputs: The outputs of the rest of the model, with the shape of ``y``.
        loss: The loss function.
        validation_rows: The indices of the rows that decide when to stop.
        random: The generator of the initial weights.

    Returns:
        The networks, or ``None`` if the validation loss does not fall significantly.
    """
    center, scale = compute_standardization(x)
    inputs = np.column_stack([(x - center) * scale, np.ones(len(x))])
    all_data = [array.astype(np.float32) for array in (inputs, y, base_outputs)]
    training_data = [np.delete(array, validation_rows, axis=0) for array in all_data]
    validation_inputs, validation_y, validation_base = (array[validation_rows] for array in all_data)
    input_count, output_count = inputs.shape[1], y.shape[1]

    def compute_validation_losses(parameters: ndarray) -> ndarray:
        outputs = _unpack_network(parameters, input_count, output_count)(validation_inputs)
        return loss(validation_base + outputs, validation_y)[0]

    def unscale_network(parameters: ndarray) -> ReLUNetwork:
        network = _unpack_network(parameters, input_count, output_count)
        weights = network.weights[:-1] * scale[:, None]
        biases = network.weights[-1] - center @ weights
        return ReLUNetwork(weights, biases, network.readout.astype(float), network.offset.astype(float))

    hidden = random.normal(size=(input_count, UNIT_COUNT)) / np.sqrt(np.count_nonzero(scale) + 1)
    hidden[:-1][scale == 0] = 0
    initial = best = np.concatenate([hidden.ravel(), np.zeros((UNIT_COUNT + 1) * output_count)])
    history = [compute_validation_losses(initial).mean()]

    def stop_early(intermediate_result: OptimizeResult) -> None:
        nonlocal best
        history.append(compute_validation_losses(intermediate_result.x).mean())
        if history[-1] == min(history):
            best = intermediate_result.x.copy()
        earlier, recent = history[:-EARLY_STOPPING_STEPS], history[-EARLY_STOPPING_STEPS:]
        if earlier and min(recent) > 0.995 * min(earlier):
            raise StopIteration

    _minimize_loss(initial, training_data, loss, MAX_STEPS, stop_early)
    gains = compute_validation_losses(initial) - compute_validation_losses(best)
    # Choosing the best step biases the gain, and the more so the fewer rows validate it.
    min_t_statistic = 1 + 20 / len(gains)
    if len(gains) < 4 or gains.mean() <= min_t_statistic * gains.std() / np.sqrt(len(gains)):
        return None
    final = _minimize_loss(best, all_data, loss, int(np.argmin(history)) // 5 + 1)
    return MLPFitResult(unscale_network(final), unscale_network(best))


def compute_standardization(x: ndarray) -> tuple[ndarray, ndarray]:
    """Return each column's mean, and the factor that gives it unit variance; 0 for a constant column."""
    standard_deviation = x.std(axis=0)
    return x.mean(axis=0), 1 / np.where(standard_deviation > 1e-9, standard_deviation, np.inf)


def compute_objective(
    parameters: ndarray, inputs: ndarray, y: ndarray, base_outputs: ndarray, loss: LossFunction
) -> tuple[float, ndarray]:
    """Return the mean penalized loss and its gradient. The last column of ``inputs`` is the constant 1."""
    network = _unpack_network(parameters, inputs.shape[1], y.shape[1])
    total, gradient = 0.5 * WEIGHT_DECAY * parameters @ parameters, WEIGHT_DECAY * parameters
    for start in range(0, len(y), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        activations = np.maximum(inputs[chunk] @ network.weights, 0)
        losses, grad_outputs = loss(
            base_outputs[chunk] + activations @ network.readout + network.offset, y[chunk]
        )
        grad_hidden = np.dot(grad_outputs, network.readout.T) * (activations > 0)
        total += losses.sum(dtype=float)
        gradient += np.concatenate(
            [inputs[chunk].T @ grad_hidden, activations.T @ grad_outputs, grad_outputs.sum(axis=0)], axis=None
        )
    return total / len(y), gradient / len(y)


def _minimize_loss(
    parameters: ndarray,
    data: list[ndarray],
    loss: LossFunction,
    max_steps: int,
    callback: Callable[..., None] | None = None,
) -> ndarray:
    options = {"maxiter": max_steps, "ftol": 1e-7, "gtol": 1e-7}
    return minimize(
        compute_objective, parameters, (*data, loss), "L-BFGS-B", jac=True, callback=callback, options=options
    ).x


def _unpack_network(parameters: ndarray, input_count: int, output_count: int) -> ReLUNetwork:
    """Return a float32 network whose biases are the weights of its last input."""
    hidden, readout, offset = np.split(
        parameters.astype(np.float32), [input_count * UNIT_COUNT, -output_count]
    )
    biases = np.zeros(UNIT_COUNT, np.float32)
    return ReLUNetwork(
        hidden.reshape(input_count, UNIT_COUNT), biases, readout.reshape(UNIT_COUNT, -1), offset
    )
