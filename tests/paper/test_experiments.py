import numpy as np
import pytest
import torch

from qphn import paper
from qphn.paper.schedules import SCHEDULES

FIGURES = {
    "1d": ["fig2a", "fig3", "fig6a"],
    "primacy": ["fig2b"],
    "2d": ["fig4", "fig5", "fig6b"],
    "sequential": ["fig7"],
    "doubled": ["fig8"],
    "high-frequency": ["fig9"],
    "extrapolation": ["fig10"],
    "schedulers": ["schedules"],
}


@pytest.mark.parametrize("name", FIGURES)
def test_run_gives_table_verdicts_and_figures(name):
    report = paper.run(name, epochs=4, seeds=1, jobs=1)
    assert report.sweep.failures.empty
    assert list(report.figures) == FIGURES[name]
    assert len(report.medians) == {"primacy": 54, "high-frequency": 6, "schedulers": 10}.get(name, 3)
    assert len(report.verdicts) == {"primacy": 1, "2d": 4, "high-frequency": 7, "schedulers": 0}.get(name, 2)
    if name != "primacy":  # with one seed, a verdict depends only on the ratio of two errors
        errors = report.sweep.table.set_index("model")
        for claim, verdict, _ in report.verdicts.itertuples(index=False):
            winner, _, loser, _, split, _ = claim.split()
            ratio = errors[f"{split}_mse"][winner] / errors[f"{split}_mse"][loser]
            assert verdict == ("holds" if ratio < 0.9 else "fails" if ratio > 1 / 0.9 else "tie")


def test_trials_have_paper_epochs():
    assert {(t.epochs, t.schedule) for t in paper.trials_of("1d").values()} == {(1000, None)}
    assert {(t.epochs, t.schedule) for t in paper.trials_of("2d").values()} == {(10_000, SCHEDULES["step"])}


def test_single_branches_reach_analytic_minimum():
    report, data = paper.run("1d", output="sigmoid", seeds=1, jobs=1), paper.datasets.one_dimensional()
    sine = np.linalg.lstsq(np.hstack([np.sin(data.x), np.cos(data.x)]), data.y)[1].item() / 100
    assert report.medians["quantum"] == pytest.approx(sine, rel=1e-3)
    negative = np.mean(data.y.clip(max=0) ** 2)  # a sigmoid misses all of that
    assert negative < report.medians["classical"] < 1.02 * negative


def test_trial_matches_plain_torch_loop():
    runs = paper.run("2d", epochs=25, seeds=[3], jobs=1).sweep.runs.set_index("model").loc["phn"]
    torch.manual_seed(3)
    model, data = paper.models.phn(2), paper.datasets.two_dimensional()
    x, y, test_x, test_y = (torch.tensor(array).float() for array in (data.x, data.y, *data.test))
    rest = [weight for weight in model.parameters() if weight is not model.quantum.weight]
    adam = torch.optim.Adam([{"params": [model.quantum.weight]}, {"params": rest}])
    for epoch in range(25):
        for group, rate in zip(adam.param_groups, (0.01, 0.001), strict=True):
            group["lr"] = rate * 0.99 ** (epoch // 10)
        adam.zero_grad()
        (model(x) - y).square().mean().backward()
        adam.step()
    assert runs["test_mse"] == pytest.approx((model(test_x) - test_y).square().mean().item(), rel=1e-4)


def test_report_medians_prefer_test_error():
    report = paper.run("extrapolation", epochs=3, seeds=3, jobs=1)
    errors = sorted(report.sweep.table.query("model == 'phn'")["test_mse"])
    assert report.medians["phn"] == errors[1]
    row = report.table.query("model == 'phn' and split == 'test'")
    assert row[["min", "median", "max"]].to_numpy().tolist() == [errors]


def test_schedules_order_final_errors():
    one = paper.trials_of("1d")["quantum"]
    trials = {name: paper.Trial(one.build, one.data, 60, schedule) for name, schedule in SCHEDULES.items()}
    errors = paper.compare(trials, seeds=1, jobs=1).table.set_index("model")["train_mse"]
    assert errors["on-plateau"] == errors["constant"]  # the loss is still falling
    assert errors["constant"] < errors["step"] < min(errors["cosine"], errors["one-cycle"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("3d", {}, "choose from 1d"),
        ("1d", {"output": "relu"}, "tanh or sigmoid"),
        ("1d", {"epochs": 0}, "epochs"),
    ],
)
def test_run_rejects_invalid_arguments(name, options, message):
    with pytest.raises(ValueError, match=message):
        paper.run(name, **options)
