import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator

import qphn
from qphn import jobs

X = np.linspace(-3, 3, 100)


@pytest.mark.parametrize(("resilience", "executions"), [(0, 12_288), (1, 16_384), (2, 16_384)])
def test_plan_deduplicates_rows_and_prices_mitigation(model, resilience, executions):
    plan = jobs.plan(model, [0.1, 0.2, 0.3] * 5, "fake_manila", resilience=resilience)
    assert (plan.rows, plan.circuits, plan.executions, plan.jobs) == (15, 3, executions, 1)
    # Manila's default rep_delay is 250 µs, and a reset and a measurement take 5.5 and 5.4 µs.
    assert plan.qpu_seconds == pytest.approx(2 + 261e-6 * executions, rel=2e-3)
    assert plan.skips_extrapolation == ("runs as level 1" in str(plan)) == (resilience == 2)


@pytest.mark.parametrize("resilience", [0, 1, 2])
def test_plan_counts_the_executions_that_are_posted(server, write_spec, tmp_path, resilience):
    layer = qphn.QuantumLayer(qphn.reuploading(2, 1), ["ZZ", "XI", "IX", {"YY": 1, "IZ": 1}])
    qphn.save(layer, tmp_path / "model.qphn")
    spec = write_spec(shots=100, resilience=resilience, features="x", target=None)
    plan = jobs.plan(spec)
    jobs.submit(spec)
    assert (plan.circuits, plan.executions) == (8 * 3, server.jobs[0].executions)


def test_plan_splits_large_run_within_execution_limit(model):
    plan = jobs.plan(model, np.linspace(0, 1, 10_000), "fake_manila")
    assert (plan.executions, plan.jobs) == (40_960_000, 5)
    assert plan.qpu_seconds == pytest.approx(5 * 2 + 261e-6 * 40_960_000, rel=2e-3)


@pytest.mark.parametrize("spectral", [False, True])
def test_plan_error_matches_closed_form(model, spectral):
    """One shot of 2 Z has the variance 4 sin², which averages to 2 over a period."""
    x = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    assert jobs.plan(model, x, AerSimulator(), 200, spectral=spectral).error == pytest.approx(0.1, rel=1e-6)


def test_plan_uses_nodes_only_on_request():
    paper = qphn.paper.models.phn()
    direct, spectral = (jobs.plan(paper, X, "fake_manila", spectral=choice) for choice in (False, True))
    assert (direct.circuits, direct.nodes, spectral.circuits, spectral.nodes) == (100, None, 3 + 3, 3)
    assert (direct.direct, direct.spectral) == (spectral.direct, spectral.spectral)
    assert "409,600" in direct._repr_html_() and "24,576" in direct._repr_html_()
    grid = qphn.paper.datasets.two_dimensional().test[0]
    plan = jobs.plan(qphn.QuantumLayer(qphn.reuploading(2, 2, 2)), grid, "fake_manila", spectral=True)
    assert (plan.nodes, plan.direct.circuits) == (25, 10_000)


def test_plan_skips_nodes_that_fail_or_save_nothing(model):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x").arccos(), 0)
    curved = jobs.plan(qphn.QuantumLayer(circuit), X / 3, "fake_manila", spectral=True)
    few = jobs.plan(model, X[:6], "fake_manila", spectral=True)
    assert (curved.circuits, few.circuits) == (100, 6)
    assert "not affine" in str(curved) and "no fewer" in str(few)
    with pytest.raises(ValueError, match="not finite"):
        jobs.plan(qphn.QuantumLayer(circuit), X, "fake_manila")


def test_plan_prices_circuit_too_wide_to_simulate():
    layer = qphn.QuantumLayer(qphn.reuploading(60, 1, entanglement="linear"))
    plan = jobs.plan(layer, X[:5], "fake_kingston", 100)
    assert (plan.executions, plan.error) == (500, None)


def test_plan_rejects_model_that_cannot_run(model):
    for arguments, message in [
        ((qphn.mlp(1, 2), X, "fake_manila"), "model with a QuantumLayer"),
        ((model, np.ones((4, 2)), "fake_manila"), "does not take 2 features"),
        ((qphn.QuantumLayer(qphn.reuploading(6, 1)), X, "fake_manila"), "only 5"),
        ((model, X), "and a device"),
        (("spec.toml", X), "path alone"),
    ]:
        with pytest.raises(ValueError, match=message):
            jobs.plan(*arguments)
