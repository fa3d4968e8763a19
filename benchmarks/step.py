"""A training step through ``QuantumLayer`` beside its peers, on six shapes and on other circuits."""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import torch
from peers.in_torch import make_pennylane_step, make_qiskit_ml_step
from timing import print_header, print_row, time_fastest_call
from workloads import EXTREME_SHAPES, FAMILIES, FAMILY_SIZES, SHAPES, make_standard_workload

lazy from qphn.plots.style import prepare_axes

PEER_TIMEOUT_SECONDS = 300


def check_peer_timing(reference, peer, tolerance=1e-9):
    """Check a peer's loss and gradient against qphn's, given both timings, and return the peer's seconds."""
    for expected, actual in zip(reference[2], peer[2], strict=True):
        actual = torch.as_tensor(actual, dtype=torch.float64)
        np.testing.assert_allclose(actual.detach(), expected.detach(), atol=tolerance)
    return peer[0]


def time_pennylane(workload, reference, lightning_python, seconds=1.0):
    """Time both devices, except for one that would take minutes or gigabytes."""
    times = {}
    if workload.rows * 2**workload.circuit.num_qubits * len(workload.circuit) < 3e8:
        steps = [make_pennylane_step(workload, "default.qubit", fuse) for fuse in (False, True)]
        times["default.qubit"] = min(
            check_peer_timing(reference, time_fastest_call(step, seconds)) for step in steps
        )
    if lightning_python and workload.rows <= 1000:
        timing = time_in_subprocess("lightning.qubit", lightning_python, workload, seconds)
        times |= {"lightning.qubit": check_peer_timing(reference, timing)} if timing else {}
    return times


def time_in_subprocess(peer_name, python, workload, seconds=1.0):
    """Time a peer with the interpreter ``python``. Return ``None`` after ``PEER_TIMEOUT_SECONDS``."""
    arrays = {"x": workload.x.tolist(), "y": workload.y.tolist(), "w": workload.w.tolist()}
    options = {"input_gradients": workload.input_gradients, "seconds": seconds}
    job = json.dumps(workload.describe_circuit() | arrays | options)
    command = [python, Path(__file__).parent / "peers" / "external.py", peer_name]
    try:
        output = subprocess.check_output(command, input=job, text=True, timeout=PEER_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    return json.loads(output.splitlines()[-1])


def compare_shapes(options):
    interpreters = {"MindQuantum": options.mindquantum, "TensorCircuit-NG": options.tensorcircuit}
    columns, first_call_seconds = [], dict.fromkeys(SHAPES)
    for shape in SHAPES:
        workload = make_standard_workload(*shape)
        reference = time_fastest_call(workload.make_qphn_step(), 2)
        times = {"qphn": reference[0]} | time_pennylane(workload, reference, options.lightning)
        if shape in SHAPES[:2]:
            times["Qiskit Machine Learning"] = check_peer_timing(
                reference, time_fastest_call(make_qiskit_ml_step(workload), 0), 1e-5
            )
        for name, python in interpreters.items():
            if python and (timing := time_in_subprocess(name, python, workload)):
                times[name] = check_peer_timing(reference, timing)
                if name == "TensorCircuit-NG":
                    first_call_seconds[shape] = timing[1]
        columns.append(times)
    labels = [", ".join(map(str, shape)) for shape in SHAPES]
    ratios = {
        name: [c[name] / c["qphn"] if name in c else None for c in columns] for name in list(columns[0])[1:]
    }
    print_header("qubits, layers, rows", *labels)
    print_row("qphn, ms", *(1e3 * column["qphn"] for column in columns))
    for name, row in ratios.items():
        print_row(f"{name} ÷ qphn", *row)
    if options.tensorcircuit:
        print_row("TensorCircuit-NG's first call, s", *first_call_seconds.values())
    if options.plot:
        plot_ratios(labels, ratios, options.plot)


def plot_ratios(labels, ratios, path):
    ax = prepare_axes(None, "qubits, layers, rows", "the peer's time ÷ qphn's")
    for name, row in ratios.items():
        ax.semilogy(labels, np.array(row, dtype=float), "o-", label=name)
    ax.axhline(1, color="black", linewidth=0.8)
    ax.legend(frameon=False, loc="upper right")
    ax.figure.savefig(path, dpi=110)


def measure_speedup(workload, options):
    """Return the time of PennyLane's faster device, divided by qphn's."""
    reference = time_fastest_call(workload.make_qphn_step(), 0.4)
    times = time_pennylane(workload, reference, options.lightning, 0.2)
    return min(times.values()) / reference[0] if times else None


def compare_circuits(options):
    print_header("PennyLane ÷ qphn at qubits, rows", *(f"{n}, {rows}" for n, rows in FAMILY_SIZES))
    for name, make_workload in FAMILIES.items():
        print_row(name, *(measure_speedup(make_workload(*size), options) for size in FAMILY_SIZES))


def compare_extremes(options):
    print_header("qubits, layers, rows", *(f"{n}, {layers}, {rows}" for n, layers, rows in EXTREME_SHAPES))
    print_row(
        "PennyLane ÷ qphn",
        *(measure_speedup(make_standard_workload(*size), options) for size in EXTREME_SHAPES),
    )


if __name__ == "__main__":
    tables = {"shapes": compare_shapes, "circuits": compare_circuits, "extremes": compare_extremes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables, default="shapes")
    parser.add_argument("--lightning", metavar="PYTHON", help="the Python of a venv with pennylane and sympy")
    parser.add_argument("--mindquantum", metavar="PYTHON", help="the Python of a venv with mindquantum")
    parser.add_argument(
        "--tensorcircuit", metavar="PYTHON", help="the Python of a venv with tensorcircuit-ng and jax"
    )
    parser.add_argument("--plot", metavar="PNG")
    arguments = parser.parse_args()
    if arguments.table != "shapes" and not arguments.lightning:
        parser.error(f"{arguments.table} compares with PennyLane's faster device, so it requires --lightning")
    torch.set_default_dtype(torch.float64)
    tables[arguments.table](arguments)
