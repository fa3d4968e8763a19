"""``fit``: the training loop for a PHN, or any other module."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from qphn._utils.files import PathLike
from qphn._utils.random_state import find_cuda_devices, fork_torch_rng
from qphn._utils.validation import check_integer
from qphn.training.adaptive_shots import AdaptiveShots
from qphn.training.batches import make_batches
from qphn.training.checkpoints import Checkpoint
from qphn.training.data import Data
from qphn.training.history import History, StopReason
from qphn.training.optimizers import OptimizerLike, SchedulerLike, make_optimizer_and_scheduler
from qphn.training.shot_schedule import ShotSchedule, ShotsLike
from qphn.training.step import NonFiniteError, check_finite_parameters
from qphn.training.trainer import Loss, Trainer

type Callback = Callable[[nn.Module, History], object]


def fit(
    model: nn.Module,
    x: Data | DataLoader,
    y: Data | None = None,
    epochs: int = 1000,
    *,
    quantum_lr: float | None = None,
    classical_lr: float | None = None,
    mixing_lr: float | None = None,
    loss: Loss | None = None,
    optimizer: OptimizerLike | None = None,
    scheduler: SchedulerLike | None = None,
    batch_size: int | None = None,
    validation: tuple[Data, Data] | DataLoader | None = None,
    patience: int | None = None,
    shots: ShotsLike | None = None,
    shot_budget: int | None = None,
    seed: int | None = None,
    callbacks: Sequence[Callback] = (),
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> History:
    """Train ``model`` in place, and record each epoch.

    Ctrl-C ends training and keeps the weights and the history. If the loss becomes non-finite, training ends
    with the last weights that gave a finite one. With ``patience``, the best weights are kept in every case.

    Args:
        model: A PHN, or any module.
        x: Inputs, as an array or tensor with one row for each example. A vector is one feature.
            Or a ``DataLoader`` of pairs ``(x, y)``, without ``y`` and ``batch_size``.
        y: Targets. Shapes (rows,) and (rows, 1) mean the same.
        epochs: Passes over the data, counting those in the checkpoint.
        quantum_lr: The learning rate of every circuit's weights, wherever nested; by default 0.01.
        classical_lr: The rate of all other weights; by default 0.001.
        mixing_lr: The rate of a PHN's mixing weights; by default ``classical_lr``.
        loss: A function of outputs and targets; by default the mean squared error.
        optimizer: An optimizer class, which gets the rates above; a function of the weights, which sets
            its own; or an optimizer. The default is Adam.
        scheduler: A scheduler, or a function that makes one from the optimizer. It steps once an epoch.
        batch_size: Rows in each shuffled mini-batch; by default all.
        validation: Inputs and targets, or a ``DataLoader``, on which to compute the loss after each epoch.
        patience: Stop after this many epochs with no better validation loss, and keep the best weights.
        shots: The shots for each circuit: a number; a function of the epoch's index, from 0; or
            ``AdaptiveShots()``. By default each backend's own, which is restored afterwards in any case.
        shot_budget: Stop before the epoch that would take ``history.shot_count`` above this total.
        seed: Seeds the shuffling and any dropout, on the CPU and on CUDA, and leaves torch's generators
            unchanged. The backend has its own seed for the shots.
        callbacks: Each is called with the model and the history after every epoch, and may return
            ``True`` to stop.
        checkpoint: A file to keep the run's state in. If it exists, the run resumes from it exactly.
        progress: Whether to show a bar; by default, in terminals and notebooks.

    Returns:
        The history. Its ``stopped`` says why training ended.

    Raises:
        BudgetError: If ``shot_budget`` does not cover the first epoch. No weight has changed.
        ValueError: If an argument is invalid, or ``checkpoint`` belongs to a run with other settings.
    """
    epochs = check_integer("epochs", epochs, 0)
    if patience is not None:
        patience = check_integer("patience", patience)
        if validation is None:
            raise ValueError(f"patience={patience} needs a validation loss: pass validation=(x, y) too")
    batches = make_batches(model, x, y, batch_size, validation)
    rates = {"quantum_lr": quantum_lr, "classical_lr": classical_lr, "mixing_lr": mixing_lr}
    optimizer, scheduler = make_optimizer_and_scheduler(model, optimizer, scheduler, rates)
    if isinstance(optimizer, torch.optim.LBFGS) and (shot_budget or isinstance(shots, AdaptiveShots)):
        raise ValueError(
            "shot_budget and AdaptiveShots need one gradient for each step, and LBFGS takes a varying "
            "number: use another optimizer"
        )
    shot_schedule = ShotSchedule(model, shots, shot_budget)
    trainer = Trainer(model, *batches, loss, optimizer, scheduler, shot_schedule)
    history, non_finite_error = trainer.history, None
    with (
        fork_torch_rng(seed, find_cuda_devices(model)),
        trainer.enable_training_mode(),
        shot_schedule.restore_backends(),
    ):
        checkpoint_file = None if checkpoint is None else Checkpoint(checkpoint, trainer, seed)
        try:
            history.stopped = _run_epochs(trainer, epochs, patience, callbacks, checkpoint_file, progress)
        except KeyboardInterrupt:
            history.stopped = "interrupted"
        except NonFiniteError as error:
            history.stopped, non_finite_error = "non-finite", error
            trainer.last_finite.restore_weights()
    keeps_best = patience is not None and trainer.best_epoch > 0
    if keeps_best:
        trainer.best.restore_weights()
    if non_finite_error is not None:
        weights = "best" if keeps_best else "last good"
        message = f"training stopped after {len(history)} epochs, as {non_finite_error}"
        warnings.warn(f"{message}; the {weights} weights are kept", RuntimeWarning, stacklevel=2)
    return history


def fit_to_completion(model: nn.Module, x: Data, y: Data, epochs: int, **options: Any) -> History:
    """Call ``fit`` with no progress bar, and raise if it was aborted, so that no sweep stores the run.

    Raises:
        KeyboardInterrupt: If training was interrupted.
        ArithmeticError: If training diverged.
    """
    history = fit(model, x, y, epochs, progress=False, **options)
    if history.stopped == "interrupted":
        raise KeyboardInterrupt
    if history.stopped == "non-finite":
        raise ArithmeticError(f"training diverged after {len(history)} epochs")
    return history


def _run_epochs(
    trainer: Trainer,
    epochs: int,
    patience: int | None,
    callbacks: Sequence[Callback],
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> StopReason:
    history = trainer.history
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    reason: StopReason = "finished"
    try:
        with tqdm(total=epochs, initial=len(history), unit="epoch", disable=not progress) as progress_bar:
            while len(history) < epochs and reason == "finished":
                if patience is not None and len(history) - trainer.best_epoch >= patience:
                    reason = "patience"
                elif not trainer.shot_schedule.start_epoch(len(history), epochs):
                    reason = "shot_budget"
                else:
                    trainer.run_epoch()
                    if progress_bar.update():
                        progress_bar.set_postfix(loss=history.series["loss"][-1], refresh=False)
                    if checkpoint:
                        check_finite_parameters(trainer.optimizer)
                        checkpoint.write_state_if_due()
                    results = [callback(trainer.model, history) for callback in callbacks]
                    if any(result is True or result is np.True_ for result in results):
                        reason = "callback"
        check_finite_parameters(trainer.optimizer)
    except BaseException:
        if checkpoint:
            checkpoint.write_latest_settings()
        raise
    if checkpoint:
        checkpoint.write_state()
    return reason
