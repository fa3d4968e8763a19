"""A training step on a GPU beside the CPU engine and two peers. Every result is checked against the CPU's."""

import argparse
import contextlib
import json
import select
import subprocess
import sys
import time
from pathlib import Path

import torch
from peers.in_torch import make_pennylane_step
from timing import format_number, print_header, print_row, time_fastest_call
from workloads import FAMILIES, make_standard_workload

# qubits, layers, rows
SHAPES = [(4, 3, 131072), (8, 4, 8192), (12, 4, 512), (16, 4, 32), (20, 4, 2), (28, 4, 1)]
DEEP_SHAPE = (20, 100, 256)
FAMILY_SHAPE = (10, 1024)  # qubits, rows
MAX_PEER_QUBITS = 20  # both peers store a state for each gate, which at 28 qubits would take over 1,000 GiB
TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-9}
TIMING_SECONDS = 0.4
COMPILE_TIMEOUT_SECONDS = 300


def check_results(actual, expected, dtype):
    """Assert that a loss and a gradient each differ from the expected by a small relative norm."""
    for value, reference in zip(actual, expected, strict=True):
        value, reference = (torch.as_tensor(v).detach().cpu().double() for v in (value, reference))
        error = ((value - reference).norm() / reference.norm()).item()
        assert error < TOLERANCES[dtype], f"relative error {error:.1e} in {dtype}"


def time_gpu_step(step, expected, dtype):
    """Return the milliseconds from the start of a step until the GPU is idle."""

    def run_step():
        results = step()
        torch.cuda.synchronize()
        return results

    run_step()  # compiles
    seconds, _, results = time_fastest_call(run_step, TIMING_SECONDS)
    check_results(results, expected, dtype)
    return 1e3 * seconds


def make_gpu_step(workload, dtype):
    layer = workload.make_layer(dtype=dtype).cuda()
    with torch.device("cuda"):
        return workload.make_step(layer, layer.weight)


def capture_graph(step):
    """Return a step that replays ``step`` from a CUDA graph."""
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step()

    def replay_graph(step=step):  # the graph reads the tensors of `step`, so it must stay alive
        graph.replay()
        return results

    return replay_graph


def time_qphn(workload):
    """Return the milliseconds of each way of running qphn, and the loss and gradient on the CPU."""
    seconds, _, expected = time_fastest_call(workload.make_qphn_step(), TIMING_SECONDS)
    step, captured_step = (make_gpu_step(workload, torch.float32) for _ in range(2))
    times = {
        "float32": time_gpu_step(step, expected, torch.float32),
        "graph": time_gpu_step(capture_graph(captured_step), expected, torch.float32),
        "float64": time_gpu_step(make_gpu_step(workload, torch.float64), expected, torch.float64),
        "cpu": 1e3 * seconds,
    }
    torch.cuda.empty_cache()
    return times, expected


def time_pennylane(workload, expected):
    """Return the milliseconds of ``default.qubit`` on CUDA tensors, with or without fused rotations."""
    with torch.device("cuda"):
        steps = [make_pennylane_step(workload, "default.qubit", fuse) for fuse in (False, True)]
    milliseconds = min(time_gpu_step(step, expected, torch.float64) for step in steps)
    torch.cuda.empty_cache()
    return milliseconds


def describe_job(workload):
    circuit, gates = workload.circuit, []
    for item in circuit.data:
        source = [item.params[0].vector.name, item.params[0].index] if item.params else ["", 0]
        gates.append([item.name, [circuit.find_bit(qubit).index for qubit in item.qubits], *source])
    arrays = {"x": workload.x.tolist(), "y": workload.y[:, 0].tolist(), "w": workload.w.tolist()}
    return json.dumps({"num_qubits": circuit.num_qubits, "gates": gates, **arrays})


@contextlib.contextmanager
def compile_tensorcircuit(python, workloads):
    """Compile the workloads in parallel, and yield each one's waiting process unless it timed out."""
    command = [python, Path(__file__).parent / "peers" / "tensorcircuit_cuda.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = {shape: subprocess.Popen(command, **pipes) for shape in workloads if python}
    try:
        for shape, process in processes.items():
            print(describe_job(workloads[shape]), file=process.stdin, flush=True)
        deadline, compiled = time.monotonic() + COMPILE_TIMEOUT_SECONDS, {}
        for shape, process in processes.items():
            if select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                assert process.stdout.readline() == "compiled\n", f"TensorCircuit-NG failed on {shape}"
                compiled[shape] = process
            else:
                process.kill()
        yield compiled
    finally:
        for process in processes.values():
            process.kill()


def time_tensorcircuit(process, expected):
    seconds, *results = json.loads(process.communicate("\n")[0])
    check_results(results, expected, torch.float32)
    return 1e3 * seconds


def format_ratio(milliseconds, qphn_milliseconds):
    return (
        f"{format_number(milliseconds)} ({format_number(milliseconds / qphn_milliseconds)}×)"
        if milliseconds
        else ""
    )


def print_shapes(options):
    workloads = {shape: make_standard_workload(*shape) for shape in SHAPES}
    peer_workloads = {shape: workloads[shape] for shape in SHAPES if shape[0] <= MAX_PEER_QUBITS}
    with compile_tensorcircuit(
        options.tensorcircuit, peer_workloads if options.tensorcircuit else {}
    ) as jobs:
        qphn_columns = "float32", "float32, CUDA graph", "float64", "CPU, float64"
        print_header("qubits, layers, rows", *qphn_columns, "PennyLane, float64", "TensorCircuit-NG, float32")
        for shape, workload in workloads.items():
            times, expected = time_qphn(workload)
            pennylane_time = shape in peer_workloads and time_pennylane(workload, expected)
            tensorcircuit_time = shape in jobs and time_tensorcircuit(jobs[shape], expected)
            print_row(
                ", ".join(map(str, shape)),
                *times.values(),
                format_ratio(pennylane_time, times["float64"]),
                format_ratio(tensorcircuit_time, times["float32"]),
            )


def print_families(_):
    print_header("circuit", "float32", "float32, CUDA graph", "float64", "CPU, float64", "PennyLane, float64")
    for name, make_workload in FAMILIES.items():
        workload = make_workload(*FAMILY_SHAPE)
        times, expected = time_qphn(workload)
        print_row(name, *times.values(), format_ratio(time_pennylane(workload, expected), times["float64"]))


def print_throughput(_):
    workload, (_, layer_count, row_count) = make_standard_workload(*DEEP_SHAPE), DEEP_SHAPE
    steps = {dtype: make_gpu_step(workload, dtype) for dtype in TOLERANCES}
    expected = steps[torch.float64]()  # the CPU would take minutes
    print_header(f"{DEEP_SHAPE}", "step", "for each row and layer")
    for dtype, step in steps.items():
        milliseconds = time_gpu_step(step, expected, dtype)
        print_row(str(dtype), milliseconds, milliseconds / (layer_count * row_count))


if __name__ == "__main__":
    tables = {"shapes": print_shapes, "families": print_families, "throughput": print_throughput}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=tables, help="by default, all")
    parser.add_argument("--tensorcircuit", metavar="PYTHON", help="a Python with TensorCircuit-NG and JAX")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA device")
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads; milliseconds for a step")
    for name in options.tables or tables:
        tables[name](options)
