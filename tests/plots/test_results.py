"""The plots of histories, models and studies show the numbers that they were given."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import qphn
from qphn import plots, studies
from qphn.paper import models
from qphn.plots.style import COLORS

X = np.linspace(3, -3, 20)
Y = np.sin(X)


@pytest.fixture
def ax():
    """Yield axes, and check afterwards that they were labelled."""
    axes = Figure().add_subplot()
    yield axes
    assert axes.get_xlabel()
    assert axes.get_ylabel()


def get_lines(ax):
    return {line.get_label(): line for line in ax.lines}


def test_plot_history(ax):
    histories = {
        name: qphn.fit(getattr(models, name)(), X, Y, 4, validation=(X, Y)) for name in ("phn", "quantum")
    }
    assert plots.history(histories, ax) is ax
    np.testing.assert_array_equal(get_lines(ax)["PHN"].get_ydata(), histories["phn"].loss)
    assert get_lines(ax)["circuit, validation"].get_color() == COLORS["quantum"]
    with pytest.raises(ValueError, match="fitting a PHN"):
        plots.primacy(histories["quantum"], ax)


def test_plot_primacy(ax):
    history = qphn.fit(models.phn(), X, Y, 4)
    r, quantum, classical = (line.get_ydata() for line in plots.primacy(history, ax).lines)
    np.testing.assert_array_equal(r, history.primacy[:, 0])
    np.testing.assert_array_equal(
        [quantum, classical], [history.quantum_share[:, 0], history.classical_share[:, 0]]
    )


def test_plot_branches(ax):
    model = models.phn()
    drawn = {name: line.get_ydata() for name, line in get_lines(plots.branches(model, X, Y, ax)).items()}
    for label, branch in {"circuit": model.quantum, "MLP": model.classical}.items():  # mixing weights are 1
        np.testing.assert_allclose(
            drawn[label][::-1], branch(torch.tensor(X[:, None]).float()).detach()[:, 0]
        )
    np.testing.assert_allclose(drawn["PHN"][::-1], model(torch.tensor(X[:, None]).float()).detach()[:, 0])
    with pytest.raises(ValueError, match="one feature"):
        plots.branches(models.phn(2), np.zeros((3, 2)))


@pytest.mark.parametrize("features", [1, 2])
def test_plot_spectrum(ax, features):
    series = qphn.spectrum(models.quantum(features))
    drawn = plots.spectrum(series, ax).lines[0].get_ydata()
    assert sorted(drawn) == sorted(series.to_frame()["amplitude"])


def test_plot_primacy_sweep(ax):
    runs = studies.primacy_sweep(models.phn(), X, Y, classical_lr=[0, 0.01], epochs=3, jobs=1).runs
    plots.primacy_sweep(runs, ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), runs[["primacy", "mse"]])
    assert len(ax.lines) == 2


def test_plot_shot_errors(ax):
    table = studies.shot_errors(models.phn(), X, shots=[10, 1000], repeats=3, jobs=1)
    curve, points = plots.shot_errors(table, ax).lines
    np.testing.assert_allclose(curve.get_xydata().prod(axis=1), 10 * table["predicted_mse"][0])
    np.testing.assert_array_equal(points.get_ydata(), table["mse"])
    assert plots.bias_and_variance(table, ax, shots=10).patches[1].get_width() == pytest.approx(
        table["variance"][0]
    )


def test_plot_error_bars(ax):
    table = studies.error_bars(models.phn(), X, shots=10)
    band = plots.error_bars(table, ax, x=X).collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(2 * table["standard_error"].max(), abs=1e-6)


def test_plot_fewest_shots(ax):
    table = studies.fewest_shots(models.phn(), X, [0.01, 0.1])
    np.testing.assert_array_equal(
        plots.fewest_shots(table, ax).lines[0].get_xydata(), table[["error", "shots"]]
    )


def test_plot_adaptation(ax):
    table = studies.noisy_training(models.phn, X, Y, shots=None, epochs=1, seeds=3, jobs=1)
    medians = [line.get_xdata()[0] for line in plots.adaptation(table, ax).lines]
    assert medians == table.groupby("model", sort=False)["mse"].median().tolist()


def test_plot_shot_errors_separates_resilience_levels(ax):
    options = {
        "noise": {"$a_$": "readout=0.1"},
        "resilience": [0, 1],
        "metric": "accuracy",
        "repeats": 2,
        "jobs": 1,
    }
    table = studies.shot_errors(models.phn(), X, shots=[10, 100], **options)
    lines = plots.shot_errors(table, ax, column="accuracy", against="shot_count").lines
    np.testing.assert_array_equal(lines[1].get_xydata().astype(float), table[["shot_count", "accuracy"]][2:])
    assert ax.get_legend_handles_labels()[1][-1] == r"\$a_\$, resilience 1"
    ax.figure.draw_without_rendering()  # unescaped, the name is invalid mathtext
