"""``AdaptiveShots()`` against the best fixed shot count, at equal total shots.

Run ``python benchmarks/shot_budgets.py [BUDGET ...]``. It measures losses, not times.
"""

import sys

import numpy as np
import torch
from sklearn.datasets import load_iris
from timing import print_header, print_row
from torch import nn

import qphn
from qphn import paper, studies

FIXED_SHOTS = (3, 10, 30, 100, 300, 1000)
METHODS = {str(shots): {"shots": shots} for shots in FIXED_SHOTS} | {
    "adaptive": {"shots": qphn.AdaptiveShots()}
}
MAX_EPOCHS = 2000


def build_circuit():
    return qphn.QuantumLayer(qphn.reuploading(4, layers=2, entanglement="linear"), "IZII")


def build_classifier():
    layer = qphn.QuantumLayer(qphn.reuploading(2, 4), ["IZ", "ZI"])
    return nn.Sequential(layer, nn.Linear(2, 3))


def compute_cross_entropy(logits, labels):
    return nn.functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(labels)).item()


def make_tasks():
    """Return each task's arguments of ``compare_training_methods``."""
    torch.manual_seed(100)
    data_1d, data_2d = paper.datasets.one_dimensional(), paper.datasets.two_dimensional()
    x = np.random.default_rng(0).uniform(-np.pi, np.pi, (32, 4))
    y = build_circuit()(torch.from_numpy(x)).detach()
    features, labels = (array[::3] for array in load_iris(return_X_y=True))
    return {
        "the paper's 1D PHN": {"model": paper.models.phn, "x": data_1d.x, "y": data_1d.y},
        "the same, on `fake_manila`": {
            "model": paper.models.phn,
            "x": data_1d.x,
            "y": data_1d.y,
            "noise": "fake_manila",
        },
        "the paper's 2D circuit": {"model": lambda: paper.models.quantum(2), "x": data_2d.x, "y": data_2d.y},
        "4 qubits, fitted to a copy": {"model": build_circuit, "x": x, "y": y},
        "a serial classifier on iris": {
            "model": build_classifier,
            "x": (features - features.mean(axis=0)) / features.std(axis=0) / 2,
            "y": labels,
            "metric": compute_cross_entropy,
            "training": {"classical_lr": 0.01},
        },
    }


if __name__ == "__main__":
    for budget in [int(float(argument)) for argument in sys.argv[1:]] or [10**7]:
        print_header(f"median loss after {budget:,} shots", *METHODS, "adaptive / best fixed")
        for name, task in make_tasks().items():
            table = studies.compare_training_methods(
                **task, shot_budget=budget, methods=METHODS, epochs=MAX_EPOCHS, jobs=1
            )
            losses = table.groupby("method", sort=False)["metric" if "metric" in task else "mse"].median()
            print_row(name, *losses, losses["adaptive"] / losses.drop("adaptive").min())
