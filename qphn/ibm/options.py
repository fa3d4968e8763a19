"""The Estimator's options, without those that would make the cost unpredictable."""

import copy
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError
from qiskit_ibm_runtime.options_models import EstimatorOptions

_RESERVED_NAMES = {"default_shots": "shots", "default_precision": "shots", "max_execution_time": "budget"}


def build_estimator_options(
    resilience: int | None = None, user_options: Mapping[str, object] | EstimatorOptions | None = None
) -> EstimatorOptions:
    """Validate ``user_options``. If neither they nor ``resilience`` give a level, nothing is mitigated."""
    try:
        options = EstimatorOptions.model_validate(copy.deepcopy(user_options or {}))
        explicit_names = options.model_fields_set | options.environment.model_fields_set
        if resilience is not None or "resilience_level" not in explicit_names:
            options.resilience_level = resilience or 0
    except ValidationError as error:
        details = error.errors()[0]
        raise ValueError(
            f"the Estimator option {'.'.join(map(str, details['loc']))}: {details['msg']}"
        ) from None
    for name in explicit_names.intersection(_RESERVED_NAMES):
        raise ValueError(f"options must not hold {name}: it is set from {_RESERVED_NAMES[name]}")
    if options.environment.private:
        raise ValueError(
            "options.environment.private=True is not supported: a private job's result can be downloaded "
            "only once"
        )
    if options.resilience.pec_mitigation or options.resilience.zne.amplifier == "pea":
        raise ValueError(
            "PEC and PEA need a learned noise model, whose cost cannot be planned: use resilience=2"
        )
    if options.simulator.layer_noise_model or options.resilience.layer_noise_model:
        raise ValueError(
            "options must not hold layer_noise_model: to simulate a noise model, pass an AerSimulator as "
            "the mode"
        )
    return options


def get_explicit_options(options: BaseModel) -> dict[str, object]:
    """Return the options that were assigned, as nested dictionaries. The client's defaults are left out."""
    explicit: dict[str, object] = {}
    for name, value in options:
        if isinstance(value, BaseModel):
            if nested := get_explicit_options(value):
                explicit[name] = nested
        elif name in options.model_fields_set:
            explicit[name] = value
    return explicit
