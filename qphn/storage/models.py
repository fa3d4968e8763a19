"""``save`` and ``load``."""

import copy
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from qiskit.exceptions import QiskitError
from torch import Tensor, nn

from qphn._utils.archive import read_archive, write_archive
from qphn._utils.files import PathLike
from qphn.storage.architecture import Architecture, build_architecture, describe_architecture
lazy from qphn.estimators.base import PHNEstimator
lazy from qphn.storage.estimators import pack_estimator, unpack_estimator

# Version 2 changed only the estimators, so a plain module is still written as version 1.
FORMAT_VERSION = 2
_FINGERPRINT_KEY = "_extra_state"


class PackedModule(TypedDict):
    """The stored form of a module.

    Attributes:
        architecture: The result of ``describe_architecture``.
        state: The ``state_dict``.
        tied: For each further name of a shared parameter, its first name.
        tied_modules: The same for a module that is used twice. Files of the first release lack it.
        frozen: The names of the parameters with ``requires_grad=False``.
        training: Each submodule's training mode.
    """

    architecture: Architecture
    state: dict[str, Tensor]
    tied: dict[str, str]
    tied_modules: NotRequired[dict[str, str]]
    frozen: list[str]
    training: dict[str, bool]


def save(model: nn.Module | PHNEstimator, path: PathLike) -> None:
    """Write a model to one file, atomically. The file holds no pickle and no backend.

    Args:
        model: A torch module or a fitted estimator.
        path: The file. An existing one is replaced, and keeps its permissions; a symlink is followed.
    """
    if isinstance(model, nn.Module):
        write_archive(path, "model", 1, {"module": pack_module(model)})
    else:
        content = {"estimator": pack_estimator(model), "module": pack_module(model.model_)}
        write_archive(path, "model", FORMAT_VERSION, content)


def load(path: PathLike, into: nn.Module | None = None) -> Any:
    """Read a file that ``save`` wrote.

    Args:
        path: The file.
        into: A module of the same architecture, to fill with the weights and return. It is required if
            the model holds modules that qphn cannot rebuild, and is left unchanged if it does not match.

    Returns:
        The module or the estimator. A rebuilt circuit runs on the exact ``Simulator``.
    """
    content = read_archive(path, "model", FORMAT_VERSION)
    model: Any
    if into is not None:
        model = _load_into(into, content["module"]["state"])
    else:
        try:
            model = unpack_module(content["module"])
        except QiskitError as error:
            raise ValueError(
                f"this Qiskit cannot read the circuit in {path} ({error}): upgrade it"
            ) from error
        except (RuntimeError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged: its weights do not match its architecture. {_format_error(error)}"
            ) from error
    return unpack_estimator(content["estimator"], model) if "estimator" in content else model


def pack_module(model: nn.Module) -> PackedModule:
    """Return a module's architecture and state as plain data and tensors."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    modules = dict(model.named_modules(remove_duplicate=False))
    return {
        "architecture": describe_architecture(model),
        "state": dict(model.state_dict()),
        "tied": _find_duplicates(parameters),
        "tied_modules": _find_duplicates(modules),
        "frozen": [name for name, parameter in parameters.items() if not parameter.requires_grad],
        "training": {name: module.training for name, module in modules.items()},
    }


def unpack_module(packed: PackedModule) -> nn.Module:
    """Rebuild a module from the result of ``pack_module``."""
    model = build_architecture(packed["architecture"])
    # The circuits come from the same file as the weights, so their fingerprints need no check.
    weights = {name: value for name, value in packed["state"].items() if not name.endswith(_FINGERPRINT_KEY)}
    missing, unexpected = model.load_state_dict(weights, strict=False, assign=True)
    if mismatched := [name for name in missing if not name.endswith(_FINGERPRINT_KEY)] + unexpected:
        raise RuntimeError(f"Missing or unexpected: {', '.join(mismatched)}")
    for name, first_name in packed["tied"].items():
        module_name, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(module_name), attribute, model.get_parameter(first_name))
    for name, first_name in packed.get("tied_modules", {}).items():
        model.set_submodule(name, model.get_submodule(first_name))
    for name in packed["frozen"]:
        model.get_parameter(name).requires_grad_(False)
    for name, mode in packed["training"].items():
        model.get_submodule(name).training = mode
    return model


def _find_duplicates(objects: Mapping[str, object]) -> dict[str, str]:
    """Map each further name of an object to its first name."""
    first_names = {id(value): name for name, value in reversed(list(objects.items()))}
    return {name: first_names[id(value)] for name, value in objects.items() if first_names[id(value)] != name}


def _load_into(model: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    original_state = copy.deepcopy(model.state_dict())
    try:
        model.load_state_dict(state)
    except (RuntimeError, ValueError) as error:
        model.load_state_dict(original_state)
        raise ValueError(f"the file does not fit this model: {_format_error(error)}") from error
    return model


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())
