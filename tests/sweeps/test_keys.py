import copy
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import nn

import qphn
from qphn.paper import models
from qphn.studies.noise_options import parse_noise_options
from qphn.sweeps.keys import compute_cache_key

SOURCE = """
import functools
import numpy as np
import torch

RATE = 0.1

class Net(torch.nn.Module):
    width = 2

    @property
    def gain(self):
        return 3

    def forward(self, x):
        return self.gain * x

def helper(x, power=2):
    return [np.sin(v) ** power for v in x] or helper([1])

@functools.cache
def offset():
    return 7

def run(seed):
    return {"value": helper([RATE * Net()(seed) + offset()])}
"""


def define_function(source):
    """Return a function as if it had been typed into a notebook."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["run"]


def make_layer(gate="ry", observable="Z", backend=None, weight=0.5):
    circuit = QuantumCircuit(1)
    getattr(circuit, gate)(Parameter("x") * Parameter("w"), 0)
    return qphn.QuantumLayer(circuit, observable, initial_weights=[weight], backend=backend)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.1", "0.2"),
        ("return 7", "return 8"),
        ("power=2", "power=3"),
        ("np.sin", "np.cos"),
        ("return 3", "return 4"),
        ("gain * x", "gain + x"),
        ("width = 2", "width = 3"),
    ],
)
def test_cache_key_changes_with_reached_code(old, new):
    assert compute_cache_key(define_function(SOURCE)) == compute_cache_key(
        define_function("# a comment, which moves every line\n" + SOURCE)
    )
    assert compute_cache_key(define_function(SOURCE)) != compute_cache_key(
        define_function(SOURCE.replace(old, new))
    )


def test_cache_key_distinguishes_values():
    def make_closure(value):
        return lambda: value

    shared, array = nn.Linear(1, 1), np.zeros(10_000)
    values = [
        *(1, 1.0, True, "1", [1], (1,), [[1], 2], [[1, 2]], {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        *(array, array.reshape(100, 100), array.astype(np.float32), np.eye(1, 10_000, 5000)[0]),
        *(make_closure(1), make_closure(2), np.sin, np.cos, torch.relu, torch.tanh),
        *(partial(models.phn, output="tanh"), partial(models.phn, output="sigmoid")),
        *(nn.Sequential(shared, shared), nn.Sequential(shared, copy.deepcopy(shared))),
        *(
            make_layer(),
            make_layer("rx"),
            make_layer(observable="X"),
            make_layer(weight=0.6),
            make_layer().double(),
        ),
        make_layer(backend=qphn.Simulator(noise="fake_lima")),
        make_layer(backend=qphn.Simulator(noise="fake_lima", resilience=1)),
        make_layer(backend=qphn.Simulator(seed=1)),
        make_layer().requires_grad_(False),
        *(
            make_layer(backend=qphn.Simulator(shots, seed=seed))
            for shots, seed in ((10, 0), (10, 1), (20, 0))
        ),
        *parse_noise_options(["readout=0.1", "readout=0.2", "depolarizing=0.1", "depolarizing=0.2"]).values(),
        *parse_noise_options(["fake_manila", "fake_lima"]).values(),
    ]
    assert len(set(map(compute_cache_key, values))) == len(values)


def test_cache_key_changes_with_calibration():
    def compute_keys():
        return compute_cache_key(parse_noise_options(device)), compute_cache_key(qphn.Simulator(noise=device))

    device = copy.deepcopy(qphn.fake_device("fake_manila"))
    keys = compute_keys()
    assert compute_keys() == keys
    device.target["measure"][(0,)].error += 0.01
    assert set(compute_keys()).isdisjoint(keys)


def test_cache_key_is_equal_in_another_process(tmp_path):
    x = np.linspace(0, 30, 60)[:, None]
    qphn.save(qphn.PHNRegressor(max_periods=1).fit(x, np.sin(x[:, 0])), tmp_path / "regressor.qphn")
    qphn.save(qphn.PHNClassifier(max_periods=1).fit(x, np.sin(x[:, 0]) > 0), tmp_path / "classifier.qphn")
    script = f"""
import torch, qphn
from qphn.studies.noise_options import parse_noise_options
from qphn.studies.evaluation import ModelEvaluation
from qphn.sweeps.keys import compute_cache_key
torch.manual_seed(0)
evaluation = ModelEvaluation.from_model(qphn.paper.models.phn(2), [[0.5, 1]])
sources = parse_noise_options(["fake_manila", "depolarizing=0.1+readout=0.1"])
estimators = [qphn.load(path) for path in {sorted(map(str, tmp_path.iterdir()))!r}]
key = compute_cache_key([evaluation, estimators, sources, qphn.paper.trials_of("2d")])
"""
    exec(script, namespace := {})
    process = subprocess.run([sys.executable, "-c", f"{script}print(key)"], capture_output=True, text=True)
    assert process.stdout.strip() == namespace["key"], process.stderr


def test_cache_key_ignores_backend_usage():
    layer = make_layer()
    key = compute_cache_key(layer)
    layer(torch.zeros(3, 1))
    assert layer.backend.usage.circuit_count == 3
    assert compute_cache_key(layer) == key
