"""The identity of a training run: the settings that must be equal for a checkpoint to resume.

Every key written here is part of the checkpoint format. Only keys that both sides have are compared, so a
later release, or a later torch, can add one.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from qphn._compat.torch_optim import FusedAdam
from qphn._utils.archive import compute_digest
from qphn._utils.introspection import is_user_code
from qphn._utils.random_state import get_generator_seed
from qphn.backends.local import LocalBackend
from qphn.circuits.measurements import Measurement
from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.nn.phn import PHN
from qphn.training.adaptive_shots import AdaptiveShots
from qphn.training.batches import Batches, TensorBatches
from qphn.training.descriptions import Describer, Description
from qphn.training.shot_schedule import ShotSchedule
from qphn.training.trainer import Trainer

type Identity = dict[str, Description]

# Options that select an optimizer's implementation, and so change with the device.
_IGNORED_OPTIMIZER_OPTIONS = ("params", "param_names", "fused", "foreach", "capturable", "differentiable")


class Difference(NamedTuple):
    """A setting that has two values. ``name`` is its dotted path in the identity."""

    name: str
    stored: Description
    current: Description


def describe_fixed_settings(trainer: Trainer, seed: int | None) -> Identity:
    """Return the part of the identity that training cannot change."""
    batches = [trainer.training, *([trainer.validation] if trainer.validation else [])]
    tensors = [tensor for item in batches if isinstance(item, TensorBatches) for tensor in (item.x, item.y)]
    schedule = trainer.shot_schedule
    return {
        "data": compute_digest(*tensors),
        "data_loaders": [_describe_loader(item) for item in batches if not isinstance(item, TensorBatches)],
        "batch_size": trainer.training.batch_size if isinstance(trainer.training, TensorBatches) else None,
        "seed": None if seed is None else int(seed),
        "parameters": [[name, list(p.shape)] for name, p in trainer.model.named_parameters()],
        "frozen_parameters": [name for name, p in trainer.model.named_parameters() if not p.requires_grad],
        "circuits": [_describe_layer(layer, schedule) for layer in find_quantum_layers(trainer.model)],
    }


def describe_mutable_settings(trainer: Trainer) -> Identity:
    """Return the part that is read from objects which may also hold state, such as a scheduler's epoch."""
    modules = dict(trainer.model.named_modules())
    describer, shots = Describer(modules.values()), trainer.shot_schedule.shots
    groups = [
        {name: value for name, value in group.items() if name not in _IGNORED_OPTIMIZER_OPTIONS}
        for group in trainer.optimizer.param_groups
    ]
    return {
        "module_types": [type(module).__name__ for module in modules.values()],
        "model": {name or "root": _describe_module(module, describer) for name, module in modules.items()},
        "loss": describer.describe_value(trainer.loss),
        "optimizer": {
            "type": "Adam" if isinstance(trainer.optimizer, FusedAdam) else type(trainer.optimizer).__name__,
            "groups": [describer.describe_mapping(group) for group in groups],
        },
        "scheduler": describer.describe_value(trainer.scheduler),
        "shot_schedule": (
            {"type": "AdaptiveShots", "min_shots": int(shots.min_shots), "max_shots": int(shots.max_shots)}
            if isinstance(shots, AdaptiveShots)
            else describer.describe_value(shots if callable(shots) else None)
        ),
    }


def find_differences(stored: Description, current: Description, name: str = "") -> Iterator[Difference]:
    """Yield the innermost settings that both identities have, with different values."""
    if isinstance(stored, dict) and isinstance(current, dict) and stored.keys() & current.keys():
        for key in stored:
            if key in current:
                yield from find_differences(stored[key], current[key], f"{name}.{key}".lstrip("."))
    elif (
        isinstance(stored, list)
        and isinstance(current, list)
        and len(stored) == len(current)
        and (len(stored) > 4 or any(isinstance(item, dict | list) for item in stored))
    ):
        for index, pair in enumerate(zip(stored, current, strict=True)):
            yield from find_differences(*pair, f"{name}[{index}]")
    elif stored != current:
        yield Difference(name, stored, current)


def migrate_version_1_identity(settings: dict[str, Any], trainer: Trainer) -> Identity:
    """Convert the settings of a version 1 checkpoint, which lack most of the later keys."""
    # Version 1 has only the names of the loss and the scheduler. If they match, nothing else can be compared.
    names = {
        "loss": getattr(trainer.loss, "__name__", type(trainer.loss).__name__),
        "scheduler": type(trainer.scheduler).__name__,
    }
    return {key: settings[key] for key, name in names.items() if settings[key] != name} | {
        "data": settings["data"],
        "data_loaders": [],
        "batch_size": settings["batch size"],
        "parameters": settings["model"],
        "circuits": [
            {"fingerprint": fingerprint} | _parse_version_1_backend(backend)
            for fingerprint, backend in zip(settings["circuit"], settings["backend"], strict=True)
        ],
        "optimizer": {
            "type": settings["optimizer"],
            "groups": [{"lr": rate} for rate in settings["learning rates"]],
        },
        "shot_schedule": None,
    }


def _parse_version_1_backend(text: str) -> Identity:
    """Parse ``Simulator(shots=100, noise=fake_manila)`` or ``Runtime(ibm_fez, shots=100, resilience=1)``."""
    if not (match := re.fullmatch(r"(Simulator|Aer|Runtime|Primitive)\((.*)\)", text)):
        return {}
    options = dict(re.findall(r"(\w+)=([^,]+)", match[2]))
    return {
        "backend": {"type": match[1], "resilience": int(options.get("resilience", 0)), "noise_scale": 1},
        "noise_name": options.get("noise"),
        "shots": int(options["shots"]) if "shots" in options else None,
    }


def _describe_layer(layer: QuantumLayer, schedule: ShotSchedule) -> Identity:
    qnn, backend, describer = layer.neural_network, layer.backend, Describer()
    settings: dict[str, Any] = backend.get_settings()
    if is_user_code(type(backend)):  # a custom backend need not list its options in get_settings
        settings = describer.describe_object(backend) | settings
        settings = {name: value for name, value in settings.items() if name not in ("shots", "usage")}
    shots = backend.shots if schedule.shots is None else schedule.shots
    return {
        "fingerprint": qnn.fingerprint.hex(),
        "measurement": _describe_measurement(qnn.measurement, describer),
        "input_gradients": qnn.input_gradients,
        "backend": settings,
        "noise_name": backend.noise.name if isinstance(backend, LocalBackend) and backend.noise else None,
        "shots": shots if isinstance(shots, int) else None,
        "backend_seed": describer.describe_value(
            get_generator_seed(backend.rng) if schedule.is_sampling else None
        ),
    }


def _describe_measurement(measurement: Measurement, describer: Describer) -> Description:
    """Describe Pauli sums by their sorted terms, and any other measurement by its stored form."""
    stored_form = measurement.to_dict()
    if "observables" in stored_form:
        stored_form = {"observables": [sorted(terms) for terms in stored_form["observables"]]}
    return describer.describe_mapping(stored_form)


def _describe_module(module: nn.Module, describer: Describer) -> Identity:
    if isinstance(module, QuantumLayer):
        return {"type": "QuantumLayer"}
    if type(module) is PHN:
        features = {
            "quantum_features": module.quantum_features,
            "classical_features": module.classical_features,
        }
        return describer.describe_mapping(features)
    return describer.describe_object(module)


def _describe_loader(batches: Batches) -> Identity:
    assert not isinstance(batches, TensorBatches)
    loader, describer = batches.loader, Describer()
    return {
        "dataset": describer.describe_value(loader.dataset),
        "row_count": describer.describe_value(batches.row_count),
        "sampler": describer.describe_object(batches.sampler),
        "batch_size": loader.batch_size,
        "drop_last": loader.drop_last,
        "collate_fn": describer.describe_value(loader.collate_fn),
        "generator_count": len(batches.generators),
    }
