"""The cost of the paper: an epoch against a plain MLP's, and all of ``qphn paper`` against the stock stack.

Run ``python benchmarks/paper.py``; with ``--epoch``, only the first part runs.
"""

import subprocess
import sys
import tempfile
import time

import torch
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from timing import print_header, print_row, time_fastest_call, time_interleaved

import qphn
from qphn.paper import datasets, models

EPOCHS = 1000
DATA = datasets.one_dimensional()
X, Y = (torch.tensor(array, dtype=torch.float32) for array in (DATA.x, DATA.y))


def fit_phn():
    qphn.fit(models.phn(), X, Y, EPOCHS, progress=False)


def run_plain_loop(model, epochs, **adam_options):
    optimizer = torch.optim.Adam(model.parameters(), **adam_options)
    for _ in range(epochs):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(X), Y).backward()
        optimizer.step()


def time_epoch():
    runs = {
        "the PHN through `fit`": fit_phn,
        "its MLP in a plain loop": lambda: run_plain_loop(models.classical(), EPOCHS),
        "the same, with fused Adam": lambda: run_plain_loop(models.classical(), EPOCHS, fused=True),
    }
    seconds = time_interleaved(*runs.values(), seconds=0, rounds=3)
    print_header("a 1D epoch", "ms", "the PHN's time over it (target: at most 2, for the plain loop)")
    for name, elapsed in zip(runs, seconds, strict=True):
        print_row(name, 1000 * elapsed / EPOCHS, seconds[0] / elapsed)


def estimate_reference_seconds():
    """Return the seconds of one 1D run on Qiskit Machine Learning, scaled up from its fastest epoch."""
    network = models.quantum().neural_network
    qnn = EstimatorQNN(
        circuit=network.circuit,
        input_params=network.input_params,
        weight_params=network.weight_params,
        estimator=StatevectorEstimator(),
        default_precision=0,
    )
    model = qphn.PHN(TorchConnector(qnn), models.classical())
    return EPOCHS * time_fastest_call(lambda: run_plain_loop(model, 1))[0]


def time_paper_command():
    reference_seconds = estimate_reference_seconds()
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-c", "from qphn.cli import main; main()", "paper", "--jobs", "2"]
        start = time.perf_counter()
        subprocess.run([*command, "--out", output_directory], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
    print_header("run", "seconds", "over the target of 300", "over one stock 1D run")
    print_row("`qphn paper --jobs 2`", seconds, seconds / 300, seconds / reference_seconds)
    print_row("one 1D run on the stock stack, scaled up from an epoch", reference_seconds, None, 1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    time_epoch()
    if "--epoch" not in sys.argv:
        time_paper_command()
