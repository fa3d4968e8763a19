import copy

import numpy as np
import pytest
import torch
from qiskit.primitives import StatevectorEstimator

import qphn
from qphn.studies import primacy_sweep
from qphn.studies.rates import PAPER_LEARNING_RATES
from qphn.training.loop import fit_to_completion


def test_default_rates_match_paper():
    rates = PAPER_LEARNING_RATES
    assert (len(rates), rates[0], rates[9], rates[-1]) == (54, 1e-7, 1e-6, 0.09)


def test_primacy_sweep_matches_fit(cosine_phn, x):
    y = np.sin(x) - x
    table = primacy_sweep(
        cosine_phn, x, y, classical_lr=[1e-4, 0.05], mixing_lr=[0, 0.01], epochs=20, jobs=1
    ).table
    assert len(table) == 4
    for row in table.itertuples():
        model = copy.deepcopy(cosine_phn)
        qphn.fit(model, x, y, 20, classical_lr=row.classical_lr, mixing_lr=row.mixing_lr)
        quantum, classical = (part.detach().numpy() for part in model.branches(torch.tensor(x)))
        assert row.mse == pytest.approx(np.mean((quantum + classical - y) ** 2))
        assert row.quantum_share == pytest.approx(quantum.var() / (quantum.var() + classical.var()))
        assert (row.primacy == 0.5) == (row.mixing_lr == 0)


def test_primacy_sweep_seeds_shots(cosine_phn, x, y):
    def compute_errors():
        noisy = qphn.with_backend(cosine_phn, qphn.Simulator(10))
        return primacy_sweep(noisy, x, y, classical_lr=0.01, epochs=2, seeds=2, jobs=1).table["mse"].tolist()

    assert compute_errors() == compute_errors()
    assert len(set(compute_errors())) == 2


def test_primacy_sweep_reports_each_output(x):
    model = qphn.PHN(qphn.QuantumLayer(qphn.reuploading(2, 1), ["IZ", "ZI"]), qphn.mlp(1, 3, 2))
    row = primacy_sweep(
        model, x, np.hstack([x, -x]), classical_lr=0, quantum_lr=0, mixing_lr=0, epochs=1
    ).table.iloc[0]
    quantum, classical = (
        branch(torch.tensor(x).float()).detach().numpy().var(axis=0) for branch in model.children()
    )
    assert [row["quantum_share_0"], row["quantum_share_1"]] == pytest.approx(
        quantum / (quantum + classical), rel=1e-4
    )


def test_primacy_sweep_reports_divergence(cosine_phn, x, y):
    with pytest.warns(RuntimeWarning) as caught:
        result = primacy_sweep(cosine_phn, x, y + 1, classical_lr=[0.01, 1e200], epochs=5, jobs=1)
    assert "diverged" in str(caught[-1].message)
    assert result.failures["classical_lr"].tolist() == [1e200]


def test_fit_to_completion_reraises_interrupt(cosine_phn, x, y):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_to_completion(cosine_phn, x, y, 5, callbacks=[raise_interrupt])


def test_primacy_sweep_rejects_remote_backend(cosine_phn, x, y):
    with pytest.raises(ValueError, match="spends no QPU time"):
        primacy_sweep(qphn.with_backend(cosine_phn, qphn.Primitive(StatevectorEstimator())), x, y)
