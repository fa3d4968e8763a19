"""Recalibration: refitting a model's classical part to the outputs that its circuit gives under noise."""

import copy
import itertools

import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import Tensor, nn

from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.nn.phn import PHN
from qphn.nn.substitution import substitute_outputs
from qphn.training.data import Data, align_targets, convert_data, convert_inputs
from qphn.training.loop import fit_to_completion
from qphn.training.trainer import Loss


class _ConstantModule(nn.Module):
    """Returns the same outputs for any input."""

    def __init__(self, outputs: Tensor) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, _: Tensor) -> Tensor:
        return self.outputs


def recalibrate[Model: nn.Module](
    model: Model,
    x: Data,
    y: Data,
    *,
    readings: Data | None = None,
    loss: Loss | None = None,
    epochs: int = 200,
    lr: float = 0.001,
    seed: int = 0,
) -> Model:
    r"""Return a copy of ``model`` with its classical part refitted to one batch of circuit outputs.

    .. math:: \min_{s_q, s_c, \theta} \sum_i \| s_q \, \tilde q_i + s_c \, c_\theta(x_i) - y_i \|^2

    A PHN's mixing weights come from least squares, which undoes the damping that noise causes. Its MLP then
    trains on the residual, and is kept only if that lowers the loss. In any other module, the weights that
    feed no circuit train in the same way. The circuits' weights and backends are unchanged.

    Args:
        model: A trained module. Without ``readings``, its circuit runs once at ``x``, on its backend.
        x: The inputs, which should span those on which the model will be used.
        y: The targets.
        readings: The outputs of the model's ``QuantumLayer`` at ``x``, already measured, with shape
            ``(row_count, observable_count)``. With them, no circuit runs.
        loss: A loss as for ``fit``, in place of the MSE. The mixing weights then train with the MLP.
        epochs: The steps of Adam; with 0, only the least-squares step runs.
        lr: Their learning rate.
        seed: Seeds any dropout.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"recalibrate needs a module, such as an estimator's model_; got {type(model).__name__}"
        )
    inputs, targets = convert_data(model, x, y)
    if len(inputs) < 3:
        raise ValueError(f"recalibration needs at least 3 rows, got {len(inputs)}")
    if isinstance(model, PHN) and loss is None:  # refuse misshapen targets before the circuit runs
        targets = align_targets(targets, model.quantum_weight.new_empty(len(inputs), model.outputs))
    refitted = copy.deepcopy(model)
    surrogate = _make_surrogate(refitted, inputs, _convert_expectation_values(model, readings, len(inputs)))

    @torch.no_grad()
    def compute_loss() -> float:
        if isinstance(surrogate, PHN) and loss is None:
            _solve_mixing_weights(surrogate, inputs, targets)
        outputs = surrogate(inputs)
        return (loss or nn.functional.mse_loss)(
            outputs, align_targets(targets, outputs, classes=bool(loss))
        ).item()

    initial_loss, initial_state = compute_loss(), copy.deepcopy(surrogate.state_dict())
    fit_to_completion(surrogate, inputs, targets, epochs, loss=loss, classical_lr=lr, seed=seed)
    if not compute_loss() < initial_loss:
        surrogate.load_state_dict(initial_state)
    for parameter, original in zip(refitted.parameters(), model.parameters(), strict=True):
        parameter.requires_grad_(original.requires_grad).grad = None
    return refitted


def _convert_expectation_values(model: nn.Module, readings: Data | None, row_count: int) -> Tensor | None:
    if readings is None:
        return None
    layers, values = find_quantum_layers(model), convert_inputs(model, readings, "readings")
    if len(layers) != 1:
        raise ValueError(f"readings need a model with one QuantumLayer, but this one has {len(layers)}")
    if values.shape != (shape := (row_count, *layers[0].neural_network.output_shape)):
        raise ValueError(
            f"readings must have shape {shape}, a row for each row of x and a column for each "
            f"observable, got {tuple(values.shape)}"
        )
    return values


def _make_surrogate(model: nn.Module, x: Tensor, expectation_values: Tensor | None) -> nn.Module:
    """Return a module in evaluation mode that shares the weights of ``model`` and runs no circuit."""
    if not isinstance(model, PHN):
        return _replay_circuits(model, x, expectation_values)
    if find_quantum_layers(model.classical):
        raise ValueError("the classical branch holds a circuit, which would run at every step of the refit")
    surrogate = substitute_outputs(
        model, lambda layer, inputs: layer(inputs) if expectation_values is None else expectation_values
    )
    with torch.no_grad():
        columns = x if model.quantum_features is None else x[..., model.quantum_features]
        surrogate.quantum = _ConstantModule(surrogate.eval().quantum(columns))
    return surrogate.eval()


def _replay_circuits(model: nn.Module, x: Tensor, expectation_values: Tensor | None) -> nn.Module:
    """Record each circuit call's outputs at ``x``, and freeze the parameters that those outputs depend on."""
    layers = find_quantum_layers(model)
    if not layers or len(layers) < sum(isinstance(module, TorchConnector) for module in model.modules()):
        raise ValueError(
            f"recalibrate needs a PHN, or only QuantumLayers as circuits; got {type(model).__name__}"
        )
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    frozen, recorded_outputs = [layer.weight for layer in layers], []

    def record_outputs(layer: QuantumLayer, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            gradients = torch.autograd.grad(inputs.sum(), parameters, retain_graph=True, allow_unused=True)
            frozen.extend(
                p for p, gradient in zip(parameters, gradients, strict=True) if gradient is not None
            )
        with torch.no_grad():
            recorded_outputs.append(layer(inputs) if expectation_values is None else expectation_values)
        return recorded_outputs[-1]

    with torch.enable_grad():
        substitute_outputs(model, record_outputs).eval()(x)
    for parameter in frozen:
        parameter.requires_grad_(False)
    outputs = itertools.cycle(recorded_outputs)
    return substitute_outputs(model, lambda layer, inputs: next(outputs)).eval()


def _solve_mixing_weights(model: PHN, x: Tensor, y: Tensor) -> None:
    """Rescale each output's mixing weights by the smallest change that minimizes its squared error."""
    branch_outputs = torch.stack(model.branches(x), dim=-1).transpose(0, 1).double()  # (outputs, rows, 2)
    residual = y.T.double() - branch_outputs.sum(dim=-1)
    changes = (torch.linalg.pinv(branch_outputs, rtol=1e-6) @ residual[..., None])[..., 0]
    for weight, change in zip((model.quantum_weight, model.classical_weight), changes.T, strict=True):
        weight.mul_(1 + change.to(weight))
