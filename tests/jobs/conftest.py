import json

import numpy as np
import pandas as pd
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qphn
from tests.loopback import DEVICE
from tests.loopback import server as server


@pytest.fixture
def model():
    """The PHN 2 cos(x + 0.3) + 0.5 x - 1, whose values are known without a simulator."""
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x") + Parameter("w"), 0)
    model = qphn.PHN(qphn.QuantumLayer(circuit, initial_weights=[0.3]), torch.nn.Linear(1, 1)).double()
    for weight, value in {
        model.quantum_weight: 2,
        model.classical.weight: 0.5,
        model.classical.bias: -1,
    }.items():
        torch.nn.init.constant_(weight, value)
    return model


@pytest.fixture
def write_spec(tmp_path, model):
    """Write a spec for that model on 8 rows. A key set to None is left out."""
    qphn.save(model, tmp_path / "model.qphn")
    x = np.linspace(-2, 2, 8)
    pd.DataFrame({"x": x, "y": 2 * np.cos(x + 0.6) + 0.5 * x - 1}).to_csv(tmp_path / "data.csv", index=False)

    def write(**keys):
        defaults = {"model": "model.qphn", "data": "data.csv", "target": "y", "device": DEVICE, "shots": 1000}
        path, keys = tmp_path / "spec.toml", defaults | {"budget": 100} | keys
        path.write_text(
            "".join(f"{key} = {format_toml(value)}\n" for key, value in keys.items() if value is not None)
        )
        return path

    return write


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
