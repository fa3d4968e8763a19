import numpy as np
import pytest
from torch import nn

import qphn
from qphn import studies
from qphn.paper import models


def test_noisy_training_freezes_each_variant(cosine_phn, x, y):
    table = studies.noisy_training(
        cosine_phn, x, y, shots=None, noise="readout=0.05", epochs=600, seeds=1, jobs=1
    )
    quantum, scaled, phn = table.itertuples()
    basis = np.hstack([np.cos(x), np.sin(x)])
    best, residual, *_ = np.linalg.lstsq(basis, y)
    frozen_amplitude = basis @ best * 1.8 / np.linalg.norm(best)  # readout error damps the amplitude 2 to 1.8
    assert quantum.mse == pytest.approx(np.mean((frozen_amplitude - y) ** 2), rel=0.01)
    assert scaled.mse == pytest.approx(residual.item() / len(x), rel=0.01)
    assert phn.mse < 1e-3
    assert (quantum.quantum_share, scaled.primacy, phn.variance) == (1, 0, 0)
    assert cosine_phn.quantum_weight.item() == 2


def test_noisy_training_variance_scales_with_shots(x):
    table = studies.noisy_training(models.phn, x, np.sin(x), shots=[10, 10**6], epochs=3, seeds=2, jobs=1)
    few, many = (table[table["shots"] == n].reset_index() for n in (10, 10**6))
    np.testing.assert_allclose(few["variance"] / many["variance"], 10**5, rtol=0.1)
    assert set(few["shot_count"] * 10**5) == set(many["shot_count"]) != {0}
    assert many["mse"].nunique() == 6  # each seed has its own initial weights


def test_recalibration_removes_bias_unlike_control(cosine_phn, x, y):
    table = studies.recalibration(cosine_phn, x, y, shots=10**5, noise="readout=0.1", seeds=1, jobs=1)
    bias2 = table.set_index("model")["bias2"]
    assert bias2["exact"] < 1e-20
    assert bias2["control"] == pytest.approx(bias2["noisy"])
    assert bias2["recalibrated"] < 1e-3 * bias2["noisy"]


def test_noisy_training_errors_match_closed_form_on_test_rows(cosine_phn, x, y):
    options = {
        "noise": "readout=0.1",
        "resilience": [0, 1],
        "test": (x[:5], y[:5] + 1),
        "seeds": 1,
        "jobs": 1,
    }
    rates = {"quantum_lr": 0, "classical_lr": 0}
    table = studies.noisy_training({"fixed": cosine_phn}, x, y, shots=50, epochs=1, training=rates, **options)
    unmitigated, mitigated = table.itertuples()
    expected_variance = np.mean(4 * (1 - (0.8 * np.cos(x[:5])) ** 2)) / 50
    assert unmitigated.mse == pytest.approx(np.mean((0.4 * np.cos(x[:5]) + 1) ** 2) + expected_variance)
    assert mitigated.bias2 == pytest.approx(1)


def test_noisy_training_compares_serial_and_classical_models_by_accuracy(x):
    builders = {
        "serial": lambda: nn.Sequential(models.quantum(), nn.Linear(1, 2)),
        "linear": lambda: nn.Linear(1, 2),
    }
    labels, rates = np.abs(x[:, 0]) < np.pi / 2, {"quantum_lr": 0.1, "classical_lr": 0.1}
    table = studies.noisy_training(
        builders, x, labels, shots=1000, metric="accuracy", epochs=60, training=rates, seeds=1, jobs=1
    ).set_index("model")
    assert table["accuracy"]["serial"] > 0.95 and table["accuracy"]["linear"] < 0.8  # no line separates them
    assert table["shot_count"]["linear"] == 0


def test_recalibration_refits_serial_model(cosine_phn, x):
    model = nn.Sequential(cosine_phn.quantum, nn.Linear(1, 1, bias=False).double())
    nn.init.constant_(model[1].weight, 0.3)
    table = studies.recalibration(
        model, x, 0.3 * np.cos(x), shots=10**6, noise="readout=0.1", seeds=1, jobs=1
    )
    bias2 = table.set_index("model")["bias2"]
    assert bias2["recalibrated"] < 1e-3 * bias2["noisy"]


def test_noisy_training_fits_probabilities_by_their_log_loss(x):
    def compute_log_loss(probabilities, labels):
        return -np.log(probabilities[np.arange(len(labels)), labels]).mean()

    layer = qphn.QuantumLayer(qphn.reuploading(1), qphn.Probabilities())
    labels, options = (np.sin(x[:, 0]) > 0).astype(int), {"training": {"quantum_lr": 0.1}, "seeds": 1}
    table = studies.noisy_training(
        layer, x, labels, shots=None, metric=compute_log_loss, epochs=80, **options
    )
    assert table["metric"][0] == pytest.approx(-np.log((1 + np.abs(np.sin(x))) / 2).mean(), rel=0.01)
