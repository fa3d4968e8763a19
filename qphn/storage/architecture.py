"""Converting a module's architecture to plain data, and building a module from that data."""

import contextlib
import io
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from qiskit import QuantumCircuit, qpy
from qiskit.exceptions import QiskitError
from torch import nn
from torch.overrides import TorchFunctionMode

from qphn._compat.torch_modules import get_child_modules, has_forward_hooks
from qphn.circuits.lowering import flatten_circuit
from qphn.circuits.measurements import restore_measurement
from qphn.nn.layer import QuantumLayer
from qphn.nn.phn import PHN

type Architecture = dict[str, Any]

# The torch modules that can be rebuilt, and the constructor arguments that each keeps as attributes.
_CONSTRUCTOR_ARGUMENTS: dict[type[nn.Module], tuple[str, ...]] = {
    **dict.fromkeys((nn.Identity, nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.SELU, nn.Mish), ()),
    nn.Linear: ("in_features", "out_features", "bias"),
    nn.LeakyReLU: ("negative_slope",),
    nn.ELU: ("alpha",),
    nn.GELU: ("approximate",),
    nn.Softplus: ("beta", "threshold"),
    nn.Hardtanh: ("min_val", "max_val"),
    nn.Softmax: ("dim",),
    nn.LogSoftmax: ("dim",),
    nn.Dropout: ("p",),
    nn.Flatten: ("start_dim", "end_dim"),
    nn.Unflatten: ("dim", "unflattened_size"),
    nn.LayerNorm: ("normalized_shape", "eps", "elementwise_affine", "bias"),
    nn.BatchNorm1d: ("num_features", "eps", "momentum", "affine", "track_running_stats"),
}
_MODULE_TYPES = {module_type.__name__: module_type for module_type in _CONSTRUCTOR_ARGUMENTS}
_PHN_ARGUMENTS = ("outputs", "quantum_features", "classical_features")


class _SkipInitialization(TorchFunctionMode):
    """Skips ``torch.nn.init``, whose first call on a meta tensor imports modules for 0.3 s."""

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        return (
            None
            if getattr(function, "__module__", "") == "torch.nn.init"
            else function(*args, **(kwargs or {}))
        )


def describe_architecture(module: nn.Module) -> Architecture:
    """Return the data from which ``build_architecture`` rebuilds a module, or else only its class name."""
    module_type = type(module)
    if has_forward_hooks(module):
        return {"type": "other", "name": f"{module_type.__name__} with hooks"}
    if isinstance(module, QuantumLayer):
        return {"type": "QuantumLayer", **_describe_layer(module)}
    if module_type in _CONSTRUCTOR_ARGUMENTS:
        options = {
            name: module.bias is not None if name == "bias" else getattr(module, name)
            for name in _CONSTRUCTOR_ARGUMENTS[module_type]
        }
        return {"type": module_type.__name__, "options": options}
    if module_type not in (PHN, nn.Sequential):
        return {"type": "other", "name": module_type.__name__}
    children = {name: describe_architecture(child) for name, child in get_child_modules(module).items()}
    if module_type is nn.Sequential:
        return {"type": "Sequential", "children": children}
    options = {name: getattr(module, name) for name in _PHN_ARGUMENTS}
    return {"type": "PHN", "options": options, "children": children}


def build_architecture(architecture: Architecture) -> nn.Module:
    """Build a module on the meta device, so that a size which a file merely declares takes no memory."""
    type_name = architecture["type"]
    if type_name == "QuantumLayer":
        return _build_layer(architecture).to("meta")
    children = OrderedDict(
        (name, build_architecture(child)) for name, child in architecture.get("children", {}).items()
    )
    with torch.device("meta"), _SkipInitialization():
        if type_name == "Sequential":
            return nn.Sequential(children)
        if type_name == "PHN":
            options = {name: architecture["options"][name] for name in _PHN_ARGUMENTS}
            return PHN(children["quantum"], children["classical"], **options)
        if module_type := _MODULE_TYPES.get(type_name):
            names = _CONSTRUCTOR_ARGUMENTS[module_type]
            return module_type(**{name: architecture["options"][name] for name in names})
    raise ValueError(
        f"the model holds a {architecture.get('name', type_name)}, which qphn cannot rebuild: "
        "build the model yourself, and call qphn.load(path, into=model)"
    )


def _describe_layer(layer: QuantumLayer) -> Architecture:
    """Describe a layer. A circuit that a QPY round trip changes is stored in standard gates."""
    qnn = layer.neural_network
    description: Architecture = {
        **qnn.measurement.to_dict(),
        "inputs": [parameter.name for parameter in qnn.input_params or ()],
        "weights": [parameter.name for parameter in qnn.weight_params or ()],
    }
    if not qnn.input_gradients:
        description["input_gradients"] = False
    with contextlib.suppress(QiskitError, KeyError, TypeError, ValueError):
        unflattened = description | {"circuit": _serialize_circuit(qnn.circuit)}
        if _build_layer(unflattened).neural_network.fingerprint == qnn.fingerprint:
            return unflattened
    return description | {"circuit": _serialize_circuit(flatten_circuit(qnn.circuit))}


def _serialize_circuit(circuit: QuantumCircuit) -> bytes:
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return file.getvalue()


def _build_layer(description: Architecture) -> QuantumLayer:
    (circuit,) = qpy.load(io.BytesIO(description["circuit"]))
    parameters = {parameter.name: parameter for parameter in circuit.parameters}
    inputs, weights = ([parameters[name] for name in description[key]] for key in ("inputs", "weights"))
    return QuantumLayer(
        circuit,
        restore_measurement(description),
        inputs,
        weights,
        initial_weights=[0.0] * len(weights),
        input_gradients=description.get("input_gradients", True),
    )
