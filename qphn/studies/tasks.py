"""A model to train in a study, with its training and test rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from torch import nn

from qphn._utils.random_state import fork_torch_rng
from qphn.noise.source import NoiseSource
from qphn.studies.evaluation import BackendFactory, Model, ModelEvaluation
from qphn.studies.metrics import Metric
from qphn.studies.noise_options import NoiseGrid, iterate_noise_grid
from qphn.training.data import Data

type ModelSource = Model | Callable[[], nn.Module]


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """The start of a study's runs. A sweep gives each run its own copy.

    Attributes:
        training: The model and the rows to train on.
        test: The same model and the rows to evaluate on.
        build: The function that gives each seed its own initial weights, if the user passed one.
    """

    training: ModelEvaluation
    test: ModelEvaluation
    build: Callable[[], nn.Module] | None

    @classmethod
    def from_source(
        cls,
        source: ModelSource,
        data: tuple[Data, Data],
        test: tuple[Data, Data] | None,
        metric: Metric,
        backend: BackendFactory,
        grid: NoiseGrid,
    ) -> Self:
        """Validate the arguments of a study, and check that the model compiles under each noise."""
        if test is not None and (not isinstance(test, tuple | list) or len(test) != 2):
            raise ValueError(f"test must be a pair (x, y), got a {type(test).__name__}")
        build = source if callable(source) and not isinstance(source, nn.Module) else None
        with fork_torch_rng(0):
            model = cast(Model, source) if build is None else build()
        training = ModelEvaluation.from_model(model, *data, metric, backend)
        for _, noise, level in iterate_noise_grid(grid):
            training.with_noise(noise, resilience=level)
        if test is None:
            return cls(training, training, build)
        evaluation = ModelEvaluation.from_model(model, *test, metric, backend)
        return cls(training, replace(evaluation, module=training.module), build)

    def initialize_model(self) -> Self:
        """Return the task with a newly built model, drawn from torch's generator, if it has ``build``."""
        if self.build is None:
            return self
        module = ModelEvaluation.from_model(self.build(), self.training.x).module
        return replace(
            self, training=replace(self.training, module=module), test=replace(self.test, module=module)
        )

    def make_noisy_model(
        self, noise: NoiseSource | None, shots: int | None, seed: int, resilience: int
    ) -> nn.Module:
        """Return the module to train. It shares its weights with ``training`` and ``test``."""
        return self.training.with_noise(noise, shots, seed, resilience).module

    def get_fit_options(self, options: Mapping[str, object]) -> dict[str, Any]:
        """Return the data and the default loss as arguments of ``fit``, updated with ``options``."""
        return {"x": self.training.x, "y": self.training.y, "loss": self.training.loss, **options}
