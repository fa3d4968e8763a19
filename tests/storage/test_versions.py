"""Files written by the release at commit adb7e09 open and resume.

Never regenerate ``version1``: add a directory for each new format version. Its model computes
2 cos(x + 0.3) + 0.5 x - 1, its regressor was fitted to 3 sin(2 pi x / 7) + 0.1 x, and its classifier to the
sign of sin(2 pi t / 10). ``expected.json`` holds the values that the release returned.
"""

import numpy as np
import pandas as pd
import pytest
import torch
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qphn
from tests.stored import EXPECTED, X, Y
from tests.stored import stored_directory as stored_directory


def test_model_loads(stored_directory):
    model = qphn.load(stored_directory / "model.qphn")
    np.testing.assert_allclose(model(torch.tensor(X)[:, None]).detach()[:, 0], Y, atol=1e-12)


def test_regressor_loads(stored_directory):
    regressor = qphn.load(stored_directory / "regressor.qphn")
    x = np.arange(100.0, 120)
    assert regressor.periods_ == pytest.approx([7])
    np.testing.assert_allclose(
        regressor.predict(x[:, None]), 3 * np.sin(2 * np.pi * x / 7) + 0.1 * x, atol=1e-6
    )


def test_classifier_loads(stored_directory):
    classifier = qphn.load(stored_directory / "classifier.qphn")
    features = pd.DataFrame({"t": [2.5, 7.5, 42.5, 97.5]})
    assert classifier.predict(features).tolist() == ["day", "night", "day", "night"]
    np.testing.assert_allclose(classifier.predict_proba(features), EXPECTED["classifier"], atol=1e-9)


def test_exact_checkpoint_resumes_after_three_epochs(stored_directory):
    def compute_losses(**options):
        return qphn.fit(qphn.load(stored_directory / "model.qphn"), X, X**2, 6, **options).loss

    epochs = []
    resumed = compute_losses(
        checkpoint=stored_directory / "run.checkpoint", callbacks=[lambda *state: epochs.append(state)]
    )
    np.testing.assert_allclose(resumed, compute_losses(), rtol=1e-10)
    assert len(epochs) == 3


@pytest.mark.parametrize("name", ["noise_model", "device"])
def test_checkpoint_with_shots_and_noise_resumes(stored_directory, name):
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "ry")
    expected = EXPECTED[f"{name}_checkpoint"]

    def resume_training(epochs):
        backend = qphn.Simulator(100, noise_model if name == "noise_model" else "fake_manila", seed=1)
        model = qphn.with_backend(qphn.load(stored_directory / "model.qphn"), backend)
        path = stored_directory / f"{name}.checkpoint"
        return model, qphn.fit(model, X, X**2, epochs, batch_size=4, seed=2, checkpoint=path)

    model, _ = resume_training(3)
    assert model.quantum.weight.tolist() == expected["weight"]
    assert model.quantum.backend.rng.random() == expected["next_random"]
    model, history = resume_training(5)
    assert len(history) == 5 and list(history.loss[:3]) == expected["loss"]
    assert model.quantum.weight.tolist() != expected["weight"]
