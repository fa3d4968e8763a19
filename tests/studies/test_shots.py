import math

import numpy as np
import pandas as pd
import pytest
import torch
from qiskit.primitives import StatevectorEstimator
from scipy.stats import binom

import qphn
from qphn import studies


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer])
def test_shot_errors_match_closed_form(cosine_phn, x, y, backend):
    noise = [None, "readout=0.1", "depolarizing=0.1"]
    options = {"shots": [20, 500], "noise": noise, "repeats": 30, "backend": backend, "jobs": 1}
    table = studies.shot_errors(cosine_phn, x, y, **options)
    for row, damping in zip(table.itertuples(), np.repeat([1, 0.8, 0.9**2], 2), strict=True):  # RY is two SX
        bias2 = np.mean((2 * (1 - damping) * np.cos(x)) ** 2)
        variance = np.mean(4 * (1 - (damping * np.cos(x)) ** 2)) / row.shots
        assert (row.predicted_bias2, row.predicted_variance) == pytest.approx((bias2, variance), abs=1e-12)
        assert abs(row.mse - bias2 - variance) < 4 * row.mse_error
        assert row.variance == pytest.approx(variance, rel=0.17)  # 4 standard errors
        assert abs(row.bias2 - bias2) < 4 * row.mse_error
        assert row.shot_count == len(x) * row.shots
        assert row.exact_mse < 1e-25


def test_shot_errors_standard_error_covers_mse(cosine_phn, x):
    table = studies.shot_errors(cosine_phn, x, shots=range(100, 300), repeats=10, jobs=1)
    covered = abs(table["mse"] - table["predicted_mse"]) < 1.833 * table["mse_error"]  # Student's t, 90%
    assert covered.mean() == pytest.approx(0.9, abs=3 * math.sqrt(0.09 / 200))
    assert abs(table["bias2"].mean()) < 4 * table["bias2"].sem()


def test_error_bars_cover_samples(cosine_phn, x):
    bars = studies.error_bars(cosine_phn, x, shots=2000, noise="fake_manila")
    noisy = qphn.with_backend(cosine_phn, qphn.Simulator(2000, "fake_manila", seed=0))
    samples = noisy(torch.tensor(x).expand(100, -1, -1)).detach().numpy()[..., 0]
    covered = abs(samples - bars["mean"].to_numpy()) < 1.96 * bars["standard_error"].to_numpy()
    assert covered.mean() == pytest.approx(0.95, abs=4 * math.sqrt(0.05 * 0.95 / covered.size))


def test_fewest_shots_matches_closed_form(cosine_phn):
    table = studies.fewest_shots(cosine_phn, [0, math.pi / 2], [0.1, 0.03], noise=[None, "readout=0.1"])
    assert table["shots"].tolist() == [400, 4445] * 2  # 4 / ε², at π/2
    assert table["largest_bias"].tolist() == pytest.approx([0, 0, 0.4, 0.4])


def test_studies_use_target_units_of_estimator():
    t = np.linspace(0, 40, 120)[:, None]
    y = 500 + 30 * np.sin(t[:, 0]) + np.random.default_rng(0).normal(size=120)
    regressor = qphn.PHNRegressor(max_periods=1).fit(t, y)
    bars = studies.error_bars(regressor, t, shots=100)
    np.testing.assert_allclose(bars["exact"], regressor.predict(t))
    assert bars["standard_error"].max() == pytest.approx(30 / 10, rel=0.02)
    (row,) = studies.shot_errors(regressor, t, y, shots=100).itertuples()
    assert row.exact_mse == pytest.approx(np.mean((regressor.predict(t) - y) ** 2))
    assert row.variance == pytest.approx(30**2 / 2 / 100, rel=0.1)


def test_shot_errors_propagate_correlated_outputs(x):
    layer = qphn.QuantumLayer(qphn.reuploading(3, 1), ["IIZ", "IZI", "ZZI"])
    model = qphn.PHN(torch.nn.Sequential(layer, torch.nn.Linear(3, 2)), qphn.mlp(1, 4, 2))
    (row,) = studies.shot_errors(model, x, shots=50, noise="fake_manila", repeats=100).itertuples()
    assert abs(row.mse - row.predicted_mse) < 4 * row.mse_error < 0.1 * row.mse


def test_shot_errors_ignore_model_backend_and_follow_seed(cosine_phn, x):
    class Forbidden(StatevectorEstimator):
        def run(self, *_, **__):
            raise AssertionError("the study ran the model's own backend")

    remote = qphn.with_backend(cosine_phn, qphn.Primitive(Forbidden()))
    first, again, other = (studies.shot_errors(remote, x, shots=10, repeats=2, seed=s) for s in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert first["mse"][0] != other["mse"][0]
    assert remote.training


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": [100, 0]}, "shots must be a whole number"),
        ({"shots": []}, "at least one count"),
        ({"resilience": 3}, "resilience must be at most 2"),
        ({"metric": "mae"}, "got 'mae'"),
        ({"metric": "accuracy", "y": np.full(60, 2)}, "label 2, but the classes are"),
        ({"repeats": 1}, "repeats must be"),
        ({"noise": "fake_manilla"}, "try fake_manila"),
        ({"noise": "readout=2"}, "P from 0 to 1"),
        ({"noise": "thermal=0.1"}, "write depolarizing=P"),
        ({"noise": [studies.noise_model(readout=p) for p in (0.1, 0.2)]}, "name them in a dict"),
        ({"backend": qphn.Simulator()}, "must be the class"),
        ({"y": np.zeros((60, 2))}, "shape"),
    ],
)
def test_shot_errors_reject_invalid_arguments(cosine_phn, x, options, message):
    with pytest.raises(ValueError, match=message):
        studies.shot_errors(cosine_phn, x, **options)


def test_shot_errors_with_resilience_trade_bias_for_variance(cosine_phn, x, y):
    options = {"noise": "readout=0.1", "resilience": [0, 1]}
    raw, corrected = studies.shot_errors(cosine_phn, x, y, shots=500, jobs=1, **options).itertuples()
    # The rows' variance, and that of the shared estimate of the fidelity 0.8, each divided by 0.8².
    variance = np.mean(4 * (1 - (0.8 * np.cos(x)) ** 2) + 4 * np.cos(x) ** 2 * (1 - 0.8**2)) / 0.8**2 / 500
    assert (corrected.predicted_bias2, corrected.predicted_variance) == pytest.approx(
        (0, variance), abs=1e-12
    )
    assert abs(corrected.mse - variance) < 4 * corrected.mse_error
    assert corrected.shot_count - raw.shot_count == 500  # one calibration circuit
    assert studies.fewest_shots(cosine_phn, [0], 0.1, **options)["largest_bias"].tolist() == pytest.approx(
        [0.4, 0]
    )
    assert studies.error_bars(cosine_phn, [0], shots=10, **options)["mean"].tolist() == pytest.approx(
        [1.6, 2]
    )


@pytest.mark.parametrize(
    ("weight", "bias", "classes"),
    [
        ([3.0], [0.0], [0, 1]),
        ([1.0], [0.0], [-1, 1]),
        ([0.5], [0.5], [0, 1]),
        ([-1.0, 1.0], [0.0, 0.0], [0, 1]),
    ],
    ids=["logit", "sign", "probability", "two_logits"],
)
def test_shot_errors_accuracy_matches_binomial_majority(cosine_phn, x, weight, bias, classes):
    head = torch.nn.Linear(1, len(weight)).double()
    head.load_state_dict({"weight": torch.tensor(weight)[:, None], "bias": torch.tensor(bias)})
    model, labels = torch.nn.Sequential(cosine_phn.quantum, head), np.take(classes, np.cos(x[:, 0]) > 0)
    (row,) = studies.shot_errors(model, x, labels, shots=5, metric="accuracy").itertuples()
    expected = binom.sf(2, 5, (1 + np.abs(np.cos(x))) / 2).mean()
    assert row.exact_accuracy == 1 and abs(row.accuracy - expected) < 4 * row.accuracy_error < 0.03


def test_shot_errors_accept_metric_function(cosine_phn, x, y):
    def compute_mean_error(predictions, targets):
        return np.mean(predictions - targets)

    (row,) = studies.shot_errors(cosine_phn, x, y + 1, shots=100, metric=compute_mean_error).itertuples()
    assert row.exact_metric == pytest.approx(-1) and abs(row.metric + 1) < 4 * row.metric_error


def test_shot_errors_accuracy_of_classifier_matches_its_score(x):
    labels = np.where(np.sin(3 * x[:, 0]) > 0, "day", "night")
    classifier = qphn.PHNClassifier(max_periods=1).fit(x, labels)
    labels[:6] = "day"
    (row,) = studies.shot_errors(classifier, x, labels, shots=100, metric="accuracy", repeats=2).itertuples()
    assert row.exact_accuracy == classifier.score(x, labels) < 1
