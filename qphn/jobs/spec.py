"""A spec: the TOML file that describes a run."""

import difflib
import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails
from torch import nn

from qphn._utils.files import PathLike
from qphn.ibm.accounts import is_fake_name
from qphn.ibm.options import build_estimator_options
from qphn.ibm.task import Copies, EstimatorTask, check_copies
from qphn.nn.layer import find_quantum_layers

PAPER_PREFIX = "paper:"
_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Count = Annotated[int, Field(ge=1)]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_KINDS_BY_KEY: dict[str, tuple[str, ...]] = dict.fromkeys(["rounds", "batch_size"], ("finetune", "train"))
_KINDS_BY_KEY |= dict.fromkeys(["quantum_lr", "classical_lr"], ("finetune",))
# The keys that journals store, and that must not change once a job is submitted. The model and the data are
# compared by their digests.
_FIXED_KEYS = {
    "kind",
    "features",
    "target",
    "dayfirst",
    "decimal",
    "device",
    "instance",
    "initial_layout",
    "shots",
}
_FIXED_KEYS |= {
    "resilience",
    "spectral",
    "copies",
    "options",
    "batch_size",
    "quantum_lr",
    "classical_lr",
    "seed",
}


@dataclass(frozen=True)
class TaskSettings:
    """The settings that all the jobs of a run share. ``options`` are the Estimator's."""

    initial_layout: Sequence[int] | None = None
    copies: Copies = 1
    options: Mapping[str, object] | None = None

    def build_tasks(self, model: nn.Module, resilience: int) -> list[EstimatorTask]:
        """Return the task of each ``QuantumLayer`` of ``model``."""
        if "resilience_level" in (self.options or ()):
            raise ValueError("options must not hold resilience_level: it is set from resilience")
        options = build_estimator_options(resilience, self.options)
        return [
            EstimatorTask(qnn.lowered_circuit, qnn.observables, options, self.initial_layout, self.copies)
            for qnn in (layer.neural_network for layer in find_quantum_layers(model))
        ]


class Spec(BaseModel):
    """The keys of a spec, which ``docs/hardware.md`` explains. Paths start from the spec's own directory."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    kind: Literal["predict", "sweep", "finetune", "train"] = "predict"
    model: str
    data: str | None = None
    features: Annotated[list[str], _AS_LIST] = []
    target: Annotated[list[str], _AS_LIST] = []
    dayfirst: bool | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    device: str
    account: str | None = None
    instance: str | None = None
    initial_layout: list[int] | None = None
    shots: Annotated[list[_Count], _AS_LIST, Field(min_length=1, max_length=100)] = [4096]
    resilience: Annotated[list[Annotated[int, Field(ge=0, le=2)]], _AS_LIST, Field(min_length=1)] = [0]
    spectral: bool = False
    copies: Annotated[int | Literal["auto"], BeforeValidator(check_copies)] = 1
    options: dict[str, JsonValue] = {}
    budget: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    rounds: Annotated[int, Field(ge=1, le=1000)] = 1
    batch_size: _Count | None = None
    quantum_lr: _Rate = 0.003
    classical_lr: _Rate = 0.0001
    seed: Annotated[int, Field(ge=0)] = 0
    out: str | None = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for key, values in {"shots": self.shots, "resilience": self.resilience}.items():
            if len(values) > 1 and self.kind != "sweep":
                raise ValueError(f'several values of {key} need kind = "sweep"')
            if len(set(values)) < len(values):
                raise ValueError(f"{key} lists a value twice: give each once")
        for key, kinds in _KINDS_BY_KEY.items():
            if key in self.model_fields_set and self.kind not in kinds:
                raise ValueError(f"{key} needs kind = {' or '.join(map(json.dumps, kinds))}")
        if self.kind == "train" and self.budget is None:
            raise ValueError(
                'kind = "train" chooses its schedule from the budget: set budget, in QPU seconds'
            )
        if self.kind == "train" and "spectral" in self.model_fields_set:
            raise ValueError("training uses Fourier nodes wherever they are cheaper: leave spectral out")
        if self.spectral and self.kind == "finetune":
            raise ValueError("fine-tuning needs rows with independent errors: leave spectral out")
        if self.data is None and not self.model.startswith(PAPER_PREFIX):
            raise ValueError("the key 'data' is missing: name a table of this model's inputs")
        if self.data is None and (self.features or self.target):
            raise ValueError("features and target are columns of a table: name it with the key 'data'")
        return self

    @property
    def has_rounds(self) -> bool:
        """Whether the run changes the model's weights."""
        return self.kind in ("finetune", "train")

    @property
    def task_settings(self) -> TaskSettings:
        """The settings that all the run's jobs share."""
        return TaskSettings(self.initial_layout, self.copies, self.options)

    def get_directory(self, path: Path) -> Path:
        """Return the run's directory, given the spec's ``path``. A fake device has a separate one."""
        default = f"{path.stem}.{'rehearsal' if is_fake_name(self.device) else 'run'}"
        return path.parent / Path(self.out or default).expanduser()

    def get_fixed_values(self) -> dict[str, str]:
        """Return, as JSON, the value of each key that must not change once a job is submitted."""
        return {
            key: json.dumps(value, sort_keys=True)
            for key, value in self.model_dump(include=_FIXED_KEYS).items()
        }


def read_spec(path: PathLike) -> Spec:
    """Read a spec, and refuse any key or value that is not understood."""
    try:
        return Spec.model_validate(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except ValidationError as error:
        errors = sorted(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise ValueError(f"{path}: {_format_error(errors[0])}") from None
    except ValueError as error:
        raise ValueError(f"{path} is not a TOML file in UTF-8: {error}") from None


def _format_error(details: ErrorDetails) -> str:
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    key = str(details["loc"][0])
    if details["type"] == "missing":
        return f"the key {key!r} is missing"
    if details["type"] == "extra_forbidden":
        matches = difflib.get_close_matches(key.lower(), Spec.model_fields, n=1)
        hint = f"did you mean {matches[0]!r}?" if matches else f"the keys are {', '.join(Spec.model_fields)}"
        return f"there is no key {key!r}; {hint}"
    return f"{key} = {details['input']!r}: {details['msg'].replace('Input', 'it', 1)}"
