"""Each public interface on small and large inputs; scaling, threads, precision and cold starts."""

import argparse
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from qiskit.circuit import library
from qiskit.quantum_info import random_pauli_list
from timing import print_header, print_row, time_fastest_call, time_interleaved
from workloads import FAMILIES, Workload, make_single_qubit_observables, make_standard_workload

import qphn

INTERFACE_SIZES = [(2, 1), (2, 100), (2, 100_000), (10, 256)]  # qubits, rows
THREAD_SHAPES = [(8, 4, 4096), (12, 4, 256), (16, 4, 16), (100, 2, 256), (20, 4, 4), (20, 4, 1)]
EXIT_WITHOUT_SHUTDOWN = "; import os; os._exit(0)"


def build_calls(workload, directory):
    """Return a function for each public interface, by name."""
    layer, x, path = workload.make_layer(), torch.tensor(workload.x), Path(directory) / "model.qphn"
    qnn, n = layer.neural_network, len(workload.inputs)
    model = qphn.PHN(workload.make_layer(), qphn.mlp(n, [64], 1)).double()
    qphn.save(model, path)
    device = qphn.fake_device("fake_guadalupe")

    def compute_second_derivative():
        inputs = x.clone().requires_grad_()
        (first,) = torch.autograd.grad(layer(inputs).sum(), inputs, create_graph=True)
        return torch.autograd.grad(first.square().sum(), layer.weight)

    forward, shots = torch.no_grad()(layer), torch.no_grad()(workload.make_layer(qphn.Simulator(1024)))
    return {
        "a step in float64": workload.make_qphn_step(),
        "a step in float32": workload.make_qphn_step(dtype=torch.float32),
        "forward alone": lambda: forward(x),
        "the QNN's forward": lambda: qnn.forward(workload.x, workload.w),
        "the QNN's backward": lambda: qnn.backward(workload.x, workload.w),
        "a second derivative": compute_second_derivative,
        "ten epochs of `fit` with an MLP": lambda: qphn.fit(model, x, workload.y, 10, progress=False),
        "forward with 1,024 shots": lambda: shots(x),
        "building and compiling a layer": lambda: workload.make_layer(qphn.Simulator()),
        "`save`": lambda: qphn.save(model, path),
        "`load`": lambda: qphn.load(path),
        "`jobs.plan`": lambda: qphn.jobs.plan(model, x, device),
    }


def time_interfaces():
    with tempfile.TemporaryDirectory() as directory:
        columns = [
            {
                name: time_fastest_call(call, 0.3)[0]
                for name, call in build_calls(FAMILIES["trainable scales"](*size), directory).items()
            }
            for size in INTERFACE_SIZES
        ]
    print_header("÷ a step in float64, at qubits, rows", *(f"{n}, {rows}" for n, rows in INTERFACE_SIZES))
    print_row("that step, ms", *(1e3 * column["a step in float64"] for column in columns))
    for name in list(columns[0])[1:]:
        print_row(name, *(column[name] / column["a step in float64"] for column in columns))


def make_shallow_workload(n):
    ansatz = library.efficient_su2(n, reps=2, entanglement="pairwise")
    return Workload(library.z_feature_map(n, reps=1).compose(ansatz), 64, make_single_qubit_observables(n))


def build_spectrum_call(layers):
    layer = Workload(qphn.reuploading(1, 1, layers), 1).make_layer()
    return lambda: qphn.spectrum(layer)


def make_many_output_workload(output_count):
    observables = list(random_pauli_list(8, output_count, seed=1, phase=False))
    return Workload(qphn.reuploading(8, 8, 2), 256, observables)


# Each function takes a factor on the size, and returns the call to time.
SCALING_CASES = {
    "rows, from 10,000": lambda k: make_standard_workload(4, 3, 10_000 * k).make_qphn_step(),
    "layers, from 10": lambda k: make_standard_workload(8, 10 * k, 256).make_qphn_step(),
    "outputs, from 30": lambda k: make_many_output_workload(30 * k).make_qphn_step(),
    "qubits at shallow depth, from 100": lambda k: make_shallow_workload(100 * k).make_qphn_step(),
    "qubits in two rings of CX, from 16": lambda k: make_standard_workload(16 * k, 2, 64).make_qphn_step(),
    "layers in `spectrum`, from 5": lambda k: build_spectrum_call(5 * k),
}


def time_scaling():
    print_header("ten times the", "ms before", "times as long")
    for name, case in SCALING_CASES.items():
        before, after = time_interleaved(case(1), case(10))
        print_row(name, 1e3 * before, after / before)


def occupy_core():
    while True:
        pass


def time_on_threads(step, thread_count):
    """Return the mean seconds of a step. The fastest call could miss the time when a core is busy."""
    torch.set_num_threads(thread_count)
    start, call_count = time.perf_counter(), 0
    while time.perf_counter() < start + 0.4:
        step()
        call_count += 1
    return (time.perf_counter() - start) / call_count


def measure_thread_speedup(step, round_count=7):
    step()
    return statistics.median(time_on_threads(step, 1) / time_on_threads(step, 2) for _ in range(round_count))


def time_wide_states():
    print_header(
        "qubits, for 4 layers and 1 row", "two threads, ms", "ns for each amplitude", "one thread ÷ two"
    )
    for num_qubits in range(19, 25):
        step = make_standard_workload(num_qubits, 4, 1).make_qphn_step()
        speedup, seconds = measure_thread_speedup(step, 3), time_fastest_call(step, 0.5)[0]
        print_row(str(num_qubits), 1e3 * seconds, 1e9 * seconds / 2**num_qubits, speedup)


def time_precisions():
    shapes = [(6, 4, 1024), (8, 4, 256), (8, 4, 4096), (12, 4, 64), (16, 4, 16), (20, 4, 1), (8, 20, 256)]
    workloads = {", ".join(map(str, shape)): make_standard_workload(*shape) for shape in shapes}
    for name in ("zz_feature_map, real_amplitudes", "controlled rotations", "RY and CZ"):
        workloads[f"{name} at 10 qubits, 256 rows"] = FAMILIES[name](10, 256)
    print_header("qubits, layers, rows", "float64, ms", "float64 ÷ float32", "largest difference in values")
    for name, workload in workloads.items():
        double, single = time_interleaved(
            workload.make_qphn_step(), workload.make_qphn_step(dtype=torch.float32), seconds=0.2
        )
        layer, x = workload.make_layer(dtype=torch.float32), torch.tensor(workload.x, dtype=torch.float32)
        difference = (layer(x) - layer.double()(x.double())).abs().max().item()
        print_row(name, 1e3 * double, double / single, f"{difference:.0e}")


def time_threads():
    print_header("qubits, layers, rows", "one thread ÷ two", "the same, with a core busy")
    for shape in THREAD_SHAPES:
        step = make_standard_workload(*shape).make_qphn_step()
        idle_speedup = measure_thread_speedup(step)
        busy_process = multiprocessing.get_context("spawn").Process(target=occupy_core)
        busy_process.start()
        try:
            print_row(", ".join(map(str, shape)), idle_speedup, measure_thread_speedup(step))
        finally:
            busy_process.terminate()

    layer, x = make_standard_workload(22, 20, 1).make_layer(qphn.Simulator()), torch.rand(100, 22)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.perf_counter()
    signal.alarm(1)
    try:
        layer(x)
    except KeyboardInterrupt:
        print(f"\nCtrl-C stopped a pass of 22 qubits after {time.perf_counter() - start - 1:.3f} s.")


def build_cold_starts(directory):
    """Return, by name, functions that each run a new process. Later ones read the output of ``qphn fit``."""

    def run_python(code, *arguments, **environment):
        command = [sys.executable, "-c", code, *arguments]
        subprocess.run(command, env=os.environ | environment, cwd=directory, check=True, capture_output=True)

    def make_script_run(code):
        return lambda **environment: run_python(code + EXIT_WITHOUT_SHUTDOWN, **environment)

    def make_compiling_run(code):
        return lambda: make_script_run(code)(NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=directory))

    def make_cli_run(*arguments):
        return lambda: run_python("from qphn.cli import main; main()", *arguments)

    first_pass = "from qphn import QuantumLayer, Simulator, reuploading; import torch; "
    first_pass += "QuantumLayer(reuploading(2), backend=Simulator({}))(torch.ones(2))"
    spec, data = Path(qphn.__file__).parents[1] / "hardware_jobs" / "predict.toml", qphn.data.path("co2")
    return {
        "`import torch, qiskit`": make_script_run("import torch, qiskit"),
        "`import qphn`": make_script_run("import qphn"),
        "`from qphn import PHN, QuantumLayer, fit`": make_script_run(
            "from qphn import PHN, QuantumLayer, fit"
        ),
        "a first forward pass, compiling the kernel": make_compiling_run(first_pass.format("")),
        "the same, from the cache": make_script_run(first_pass.format("")),
        "a first noisy pass, compiling its kernel": make_compiling_run(
            first_pass.format("noise='fake_manila'")
        ),
        "`qphn --help`": make_cli_run("--help"),
        "`qphn demo`": make_cli_run("demo", "--out", "demo", "--overwrite"),
        "`qphn fit` on the demo's series": make_cli_run(
            "fit", data, "--target", "co2", "--out", "co2", "--overwrite"
        ),
        "`qphn predict --ahead 2y`": make_cli_run("predict", "co2", "--ahead", "2y"),
        "`qphn shots`": lambda: make_cli_run(
            "shots", "co2/model.qphn", data, "--out", tempfile.mkdtemp(dir=directory)
        )(),
        "`qphn jobs plan`": make_cli_run("jobs", "plan", spec),
    }


def time_cold_starts():
    with tempfile.TemporaryDirectory() as directory:
        print_header("in a new process", "seconds")
        for name, run_process in build_cold_starts(directory).items():
            print_row(name, time_fastest_call(run_process, 0)[0])


if __name__ == "__main__":
    tables = {
        "calls": time_interfaces,
        "scaling": time_scaling,
        "threads": time_threads,
        "wide": time_wide_states,
        "precision": time_precisions,
        "starts": time_cold_starts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    tables[parser.parse_args().table]()
