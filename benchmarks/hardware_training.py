"""Packing and training within a budget on fake devices: QPU seconds and errors. Nothing here is timed.

python -m benchmarks.hardware_training packing
python -m benchmarks.hardware_training training [--tasks 1d 2d] [--device fake_fez] [--seeds 5] [--loopback]
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np
import torch
lazy import pytest_socket

import qphn
from qphn.jobs.run import Run
lazy from tests.loopback import start_server

BUDGETS = {"1d": 60, "2d": 200, "4q": 600, "4q-wide": 600, "shifted-1d": 60}


def build_task(name: str, seed: int) -> tuple[torch.nn.Module, np.ndarray, np.ndarray]:
    """Return a model with random weights, its inputs and its targets."""
    torch.manual_seed(seed)
    if name == "1d":
        data = qphn.paper.datasets.one_dimensional()
        return qphn.paper.models.phn(), data.x, data.y
    if name == "2d":
        data = qphn.paper.datasets.two_dimensional()
        return qphn.paper.models.phn(2), data.x, data.y
    if name == "shifted-1d":  # a target that is not the paper's: another phase and amplitude, and a kink
        x = np.linspace(-np.pi, np.pi, 100)[:, None]
        return qphn.paper.models.phn(), x, 0.7 * np.cos(x - 2) + 0.15 * abs(x)
    teacher, student = (
        qphn.QuantumLayer(qphn.reuploading(4, layers=2, entanglement="linear"), "IZII") for _ in range(2)
    )
    inputs = (2 * torch.rand(256, 4) - 1) * (np.pi if name == "4q-wide" else 1)
    return student, inputs.numpy(), teacher(inputs).detach().numpy()


def train_model(name: str, seed: int, device: str) -> tuple[float, float, dict[str, int]]:
    """Run a spec that gives only a budget; return the exact MSE, the QPU seconds and the schedule."""
    model, x, y = build_task(name, seed)
    with tempfile.TemporaryDirectory() as directory:
        qphn.save(model, Path(directory, "model.qphn"))
        header = ",".join([*(f"x{index}" for index in range(x.shape[1])), "y"])
        np.savetxt(Path(directory, "data.csv"), np.hstack([x, y]), delimiter=",", header=header, comments="")
        (spec := Path(directory, "train.toml")).write_text(
            f'kind = "train"\nmodel = "model.qphn"\ndata = "data.csv"\ntarget = "y"\ndevice = "{device}"\n'
            f'copies = "auto"\nbudget = {BUDGETS[name]}\nseed = {seed}\n'
        )
        status = qphn.jobs.submit(spec, wait=True)
        run = Run(spec)  # collect would decode every round again
        trained = run.workload.load_model(run.workload.completed_count)
    errors = trained(torch.tensor(x).float()).detach().numpy() - y
    return float(np.mean(errors**2)), status.spent, run.journal.state.schedule


def print_training(names: list[str], device: str, seed_count: int) -> None:
    print(
        "| task | device | budget | QPU seconds | rounds | rows | shots | median MSE | worst MSE | each "
        "seed |"
    )
    for name in names:
        errors, seconds, (schedule, *_) = zip(
            *(train_model(name, seed, device) for seed in range(seed_count)), strict=True
        )
        cells = [
            name,
            device,
            BUDGETS[name],
            f"{max(seconds):.0f}",
            *(schedule[key] for key in ("rounds", "batch_size", "shots")),
        ]
        cells += [
            f"{np.median(errors):.2g}",
            f"{max(errors):.2g}",
            " ".join(f"{error:.2g}" for error in errors),
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_packing(device: str) -> None:
    print("| qubits | copies | one copy, s | packed, s | ratio | RMS error, one copy | RMS error, packed |")
    for qubit_count in (1, 2, 4):
        torch.manual_seed(0)
        layer = qphn.QuantumLayer(
            qphn.reuploading(qubit_count, layers=2, entanglement="linear"), "Z".rjust(qubit_count, "I")
        )
        x = 2 * np.pi * torch.rand(2000, qubit_count)
        backends = [
            qphn.Runtime(device, 4096, 10_000, resilience=1, copies=copies, seed=0) for copies in (1, "auto")
        ]
        errors = [
            (qphn.with_backend(layer, backend)(x) - layer(x)).square().mean().sqrt().item()
            for backend in backends
        ]
        unpacked, packed = (backend.spent for backend in backends)
        copy_count = qphn.jobs.plan(layer, x, device, resilience=1, copies="auto").copies
        cells = [qubit_count, copy_count, f"{unpacked:.0f}", f"{packed:.0f}", f"{unpacked / packed:.0f}"]
        print("|", " | ".join(map(str, cells + [f"{error:.4f}" for error in errors])), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["packing", "training"])
    parser.add_argument("--tasks", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--device", default="fake_kingston")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--loopback", action="store_true", help="go through the tests' server on 127.0.0.1")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        device = arguments.device
        if arguments.loopback:
            pytest_socket.socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
            server = stack.enter_context(
                start_server(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )
            device = device.replace("fake", "ibm")
            server.device_names = [device]
            server.at_once = True
            server.noisy_readout = True
            server.quota = 10**6
        if arguments.table == "packing":
            print_packing(device)
        else:
            print_training(arguments.tasks, device, arguments.seeds)


if __name__ == "__main__":
    main()
