"""The digests by which a journal recognises its model and its data.

They are stored, so their schemas are explicit: neither depends on the ``repr`` or the ``state_dict`` of a
class of qphn.
"""

import hashlib
import json
import textwrap
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor, nn

from qphn._utils.archive import compute_digest
from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.nn.phn import PHN


def compute_data_digest(table: pd.DataFrame) -> str:
    """Return the SHA-256 of the table as CSV text, with 12 significant digits and no time zones."""
    zoned = {name: cells.dt.tz_localize(None) for name, cells in table.select_dtypes("datetimetz").items()}
    return _hash_text(table.assign(**zoned).to_csv(index=False, float_format="%.12g"))


def compute_model_digest(model: nn.Module, units: list[float]) -> str:
    """Return the SHA-256 of the model's architecture, circuits, observables, weights and output ``units``."""
    modules = [
        [name, _describe_module(module)] for name, module in model.named_modules(remove_duplicate=False)
    ]
    weights = compute_digest(*model.parameters(), *model.buffers())
    return _hash_text(json.dumps({"modules": modules, "weights": weights, "units": units}, sort_keys=True))


def compute_version1_model_digest(model: nn.Module, units: list[float]) -> str:
    """Return the digest that version 1 journals hold, for a model with one ``QuantumLayer``."""
    observables = [
        [(label, complex(coefficient)) for label, coefficient in observable.to_list()]
        for observable in find_quantum_layers(model)[0].neural_network.observables
    ]
    weights = compute_digest(*_iterate_version1_state(model))
    return _hash_text(f"({_format_version1_module(model)}, {observables}, {weights!r}, {units})")


def _describe_module(module: nn.Module) -> dict[str, object]:
    if isinstance(module, QuantumLayer):
        qnn = module.neural_network
        observables = [[[label, value.real] for label, value in each.to_list()] for each in qnn.observables]
        return {"type": "QuantumLayer", "circuit": qnn.fingerprint.hex(), "observables": observables}
    if isinstance(module, PHN):
        return {"type": "PHN", "features": [module.quantum_features, module.classical_features]}
    constants = {name: getattr(module, name) for name in getattr(module, "__constants__", ())}
    return {"type": type(module).__name__, "constants": constants}


def _iterate_version1_state(module: nn.Module) -> Iterator[Tensor]:
    """Yield the values of version 1's ``state_dict``, where a layer's fingerprint follows its weights."""
    yield from module.parameters(recurse=False)
    yield from module.buffers(recurse=False)
    if isinstance(module, QuantumLayer):
        yield torch.tensor(list(module.neural_network.fingerprint), dtype=torch.uint8)
    for child in module.children():
        yield from _iterate_version1_state(child)


def _format_version1_module(module: nn.Module) -> str:
    if isinstance(module, QuantumLayer):
        qnn = module.neural_network
        return (
            f"QuantumLayer(qubits={module.circuit.num_qubits}, inputs={qnn.num_inputs}, "
            f"weights={qnn.num_weights}, outputs={len(qnn.observables)}, backend=Simulator())"
        )
    class_name = "PHN" if isinstance(module, PHN) else type(module).__name__
    children = "".join(
        f"({name}): {_format_version1_module(child)}\n" for name, child in module.named_children()
    )
    return (
        f"{class_name}(\n{textwrap.indent(children, '  ')})"
        if children
        else f"{class_name}({module.extra_repr()})"
    )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
