import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, make_moons

import qphn
from qphn import PHNClassifier

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0, 100, (1200, 2))
PROBABILITIES = expit(3 * np.sin(X[:, 0]))
Y = np.where(RANDOM.uniform(size=1200) < PROBABILITIES, "yes", "no")


def test_fit_recovers_periodic_logit():
    classifier = PHNClassifier().fit(X, Y)
    assert classifier.periods_[0] == pytest.approx(2 * np.pi, rel=0.01)
    assert classifier.amplitudes_[0] == pytest.approx(3, rel=0.15)
    assert np.mean(abs(classifier.predict_proba(X)[:, 1] - PROBABILITIES)) < 0.04


def test_fit_on_three_cyclic_classes():
    y = (X[:, 1] // 2 % 3).astype(int)
    classifier = PHNClassifier().fit(X[:900], y[:900])
    assert classifier.periods_[0] == pytest.approx(6, rel=0.01)
    assert classifier.score(X[900:], y[900:]) > 0.93


def test_fit_with_custom_circuit():
    classifier = PHNClassifier(circuit=qphn.reuploading(1, 1, layers=1)).fit(X[:, :1], Y)
    assert np.mean(abs(classifier.predict_proba(X[:, :1])[:, 1] - PROBABILITIES)) < 0.04


@pytest.mark.parametrize(
    "data", [load_breast_cancer(return_X_y=True), make_moons(500, noise=0.15, random_state=0)]
)
def test_fit_on_aperiodic_tables(data):
    x, y = data
    assert PHNClassifier().fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.95


def test_fit_with_max_periods_retains_strongest_sinusoid():
    y = RANDOM.uniform(size=1200) < expit(1.5 * np.sin(X[:, 0]) + 3 * np.sin(3 * X[:, 1]))
    assert PHNClassifier(max_periods=1).fit(X, y).periods_ == pytest.approx([2 * np.pi / 3], rel=0.01)
