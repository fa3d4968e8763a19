import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import qphn
from qphn.studies import noise_model
from qphn.training import checkpoints
from tests.stored import X as STORED_X
from tests.stored import stored_directory as stored_directory
from tests.training.models import X, Y, get_weights, interrupt_at, make_phn


class Activation(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.call_count = function, 0

    def forward(self, x):
        self.call_count += 1
        return self.function(x)


def make_loader(y=Y, **options):
    return DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 16, shuffle=True, **options)


def make_step_scheduler(gamma):
    return lambda optimizer: lr_scheduler.StepLR(optimizer, 1, gamma)


def make_power_loss(power):
    return lambda outputs, targets: (outputs - targets).abs().pow(power).mean()


RESUMED_OPTIONS = {
    "one_cycle": lambda: {"scheduler": lambda o: lr_scheduler.OneCycleLR(o, 0.02, total_steps=12)},
    "multi_step": lambda: {"scheduler": lambda o: lr_scheduler.MultiStepLR(o, [3, 8])},
    "plateau": lambda: {"scheduler": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0)},
    "shot_function": lambda: {"shots": lambda epoch: 10 + epoch, "shot_budget": 70_000},
    "adaptive": lambda: {"shots": qphn.AdaptiveShots(), "shot_budget": 10**6},
    "loader": lambda: {"x": make_loader(), "y": None, "batch_size": None},
    "loader_generator": lambda: {
        "x": make_loader(generator=torch.Generator().manual_seed(0)),
        "y": None,
        "batch_size": None,
    },
}


@pytest.mark.parametrize("make_options", RESUMED_OPTIONS.values(), ids=RESUMED_OPTIONS)
def test_fit_resumes_checkpoint_exactly(make_options, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_WRITE_INTERVAL_SECONDS", 0)

    def run_fit(**options):
        model = make_phn(qphn.Simulator(shots=50, seed=3))
        defaults = {"x": X, "y": Y, "batch_size": 16, "seed": 2, "validation": (X, Y), "patience": 50}
        return qphn.fit(model, epochs=12, **defaults | make_options() | options).to_frame(), get_weights(
            model
        )

    assert len(run_fit(checkpoint=tmp_path / "run", callbacks=[interrupt_at(5)])[0]) == 5
    epochs = []
    frame, weights = run_fit(checkpoint=tmp_path / "run", callbacks=[lambda _, h: epochs.append(len(h))])
    expected_frame, expected_weights = run_fit()
    assert epochs == list(range(6, len(expected_frame) + 1)) != []
    assert frame.equals(expected_frame) and torch.equal(weights, expected_weights)


def test_fit_resumes_with_objects_that_interrupted_run_advanced(tmp_path):
    def make_arguments():
        model = make_phn(qphn.Simulator(shots=50, seed=3), activation=Activation(torch.tanh))
        scheduler = lr_scheduler.StepLR(torch.optim.SGD(model.parameters(), 0.1), 1, 0.9)
        return {"model": model, "x": X, "y": Y, "epochs": 6, "scheduler": scheduler}

    arguments = make_arguments() | {"checkpoint": tmp_path / "run"}
    qphn.fit(**arguments, callbacks=[interrupt_at(3)])
    assert qphn.fit(**arguments).to_frame().equals(qphn.fit(**make_arguments()).to_frame())


def test_fit_resumes_with_new_unseeded_backend_and_weights(tmp_path):
    def run_fit(epochs):
        layer = qphn.QuantumLayer(qphn.reuploading(1), backend=qphn.Simulator(shots=50))
        return qphn.fit(layer, X, Y, epochs, checkpoint=tmp_path / "run").loss.tolist()

    assert run_fit(2) == run_fit(4)[:2]


def use_backend(**options):
    return {"backend": qphn.Simulator(**options)}


CHANGED_SETTINGS = {
    "data": ({}, {"y": -Y}, "data='"),
    "loader": ({"x": make_loader(), "y": None}, {"x": make_loader(-Y), "y": None}, "dataset.tensors=['#"),
    "lr": ({}, {"quantum_lr": 0.5}, "lr=0.01, but fit received 0.5"),
    "observable": ({}, {"observable": "X"}, "=['Z', 1.0], but fit received ['X', 1.0]"),
    "probabilities": ({}, {"observable": qphn.Probabilities(interpret=[0, 0])}, "received {'probabilities"),
    "activation": ({"activation": nn.ReLU()}, {"activation": nn.Tanh()}, "'ReLU', but fit received 'Tanh'"),
    "activation_option": (
        {"activation": nn.ELU(1)},
        {"activation": nn.ELU(2)},
        "alpha=1, but fit received 2",
    ),
    "activation_function": (
        {"activation": Activation(torch.sin)},
        {"activation": Activation(torch.cos)},
        "function='sin', but fit received 'cos'",
    ),
    "noise": (
        use_backend(noise=noise_model(readout=0.1)),
        use_backend(noise=noise_model(readout=0.2)),
        "noise=",
    ),
    "layout": (
        use_backend(noise="fake_manila", initial_layout=[0]),
        use_backend(noise="fake_manila", initial_layout=[1]),
        "initial_layout=[0], but fit received [1]",
    ),
    "shots": (use_backend(shots=10), use_backend(shots=20), "shots=10, but fit received 20"),
    "shot_schedule": (
        {"shots": qphn.AdaptiveShots(10)},
        {"shots": qphn.AdaptiveShots(20)},
        "10, but fit received 20",
    ),
    "backend_seed": (
        use_backend(shots=10, seed=0),
        use_backend(shots=10, seed=1),
        "[0], but fit received [1]",
    ),
    "seed": ({"seed": 0}, {"seed": 1}, "seed=0, but fit received 1"),
    "scheduler": (
        {"scheduler": make_step_scheduler(0.9)},
        {"scheduler": make_step_scheduler(0.5)},
        "gamma=0.9, but fit received 0.5",
    ),
    "optimizer": (
        {"optimizer": partial(torch.optim.SGD, momentum=0.9)},
        {"optimizer": partial(torch.optim.SGD, momentum=0.5)},
        "momentum=0.9, but fit received 0.5",
    ),
    "loss_option": ({"loss": nn.HuberLoss()}, {"loss": nn.HuberLoss(delta=0.1)}, "1.0, but fit received 0.1"),
    "loss_partial": (
        {"loss": partial(nn.functional.huber_loss, delta=1)},
        {"loss": partial(nn.functional.huber_loss, delta=2)},
        "['delta', 1], but fit received ['delta', 2]",
    ),
    "loss_closure": (
        {"loss": make_power_loss(2)},
        {"loss": make_power_loss(3)},
        "power=2, but fit received 3",
    ),
    "loss_code": ({"loss": lambda a, b: (a - b).mean()}, {"loss": lambda a, b: (a + b).mean()}, "bytecode="),
}


@pytest.mark.parametrize(("stored", "current", "message"), CHANGED_SETTINGS.values(), ids=CHANGED_SETTINGS)
def test_fit_rejects_and_keeps_checkpoint_with_other_settings(stored, current, message, tmp_path):
    def run_fit(backend=None, observable="Z", activation=None, x=X, y=Y, **options):
        qphn.fit(make_phn(backend, observable, activation), x, y, 2, checkpoint=tmp_path / "run", **options)

    run_fit(**stored)
    content = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match=re.escape(message)):
        run_fit(**current)
    assert (tmp_path / "run").read_bytes() == content


def test_checkpoint_stores_no_long_string(tmp_path):
    token = "a-token-that-the-loss-function-reads"
    qphn.fit(make_phn(), X, Y, 1, loss=lambda a, b: (a - b).mean() / len(token), checkpoint=tmp_path / "run")
    assert token.encode() not in (tmp_path / "run").read_bytes()


def test_fit_checks_and_counts_shots_of_version_1_checkpoint(stored_directory):
    def resume_training(backend, **options):
        model = qphn.with_backend(qphn.load(stored_directory / "model.qphn"), backend)
        path = stored_directory / "device.checkpoint"
        return qphn.fit(model, STORED_X, STORED_X**2, 4, batch_size=4, seed=2, checkpoint=path, **options)

    with pytest.raises(ValueError, match="'fake_manila', but fit received 'fake_lima'"):
        resume_training(qphn.Simulator(100, "fake_lima"))
    with pytest.raises(ValueError, match="resilience=0, but fit received 1"):
        resume_training(qphn.Simulator(100, "fake_manila", resilience=1))
    with pytest.raises(ValueError, match=r"loss='mse_loss', but fit received .*L1Loss"):
        resume_training(qphn.Simulator(100, "fake_manila"), loss=nn.L1Loss())
    history = resume_training(backend := qphn.Simulator(100, "fake_manila"))
    assert history.shot_count.tolist() == [epoch * backend.usage.shot_count for epoch in (1, 2, 3, 4)]
