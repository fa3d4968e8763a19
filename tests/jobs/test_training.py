"""``kind = "train"``, and models with several circuit calls."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch import nn

import qphn
from qphn import jobs
from qphn.errors import BudgetError

X = torch.linspace(-2, 2, 8, dtype=torch.float64)[:, None]
Y = 2 * (X + 0.6).cos() + 0.5 * X - 1


def build_cosine_layer(weight):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x") + Parameter("w"), 0)
    return qphn.QuantumLayer(circuit, initial_weights=[weight], dtype=torch.float64)


def test_train_resumes_across_submits_within_budget(server, write_spec, model):
    plan = jobs.plan(spec := write_spec(kind="train", shots=None, copies="auto", budget=26))
    assert plan.schedule["rounds"] == plan.jobs == 6 and plan.least_budget <= 26
    for number in range(1, 4):
        jobs.submit(spec)
        assert len(jobs.submit(spec).jobs) == number
        server.run_all()
    server.at_once = True
    assert (
        jobs.submit(write_spec(kind="train", shots=None, copies="auto", budget=1000), wait=True).planned == 6
    )
    results = jobs.collect(spec)
    assert results.status.complete and results.summary["qpu_seconds"].iloc[-1] == server.billed <= 26
    assert (qphn.load(results.folder / "tuned.qphn")(X) - Y).square().mean() < 0.02 * (
        model(X) - Y
    ).square().mean()


def test_train_stops_with_a_model_when_device_bills_more(server, write_spec):
    server.at_once, server.slowdown = True, 2
    with pytest.raises(BudgetError, match="raise the budget"):
        jobs.submit(spec := write_spec(kind="train", shots=None, budget=26, rounds=5), wait=True)
    assert server.billed <= 26 and (jobs.collect(spec).folder / "tuned.qphn").exists()


def test_train_schedule_respects_explicit_keys_and_slow_device(write_spec):
    explicit = {"rounds": 3, "batch_size": 4, "shots": 100, "resilience": 0}
    assert (
        jobs.plan(write_spec(kind="train", device="fake_manila", **explicit)).schedule.items()
        >= explicit.items()
    )
    assert (
        jobs.plan(write_spec(kind="train", device="fake_miami", shots=None, copies="auto")).least_budget
        <= 100
    )
    with pytest.raises(BudgetError, match="raise the budget"):
        jobs.plan(write_spec(kind="train", device="fake_manila", shots=None, budget=2))


def test_chained_and_parallel_layers_are_predicted_in_passes(server, write_spec, tmp_path):
    repeated = build_cosine_layer(0.3)
    model = qphn.PHN(nn.Sequential(repeated, repeated), build_cosine_layer(-1))
    qphn.save(model, tmp_path / "model.qphn")
    spec = write_spec(shots=4000)
    assert jobs.plan(spec).jobs == 3
    assert (len(jobs.submit(spec).jobs), jobs.status(spec).planned) == (2, 3)
    server.run_all()
    assert jobs.collect(spec).table["prediction"].isna().all()
    server.at_once = True
    assert jobs.submit(spec).complete
    table, x = jobs.collect(spec).table, X.numpy().ravel()
    outer = np.cos(x + 0.3) + 0.3
    variances = np.sin(outer) ** 2 * (1 + np.sin(x + 0.3) ** 2) + np.sin(x - 1) ** 2
    assert table["standard_error"].to_numpy() == pytest.approx(np.sqrt(variances / 4000), rel=0.15)
    assert (abs(table["prediction"] - np.cos(outer) - np.cos(x - 1)) < 4 * table["standard_error"]).all()


def test_layer_on_patches_is_trained_in_one_job_for_each_round(write_spec, tmp_path):
    model = nn.Sequential(
        nn.Linear(1, 3), nn.Unflatten(1, (3, 1)), build_cosine_layer(0), nn.Flatten(), nn.Linear(3, 1)
    )
    qphn.save(model.double(), tmp_path / "model.qphn")
    spec = write_spec(kind="train", device="fake_manila", rounds=4, shots=512, resilience=0)
    assert jobs.submit(spec).finished == 4
    results = jobs.collect(spec)
    assert results.stage_readings[0].shape == (8, 3)
    assert (results.model(X) - Y).square().mean() < 0.5 * (model(X) - Y).square().mean()


def test_probabilities_with_amplitude_encoding_are_predicted(write_spec, tmp_path):
    circuit = raw_feature_vector(4).compose(real_amplitudes(2))
    layer = qphn.QuantumLayer(
        circuit, qphn.Probabilities(interpret=lambda outcome: outcome.bit_count() % 2, output_count=2)
    )
    qphn.save(layer, tmp_path / "model.qphn")
    np.savetxt(
        tmp_path / "data.csv",
        np.random.default_rng(0).random((5, 4)),
        delimiter=",",
        header="a,b,c,d",
        comments="",
    )
    jobs.submit(spec := write_spec(device="fake_kingston", target=None, resilience=1, shots=4096))
    table = jobs.collect(spec).table
    assert len(table) == 10 and (abs(table["prediction"] - table["exact"]) < 0.05).all()
