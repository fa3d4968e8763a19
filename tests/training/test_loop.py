import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import qphn
from tests.training.models import X, Y, get_weights, interrupt_at, make_phn


def test_fit_matches_adam_at_paper_rates():
    model, reference = make_phn().double(), make_phn().double()
    history = qphn.fit(model, X, Y, 20)
    classical_weights = [
        weight for weight in reference.parameters() if weight is not reference.quantum.weight
    ]
    optimizer = torch.optim.Adam(
        [{"params": [reference.quantum.weight], "lr": 0.01}, {"params": classical_weights, "lr": 0.001}]
    )
    x, y = torch.tensor(X)[:, None], torch.tensor(Y)[:, None]
    for epoch in range(20):
        assert history.quantum_share[epoch] == pytest.approx(reference.shares(x).quantum.numpy())
        optimizer.zero_grad()
        (loss := (reference(x) - y).square().mean()).backward()
        optimizer.step()
        assert (history.loss[epoch], *history.primacy[epoch]) == pytest.approx(
            (loss.item(), reference.primacy.item())
        )
    torch.testing.assert_close(get_weights(model), get_weights(reference))
    assert list(history.to_frame()) == ["loss", "primacy", "quantum_share", "classical_share"]
    assert "20 epochs" in history._repr_html_()


def test_parameter_groups_find_nested_circuits_and_mixing_weights():
    model = nn.Sequential(nn.Linear(1, 1), make_phn())
    rates = {w: group["lr"] for group in qphn.parameter_groups(model, mixing_lr=0.5) for w in group["params"]}
    assert [rates[w] for w in (model[0].weight, model[1].quantum.weight, model[1].quantum_weight)] == [
        0.001,
        0.01,
        0.5,
    ]


@pytest.mark.parametrize(
    "data", [(X[:, None], Y[:, None]), (X.tolist(), torch.tensor(Y)), (pd.DataFrame(X), pd.Series(Y))]
)
def test_fit_accepts_arrays_lists_tensors_and_frames(data):
    assert qphn.fit(make_phn(), *data, 2).loss.tolist() == qphn.fit(make_phn(), X, Y, 2).loss.tolist()


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.where(np.arange(40) == 7, np.nan, X), Y, {}, r"x\[7\] is NaN"),
        (X, np.where(np.arange(40) == 3, np.inf, Y)[:, None], {}, "y.* is infinite .row 3, column 0"),
        (X * 1e300, Y, {}, "too large for torch.float32"),
        (X, Y[1:], {}, "40 rows, but y has 39"),
        (X, np.c_[Y, Y], {}, r"shape \(1,\).*shape \(2,\)"),
        (["a"] * 40, Y, {}, "x must be a rectangular array of numbers"),
        (X[:0], Y[:0], {}, "at least one row"),
        (X, Y, {"validation": (X, Y * np.nan)}, "validation y"),
        (X, Y, {"validation": (np.c_[X, X], Y)}, "do not match"),
        (X, Y, {"patience": 3}, "validation"),
        (X, Y, {"batch_size": 0}, "batch_size"),
        (X, None, {}, "y is required"),
        (DataLoader([1.0, 2.0]), None, {}, r"must yield pairs \(x, y\), got Tensor"),
        (DataLoader([(1.0, np.nan)]), None, {}, "batch 0: y.* is NaN"),
        (DataLoader([]), None, {}, "no batch"),
        (DataLoader([(1.0, 1.0)]), 10, {}, "pass epochs= by name"),
        (X, Y, {"quantum_lr": -1}, "quantum_lr"),
    ],
)
def test_fit_rejects_invalid_arguments_before_training(x, y, options, message):
    model = make_phn()
    with pytest.raises(ValueError, match=message):
        qphn.fit(model, x, y, **options)
    assert torch.equal(get_weights(model), get_weights(make_phn()))


def test_fit_passes_class_labels_only_to_classification_loss():
    model, labels = qphn.mlp(1, [8], 2), (X > 0).astype(int)
    assert qphn.fit(model, X, labels, 100, loss=nn.CrossEntropyLoss(), classical_lr=0.1).loss[-1] < 0.05
    with pytest.raises(ValueError, match="shape"):
        qphn.fit(model, X[:2], labels[:2])


@pytest.mark.parametrize(
    ("optimizer", "rate"), [(torch.optim.SGD, 0.001), (functools.partial(torch.optim.SGD, lr=0.05), 0.05)]
)
def test_fit_applies_optimizer_and_scheduler(optimizer, rate):
    model = nn.Linear(1, 1, bias=False).double()
    start = model.weight.item()
    qphn.fit(model, [1.0], [0.0], 2, optimizer=optimizer, scheduler=lambda o: lr_scheduler.StepLR(o, 1, 0.5))
    assert model.weight.item() == pytest.approx(start * (1 - 2 * rate) * (1 - rate))


def test_fit_seed_fixes_batches_and_keeps_global_rng():
    models, before = [make_phn() for _ in range(3)], torch.get_rng_state()
    a, b, c = (
        qphn.fit(m, X, Y, 3, batch_size=7, seed=s).loss.tolist()
        for m, s in zip(models, (1, 1, 2), strict=True)
    )
    assert a == b != c
    assert torch.equal(torch.get_rng_state(), before)


def test_fit_early_stopping_keeps_best_weights():
    model = make_phn()
    history = qphn.fit(model, X, Y, validation=(X, 0.3 * np.cos(X)), patience=5)
    assert (history.stopped, len(history)) == ("patience", history.validation_loss.argmin() + 6)
    assert qphn.fit(model, X, 0.3 * np.cos(X), 1).loss[0] == pytest.approx(history.validation_loss.min())


def test_fit_keeps_weights_after_interrupt_or_callback():
    models = [make_phn() for _ in range(3)]
    callbacks = [interrupt_at(4), lambda _, history: len(history) == 4]
    histories = [qphn.fit(m, X, Y, callbacks=[c]) for m, c in zip(models, callbacks, strict=False)]
    expected = qphn.fit(models[2], X, Y, 4).loss.tolist()
    assert [(h.stopped, h.loss.tolist()) for h in histories] == [
        ("interrupted", expected),
        ("callback", expected),
    ]
    assert torch.equal(get_weights(models[0]), get_weights(models[2]))


@pytest.mark.parametrize("epochs", [1, 100])
def test_fit_keeps_last_finite_weights(epochs):
    model = make_phn()
    with pytest.warns(RuntimeWarning, match="last good weights"):  # the gradient of this loss is NaN
        history = qphn.fit(model, X, Y, epochs, loss=lambda a, b: (0 * (a - b)).sqrt().mean())
    assert (history.stopped, len(history)) == ("non-finite", 1)
    assert torch.equal(get_weights(model), get_weights(make_phn()))


def test_fit_prints_progress_to_stderr_and_restores_modes(capsys):
    model = make_phn().eval()
    qphn.fit(model, X, Y, 3, progress=True, callbacks=[lambda model, _: pickle.dumps(model)])
    output = capsys.readouterr()
    assert "3/3" in output.err and not output.out
    assert not any(module.training for module in model.modules())


def test_fit_early_stopping_keeps_best_weights_after_interrupt():
    model, validation = make_phn(), (X, 0.3 * np.cos(X))
    history = qphn.fit(model, X, Y, validation=validation, patience=500, callbacks=[interrupt_at(60)])
    assert (
        history.stopped == "interrupted" and history.validation_loss[-1] > 1.1 * history.validation_loss.min()
    )
    assert qphn.fit(model, *validation, 1).loss[0] == pytest.approx(history.validation_loss.min())


def test_fit_with_data_loader_matches_plain_loop():
    dataset = TensorDataset(torch.tensor(X)[:, None], torch.tensor(Y)[:, None])
    model, reference, loader = make_phn().double(), make_phn().double(), DataLoader(dataset, 16)
    history = qphn.fit(model, loader, epochs=3, validation=loader)
    optimizer = torch.optim.Adam(qphn.parameter_groups(reference))
    for x, y in [*loader] * 3:
        optimizer.zero_grad()
        (reference(x) - y).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(get_weights(model), get_weights(reference))
    x, y = dataset.tensors
    assert history.validation_loss[-1] == pytest.approx((reference(x) - y).square().mean().item())
