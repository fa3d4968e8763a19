"""Setting each epoch's shots, counting the shots that training uses, and enforcing a shot budget."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from qphn._utils.random_state import find_cuda_devices, get_rng_states, set_rng_states
from qphn._utils.validation import check_integer, check_shots
from qphn.errors import BudgetError
from qphn.nn.layer import QuantumLayer, find_quantum_layers
from qphn.training.adaptive_shots import MEASUREMENT_INTERVAL, AdaptiveShots, AdaptiveState
from qphn.training.history import History
from qphn.training.optimizers import get_trainable_parameters

type ComputeLoss = Callable[[], Tensor]
type ShotsLike = int | Callable[[int], int] | AdaptiveShots


class ShotSchedule:
    """The shots of one training run.

    Attributes:
        shots: The argument of ``fit``; ``None`` leaves each backend's own.
        budget: The most shots that the run may use, or ``None``.
        is_sampling: Whether the run uses shots at all.
        epoch_shots: The shots for each circuit in the current epoch.
        shot_count: The shots that all finished epochs used.
    """

    def __init__(self, model: nn.Module, shots: ShotsLike | None, budget: int | None) -> None:
        self._model, self._layers = model, find_quantum_layers(model)
        self._backends = list({id(layer.backend): layer.backend for layer in self._layers}.values())
        self._adaptive_state = AdaptiveState(shots.min_shots) if isinstance(shots, AdaptiveShots) else None
        is_constant = not (shots is None or callable(shots) or self._adaptive_state)
        self.shots = check_shots(shots) if is_constant else shots
        self.budget = None if budget is None else check_integer("shot_budget", budget)
        self.epoch_shots = max((backend.shots or 0 for backend in self._backends), default=0)
        self.is_sampling = shots is not None or self.epoch_shots > 0
        self.shot_count, self._measures_gradient = 0, False
        self._last_epoch_shots = self._last_epoch_cost = self._start_count = 0
        if (shots is not None or budget is not None) and not self._layers:
            raise ValueError("shots and shot_budget need a model with a QuantumLayer, and this one has none")
        if budget is not None and not self.is_sampling:
            raise ValueError(
                f"shot_budget={budget} is set, but the model's backend is exact: pass shots= too"
            )

    @contextlib.contextmanager
    def restore_backends(self) -> Iterator[None]:
        """Restore each backend's ``shots`` on exit."""
        original_shots = [backend.shots for backend in self._backends]
        try:
            yield
        finally:
            for backend, shots in zip(self._backends, original_shots, strict=True):
                if backend.shots != shots:
                    backend.shots = shots

    def start_epoch(self, epoch_index: int, epoch_count: int) -> bool:
        """Set the shots of one of ``epoch_count`` epochs, and return whether the budget covers it."""
        if isinstance(self.shots, AdaptiveShots) and self._adaptive_state is not None:
            equal_share = 0
            if self.budget is not None and self._last_epoch_cost:
                remaining_cost = (epoch_count - epoch_index) * self._last_epoch_cost
                equal_share = (self.budget - self.shot_count) * self._last_epoch_shots // remaining_cost
            self._set_shots(self._adaptive_state.select_shots(self.shots, equal_share))
            self._measures_gradient = epoch_index % MEASUREMENT_INTERVAL == 0
        elif callable(self.shots):
            self._set_shots(check_integer(f"shots({epoch_index})", self.shots(epoch_index)))
        elif isinstance(self.shots, int):
            self._set_shots(self.shots)
        self._start_count = self._count_backend_shots()
        if self.budget is None or not self._last_epoch_shots:
            return True
        # An upper bound even if part of the cost, such as calibration, does not scale with the shots.
        cost = self._last_epoch_cost * max(self.epoch_shots, self._last_epoch_shots) // self._last_epoch_shots
        return self.shot_count + cost <= self.budget

    def finish_epoch(self, history: History) -> None:
        """Add the epoch's shots to ``shot_count``, and append both to the history."""
        cost = self._count_backend_shots() - self._start_count
        self._last_epoch_shots, self._last_epoch_cost = self.epoch_shots, cost
        # A version 1 checkpoint has no entries for its epochs, each of which cost as much as this one.
        while len(history.series["shot_count"]) <= len(history):
            self.shot_count += cost
            history.series["shots"].append(self.epoch_shots)
            history.series["shot_count"].append(self.shot_count)

    def wrap_first_step(
        self, compute_loss: ComputeLoss, batch_size: int, training_rows: float, validation_rows: float
    ) -> ComputeLoss:
        """Return the loss function for an epoch's first batch, which has ``batch_size`` rows."""
        if self.budget is not None and not self._last_epoch_shots:
            sizes = batch_size, training_rows, validation_rows
            compute_loss = partial(self._check_first_epoch, compute_loss, self.epoch_shots, *sizes)
        if self._adaptive_state is not None and self._measures_gradient:
            return partial(self._measure_gradient, self._adaptive_state, compute_loss)
        return compute_loss

    def _check_first_epoch(
        self,
        compute_loss: ComputeLoss,
        shots: int,
        batch_size: int,
        training_rows: float,
        validation_rows: float,
    ) -> Tensor:
        """Run a forward pass, and bound the first epoch's cost from it before any shifted circuit runs."""
        shift_counts, start_count = [0], self._count_backend_shots()

        def check_cost(cost: float) -> None:
            if self.budget is not None and cost > self.budget:
                raise BudgetError(
                    f"shot_budget={self.budget:,} does not cover the first epoch, estimated at {cost:,.0f} "
                    f"shots with shots={shots}: raise shot_budget, or lower shots"
                )

        def count_shifts(layer: QuantumLayer, inputs: object, outputs: Tensor) -> None:
            if outputs.requires_grad and layer.substitute is None:  # a substitute runs no shifted circuit
                shift_counts.append(2 * len(layer.neural_network.angle_map.parameter_indices))

        if math.isinf(training_rows + validation_rows):
            raise ValueError(
                "shot_budget needs the cost of an epoch: give the DataLoader's dataset a __len__"
            )
        check_cost(shots * (training_rows + validation_rows))
        with contextlib.ExitStack() as stack:
            for layer in self._layers:
                stack.enter_context(layer.register_forward_hook(count_shifts))
            loss = compute_loss()
        row_cost = (self._count_backend_shots() - start_count) / batch_size * shots / self.epoch_shots
        check_cost(row_cost * (training_rows * (1 + max(shift_counts)) + validation_rows))
        return loss

    def _measure_gradient(self, state: AdaptiveState, compute_loss: ComputeLoss) -> Tensor:
        """Backpropagate with each half of the shots, and measure the variance from the two gradients.

        Both passes have the same dropout masks, so that their difference is shot noise alone.

        Returns:
            The mean loss. The parameters already hold its gradient, so its ``backward`` does nothing.
        """
        parameters, devices = get_trainable_parameters(self._model), find_cuda_devices(self._model)
        rng_states, shots, losses, running_totals = get_rng_states(devices), self.epoch_shots, [], []
        counts = shots // 2, shots - shots // 2
        self._model.zero_grad()  # the optimizer clears only its own parameters
        for count in counts:
            self._set_shots(count)
            set_rng_states(rng_states, devices)
            (loss := compute_loss() * (count / shots)).backward()
            losses.append(loss.detach())
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            running_totals.append(torch.cat([g.flatten().cpu().double() for g in gradients]).numpy())
        self._set_shots(shots)
        first, gradient = running_totals
        difference = first / counts[0] - (gradient - first) / counts[1]
        state.add_measurement(gradient, difference**2 * counts[0] * counts[1])
        return (losses[0] + losses[1]).requires_grad_()

    def state_dict(self) -> dict[str, Any]:
        """Return the state that later epochs depend on."""
        return {
            "shot_count": self.shot_count,
            "last_epoch": (self._last_epoch_shots, self._last_epoch_cost),
            "adaptive": self._adaptive_state and dataclasses.asdict(self._adaptive_state),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of ``state_dict``."""
        self.shot_count = state["shot_count"]
        self._last_epoch_shots, self._last_epoch_cost = state["last_epoch"]
        self._adaptive_state = state["adaptive"] and AdaptiveState(**state["adaptive"])

    def _set_shots(self, shots: int) -> None:
        self.epoch_shots = shots
        for backend in self._backends:
            try:
                backend.shots = shots
            except AttributeError as error:
                raise ValueError(f"the shots of {backend!r} cannot be set: leave out shots=") from error

    def _count_backend_shots(self) -> int:
        return sum(backend.usage.shot_count for backend in self._backends)
