"""Comparing training methods at equal total shots."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Unpack

import pandas as pd
import torch
from torch import Tensor
from torch.func import functional_call

from qphn._utils.validation import check_choice, check_integer
from qphn.backends.simulator import Simulator
from qphn.errors import BudgetError
from qphn.nn.layer import QuantumLayer
from qphn.nn.substitution import substitute_outputs
from qphn.noise.source import NoiseSource
from qphn.studies.evaluation import BackendFactory
from qphn.studies.metrics import Metric
from qphn.studies.noise_options import Integers, NoiseOptions, parse_counts, parse_noise_grid
from qphn.studies.tasks import ModelSource, TrainingTask
from qphn.sweeps.runner import RunnerOptions, sweep
from qphn.training.adaptive_shots import AdaptiveShots
from qphn.training.data import Data
from qphn.training.history import History
from qphn.training.loop import fit_to_completion

type Method = Mapping[str, object]

DEFAULT_METHODS: dict[str, Method] = {
    "10 shots": {"shots": 10},
    "100 shots": {"shots": 100},
    "1000 shots": {"shots": 1000},
    "adaptive": {"shots": AdaptiveShots()},
    "mini-batch": {"shots": 100, "batch_size": 8},
    "SPSA": {"shots": 100, "gradient": "spsa"},
}
# The change of each weight and input in SPSA's finite difference.
_SPSA_PERTURBATION = 0.2


def compare_training_methods(
    model: ModelSource,
    x: Data,
    y: Data,
    *,
    shot_budget: Integers,
    methods: Mapping[str, Method] = DEFAULT_METHODS,
    noise: NoiseOptions = None,
    resilience: Integers = 0,
    metric: Metric = "mse",
    test: tuple[Data, Data] | None = None,
    epochs: int = 5000,
    training: Mapping[str, object] | None = None,
    seeds: Integers = 5,
    backend: BackendFactory = Simulator,
    **runner: Unpack[RunnerOptions],
) -> pd.DataFrame:
    """Train a model by each method until it has used the same total shots.

    Args:
        model: A module with a ``QuantumLayer``, a fitted estimator, or a function that builds a module.
            With one seed, every method starts from the same weights.
        x: The inputs.
        y: The targets, or class labels.
        shot_budget: The total shots of one run, mitigation included; or several totals.
        methods: Options of ``fit`` by name. Each has ``"shots"``, and may have ``"gradient": "spsa"``, which
            replaces parameter shift by two circuits for each row. The default has 10, 100, 1000 and adaptive
            shots; and, at 100 shots, batches of 8 rows and SPSA.
        noise: The noise options, as for ``shot_errors``.
        resilience: The mitigation levels.
        metric: As for ``noisy_training``.
        test: The inputs and targets to evaluate on; by default ``x`` and ``y``.
        epochs: The most epochs of one run. ``shot_count`` shows whether a run stopped short of its budget.
        training: Options of ``fit`` that all methods share.
        seeds: The seeds, or how many.
        backend: The class that samples, as for ``shot_errors``.
        runner: ``jobs``, ``dask``, ``store`` and ``progress``, as for ``qphn.sweep``.

    Returns:
        A row for each ``noise``, ``resilience``, ``shot_budget``, ``method`` and ``seed``: the ``epochs`` and
        the ``shot_count`` that it used, and the columns of ``noisy_training`` under the noise with unlimited
        shots. A method whose first epoch exceeds the budget keeps the initial weights, with 0 epochs.
    """
    grid, budgets = parse_noise_grid(noise, resilience), parse_counts("shot_budget", shot_budget)
    shared_options = {"epochs": check_integer("epochs", epochs), **(training or {})}
    options = {name: {**shared_options, **method} for name, method in methods.items()}
    for name, method in options.items():
        check_choice(f"the gradient of method {name!r}", method.get("gradient", "shift"), ("shift", "spsa"))
        if method.get("shots") is None:
            raise ValueError(f"method {name!r} must set 'shots', got {methods[name]}")
    task = TrainingTask.from_source(model, (x, y), test, metric, backend, grid)
    axes = {**grid, "shot_budget": budgets, "method": options}
    return sweep(partial(_train_with_method, task), axes, seeds=seeds, **runner).table  # type: ignore[arg-type]


def _train_with_method(
    task: TrainingTask,
    *,
    noise: NoiseSource | None,
    resilience: int,
    shot_budget: int,
    method: Method,
    seed: int,
) -> dict[str, float]:
    task, options, history = task.initialize_model(), dict(method), History()
    model = task.make_noisy_model(noise, None, seed, resilience)
    if options.pop("gradient", None) == "spsa":
        model = substitute_outputs(model, evaluate_with_spsa)
    with contextlib.suppress(BudgetError):
        history = fit_to_completion(model, shot_budget=shot_budget, **task.get_fit_options(options))
    usage = {"epochs": len(history), "shot_count": history.shot_count.max(initial=0)}
    return usage | task.test.summarize_model(noise, None, seed, resilience)


def evaluate_with_spsa(layer: QuantumLayer, x: Tensor) -> Tensor:
    r"""Return ``layer(x)``, with its gradient estimated by simultaneous perturbation.

    .. math:: \nabla f \approx \Delta \, [f(w + c \Delta) - f(w - c \Delta)] / 2c, \quad \Delta_k = \pm 1

    Inputs that require a gradient are perturbed with the weights.
    """
    weight, needs_gradient = layer.weight, torch.is_grad_enabled()
    with torch.no_grad():
        outputs = layer(x)
        if not (needs_gradient and (weight.requires_grad or x.requires_grad)):
            return outputs
        weight_signs, x_signs = ((2 * torch.randint_like(t, 2) - 1) * t.requires_grad for t in (weight, x))
        plus, minus = (
            functional_call(layer, {"weight": weight + step * weight_signs}, (x + step * x_signs,))
            for step in (_SPSA_PERTURBATION, -_SPSA_PERTURBATION)
        )
    displacement = weight @ weight_signs + (x * x_signs).sum(dim=1, keepdim=True)
    return outputs + (displacement - displacement.detach()) * (plus - minus) / (2 * _SPSA_PERTURBATION)
