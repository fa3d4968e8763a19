"""The keys and digests of version 1. Every expected value was computed by the release at commit adb7e09."""

import json

import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qphn
from qphn.jobs.identity import compute_model_digest, compute_version1_model_digest

INPUTS = torch.tensor([[0.5], [-1.0]], dtype=torch.float64)
SETTINGS = [
    {},
    {"resilience": 2, "initial_layout": (2, 1)},
    {
        "options": {
            "execution": {"rep_delay": 0},
            "twirling": {"enable_gates": True, "num_randomizations": 5},
            "environment": {"job_tags": ["a"]},
        }
    },
    {
        "options": {
            "resilience_level": 2,
            "resilience": {
                "pec": {"max_overhead": 100},
                "zne": {"noise_factors": [1, 3], "extrapolator": "linear"},
            },
            "simulator": {"seed_simulator": 3, "angle_decimals": 2},
        }
    },
]


def build_layer(backend=None):
    x, v, w = Parameter("x"), Parameter("v"), Parameter("w")
    circuit = QuantumCircuit(2)
    circuit.ry(2 * x + v, 0)
    circuit.unitary([[0, 1j], [1j, 0]], [1])
    circuit.barrier()
    circuit.crx(w, 0, 1)
    circuit.rz(v, 0)
    return qphn.QuantumLayer(
        circuit,
        ["IZ", {"XY": 0.5, "II": 1.0}],
        initial_weights=[0.25, 0.75],
        backend=backend,
        dtype=torch.float64,
    )


def build_nested_model():
    classical = torch.nn.Sequential(
        torch.nn.Linear(1, 3), torch.nn.BatchNorm1d(3), torch.nn.LeakyReLU(0.5), torch.nn.Linear(3, 2)
    )
    model = qphn.PHN(torch.nn.Sequential(build_layer(), torch.nn.Tanh()), classical).double()
    for weight in model.parameters():
        torch.nn.init.constant_(weight, 0.5)
    return model


KEYS = [
    ["4bbe60bb4bf3e57d", "54f421e9d8e6ade9"],
    ["953ec2cd0202c343", "4bb2b7a970934eb7"],
    ["f0e6add35e7e0c58", "268df82f904c3e67"],
    ["f00a64eda02418bc", "af0e44127e26750f"],
]


@pytest.mark.parametrize(("settings", "expected"), list(zip(SETTINGS, KEYS, strict=True)))
def test_runtime_names_jobs_as_version_1_did_in_a_version_1_journal(tmp_path, settings, expected):
    path = tmp_path / "journal.json"
    path.write_text('{"format": "qphn journal", "version": 1}')
    build_layer(qphn.Runtime("fake_manila", 100, journal=tmp_path, **settings))(INPUTS).sum().backward()
    assert [job["name"] for job in json.loads(path.read_text())["jobs"]] == [f"{key}-1" for key in expected]


def test_compute_version1_model_digest_of_nested_model():
    expected = "a6a40e2c4c1aaaa2208ea6a58c167b342b4ebaff5be87c93bb8beccd667a192b"
    assert compute_version1_model_digest(build_nested_model(), [1.0, 0.0]) == expected


def test_compute_model_digest_changes_with_activation_features_and_weights_only():
    models = [build_nested_model() for _ in range(4)]
    models[1].classical[2].negative_slope = 0.1
    models[2].quantum_features = [0]
    torch.nn.init.zeros_(models[3].quantum[0].weight)
    models.append(qphn.with_backend(models[0], qphn.Simulator(shots=10)))
    digests = [compute_model_digest(model, [1.0, 0.0]) for model in models]
    assert len(set(digests)) == 4 and digests[0] == digests[4]
