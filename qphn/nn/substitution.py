"""Running a model with other values in place of its circuits' outputs."""

import copy
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from qphn.nn.layer import QuantumLayer, find_quantum_layers

type Substitute = Callable[[QuantumLayer, Tensor], Tensor]


def substitute_outputs[Model: nn.Module](model: Model, substitute: Substitute) -> Model:
    """Return a model that shares the weights of ``model``, and calls ``substitute`` in place of its circuits.

    Args:
        model: Any module. A layer may be applied several times, and to inputs with any leading axes.
        substitute: Called for each call of a ``QuantumLayer``, with the layer of ``model`` and its inputs
            flattened to ``(row_count, input_count)``. It returns ``(row_count, output_count)`` values, which
            are converted to the layer's dtype and device.
    """
    layers = find_quantum_layers(model)
    shared = (*model.parameters(), *model.buffers(), *(layer.neural_network for layer in layers))
    model_copy = copy.deepcopy(model, {id(item): item for item in shared})
    for layer, layer_copy in zip(layers, find_quantum_layers(model_copy), strict=True):
        layer_copy.substitute = partial(substitute, layer)
    return model_copy
