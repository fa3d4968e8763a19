import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorEstimator

import qphn

X = np.linspace(-3, 3, 10)
Y = np.cos(X + 1)
CIRCUITS_PER_EPOCH = 3 * len(X)  # each row, and its two shifts


def make_layer(backend=None, weight=0.0):
    """Return a layer that computes cos(x + w)."""
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x") + Parameter("w"), 0)
    return qphn.QuantumLayer(circuit, initial_weights=[weight], backend=backend or qphn.Simulator(seed=0))


def test_fit_with_shots_equals_backend_with_shots():
    layer = make_layer()
    history = qphn.fit(layer, X, Y, 3, shots=20)
    assert history.to_frame().equals(qphn.fit(make_layer(qphn.Simulator(20, seed=0)), X, Y, 3).to_frame())
    assert layer.backend.shots is None


def test_fit_counts_scheduled_shots_with_validation():
    layer = make_layer()
    frame = qphn.fit(
        layer, X, Y, 3, shots=lambda epoch: 10**epoch, batch_size=4, validation=(X, Y)
    ).to_frame()
    assert frame["shots"].tolist() == [1, 10, 100]
    assert frame["shot_count"].tolist() == [(CIRCUITS_PER_EPOCH + len(X)) * total for total in (1, 11, 111)]
    assert layer.backend.usage.shot_count == frame["shot_count"].iloc[-1]


@pytest.mark.parametrize("shots", [50, lambda epoch: 2**epoch, qphn.AdaptiveShots()])
@pytest.mark.parametrize("resilience", [0, 2])
def test_fit_stops_within_shot_budget(shots, resilience):
    layer = make_layer(qphn.Simulator(noise="fake_manila", seed=0, resilience=resilience))
    history = qphn.fit(layer, X, Y, 10**6, shots=shots, shot_budget=20_000)
    assert history.stopped == "shot_budget"
    assert 10_000 < layer.backend.usage.shot_count == history.shot_count[-1] <= 20_000


@pytest.mark.parametrize(("budget", "expected_usage"), [(999, 0), (2999, 1000)])
def test_fit_rejects_budget_below_one_epoch(budget, expected_usage):
    layer = make_layer()
    with pytest.raises(qphn.BudgetError, match=f"shot_budget={budget:,} does not cover the first epoch"):
        qphn.fit(layer, X, Y, shots=100, shot_budget=budget)
    assert (layer.backend.usage.shot_count, layer.weight.item()) == (expected_usage, 0)


def test_adaptive_shots_grow_only_where_noise_dominates():
    far, near = (
        qphn.fit(make_layer(weight=w), X, Y, 120, shots=qphn.AdaptiveShots(), quantum_lr=0.002)
        for w in (0, 1)
    )
    assert far.shots.max() == far.shots[0] < near.shots[-1] / 1.5


def test_adaptive_shots_backpropagate_mean_gradient():
    layer = make_layer()
    history = qphn.fit(
        layer, X, Y, 1, shots=qphn.AdaptiveShots(10**8, 10**8), optimizer=torch.optim.SGD, quantum_lr=1
    )
    assert layer.weight.item() == pytest.approx(np.mean(2 * (np.cos(X) - Y) * np.sin(X)), abs=1e-3)
    assert history.loss[0] == pytest.approx(np.mean((np.cos(X) - Y) ** 2), abs=1e-3)
    assert history.shot_count[0] == CIRCUITS_PER_EPOCH * 10**8


def test_adaptive_shots_spread_large_budget_over_epochs():
    history = qphn.fit(make_layer(), X, Y, 20, shots=qphn.AdaptiveShots(), shot_budget=10**6)
    assert len(history) == 20 and 0.99 * 10**6 < history.shot_count[-1] <= 10**6


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (make_layer(), {"shots": 0}, "shots must be"),
        (make_layer(), {"shots": lambda epoch: 0.5}, r"shots\(0\) must be"),
        (make_layer(), {"shot_budget": 1000}, "pass shots= too"),
        (make_layer(), {"shots": qphn.AdaptiveShots(), "optimizer": torch.optim.LBFGS}, "another optimizer"),
        (torch.nn.Linear(1, 1), {"shots": 10}, "has none"),
        (make_layer(qphn.Primitive(StatevectorEstimator())), {"shots": 10}, "cannot be set"),
    ],
)
def test_fit_rejects_invalid_shot_options(model, options, message):
    with pytest.raises(ValueError, match=message):
        qphn.fit(model, X, Y, **options)
