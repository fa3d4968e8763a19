import numpy as np
import pytest
import torch

import qphn
from qphn import plots, studies
from qphn.studies.methods import evaluate_with_spsa


def test_compare_training_methods_spend_equal_shots(cosine_phn, x, y):
    methods = {"few": {"shots": 10}, "many": {"shots": 100}, "unaffordable": {"shots": 10**4}}
    budget = len(x) * 3 * 200  # each row runs one circuit and two shifted ones
    table = studies.compare_training_methods(
        cosine_phn, x, y + 1, shot_budget=budget, methods=methods, seeds=1, jobs=1
    )
    assert table["epochs"].tolist() == [20, 2, 0] and table["shot_count"].tolist() == [budget, budget, 0]
    assert table["mse"][0] < table["mse"][1] < table["mse"][2] == pytest.approx(1)
    assert [line.get_xdata()[0] for line in plots.adaptation(table).lines] == table["mse"].tolist()


def test_compare_training_methods_runs_spsa_within_budget_of_one_epoch(cosine_phn, x, y):
    methods = {"spsa": {"shots": 10, "gradient": "spsa"}}
    table = studies.compare_training_methods(
        cosine_phn, x, y, shot_budget=len(x) * 30, methods=methods, seeds=1
    )
    assert (table["epochs"][0], table["shot_count"][0]) == (1, len(x) * 30)


def test_evaluate_with_spsa_is_unbiased_and_runs_three_circuits():
    layer = qphn.QuantumLayer(qphn.reuploading(1), dtype=torch.float64)
    x = torch.tensor([[0.3], [1.0]]).double()
    sources = [layer.weight, x.requires_grad_()]
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(layer(x).sum(), sources)])
    start_count = layer.backend.usage.circuit_count
    samples = torch.stack(
        [
            torch.cat([g.flatten() for g in torch.autograd.grad(evaluate_with_spsa(layer, x).sum(), sources)])
            for _ in range(400)
        ]
    )
    assert layer.backend.usage.circuit_count - start_count == 400 * 3 * len(x)
    tolerance = 4 * samples.std(dim=0) / 20 + 0.1 * expected.abs()  # sampling, and the finite difference
    np.testing.assert_array_less((samples.mean(dim=0) - expected).abs(), tolerance)
    assert tolerance.max() < 0.5 * expected.abs().max()


@pytest.mark.parametrize(
    ("method", "message"), [({}, "must set 'shots'"), ({"shots": 10, "gradient": "exact"}, "got 'exact'")]
)
def test_compare_training_methods_rejects_invalid_method(cosine_phn, x, y, method, message):
    with pytest.raises(ValueError, match=message):
        studies.compare_training_methods(cosine_phn, x, y, shot_budget=10**6, methods={"a": method})
