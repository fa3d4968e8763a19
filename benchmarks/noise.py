"""Training steps with shots and noise, beside an earlier checkout and PennyLane's ``default.mixed``.

Run ``python benchmarks/noise.py CHECKOUT``, where ``git worktree add CHECKOUT adb7e09`` made the checkout.
A step is forward, MSE and backward, in float64.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from qiskit.circuit.library import efficient_su2, z_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from timing import print_header, print_row
lazy import pennylane as qml

import qphn

SHOTS, LAYER_COUNT, DEPOLARISING_STRENGTH = 1024, 3, 0.01
# Qubits, rows and noise. On fake_kingston a ring of 8 takes 12 qubits, and an hour in the checkout.
CASES = [(4, 64, "fake_kingston"), (6, 32, "fake_kingston"), (8, 8, "depolarising")]
OUTPUTS = ["Z on one qubit", "mean of Z", "Z on each qubit"]
MODES = {"noise": (None, True), "noise and shots": (SHOTS, True), "shots": (SHOTS, False)}


def time_call(call, seconds=0.25):
    """Return the milliseconds of the fastest call within ``seconds``, or else of the only one."""
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def make_noise(name):
    """Return a device's name, readout error, or depolarising noise on both qubits of each CX."""
    model = NoiseModel()
    if name == "readout":
        model.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.05, 0.95]]))
    elif name == "depolarising":
        error = depolarizing_error(DEPOLARISING_STRENGTH, 1)
        model.add_all_qubit_quantum_error(error.tensor(error), "cx")
    else:
        return name
    return model


def make_layer(circuit, outputs, backend):
    n = circuit.num_qubits
    each = [SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], n) for qubit in range(n)]
    observables = dict(zip(OUTPUTS, [each[:1], [sum(each) / n], each], strict=True))[outputs]
    torch.manual_seed(0)
    return qphn.QuantumLayer(circuit, observables, backend=backend, dtype=torch.float64)


def make_inputs(row_count, feature_count):
    return torch.tensor(np.random.default_rng(0).uniform(-3, 3, (row_count, feature_count)))


def make_step(predict, weight, x):
    """Return a function that returns the gradient of the MSE."""
    return lambda: torch.autograd.grad(((predict(x) - 0.5) ** 2).mean(), weight)[0]


def time_layer(layer, row_count, *, seconds=0.25):
    """Return the milliseconds of a forward pass and of a step."""
    x = make_inputs(row_count, layer.neural_network.num_inputs)
    step = make_step(layer, layer.weight, x)
    with torch.no_grad():
        layer(x)
        forward = time_call(lambda: layer(x), seconds / 2)
    if forward < 2:  # the first step may compile; a slower case reuses the kernels of a faster one
        step()
    return forward, time_call(step, seconds)


def time_cases():
    """Time every case with the imported qphn."""
    times = {}
    for num_qubits, row_count, noise in CASES:
        for outputs in OUTPUTS:
            for mode, (shots, is_noisy) in MODES.items():
                backend = qphn.Simulator(shots, make_noise(noise) if is_noisy else None, seed=0)
                layer = make_layer(qphn.reuploading(num_qubits, num_qubits, LAYER_COUNT), outputs, backend)
                label = f"{num_qubits}, {row_count} | {outputs} | {mode}"
                times[label] = time_layer(layer, row_count)
    return times


def compare_with_checkout(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, __file__, str(checkout), "--worker"]
    earlier = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    print_header("qubits, rows", "outputs", "with", "step, ms", "step speed-up", "forward speed-up")
    for label, (forward, step) in time_cases().items():
        print_row(label, step, earlier[label][1] / step, earlier[label][0] / forward)


def make_pennylane_step(layer, x):
    """Return the step of ``layer`` on ``default.mixed``, with backpropagation and broadcast rows."""
    qnn, circuit = layer.neural_network, layer.circuit
    gates = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "cx": qml.CNOT}

    @qml.qnode(
        qml.device("default.mixed", wires=circuit.num_qubits), interface="torch", diff_method="backprop"
    )
    def predict(x):
        values = dict(zip([*qnn.input_params, *qnn.weight_params], [*x.T, *layer.weight], strict=True))
        for item in circuit.data:
            wires = [circuit.find_bit(qubit).index for qubit in item.qubits]
            gates[item.name](*(values[parameter] for parameter in item.params), wires=wires)
            for wire in wires if item.name == "cx" else ():
                qml.DepolarizingChannel(0.75 * DEPOLARISING_STRENGTH, wire)
        return [qml.expval(qml.Z(wire)) for wire in range(qnn.output_shape[0])]

    return make_step(lambda x: torch.stack(predict(x), dim=1), layer.weight, x)


def compare_with_pennylane():
    print_header("qubits, rows", "outputs", "exact depolarised step, ms", "default.mixed ÷ qphn")
    for num_qubits, row_count, _ in CASES:
        for outputs in OUTPUTS[::2]:
            backend = qphn.Simulator(noise=make_noise("depolarising"))
            layer = make_layer(qphn.reuploading(num_qubits, num_qubits, LAYER_COUNT), outputs, backend)
            x = make_inputs(row_count, num_qubits)
            steps = make_step(layer, layer.weight, x), make_pennylane_step(layer, x)
            torch.testing.assert_close(*(step() for step in steps), rtol=0, atol=1e-7)
            actual, peer = map(time_call, steps)
            print_row(f"{num_qubits}, {row_count}", outputs, actual, peer / actual)


def compare_readout_with_shots():
    print_header("qubits, rows", "outputs", "step with shots, ms", "with readout error too ÷ that")
    for num_qubits, row_count in [(4, 64), (8, 64), (12, 8)]:
        for outputs in OUTPUTS[::2]:
            circuit = qphn.reuploading(num_qubits, num_qubits, LAYER_COUNT)
            plain, readout = (
                time_layer(make_layer(circuit, outputs, qphn.Simulator(SHOTS, noise, seed=0)), row_count)[1]
                for noise in (None, make_noise("readout"))
            )
            print_row(f"{num_qubits}, {row_count}", outputs, plain, readout / plain)


def time_wide_circuits():
    print_header(
        "two depolarised CX ladders, 16 rows", "outputs", "compilation, ms", "forward, ms", "step, ms"
    )
    # In this order of the CX gates, every qubit is in the light cone of qubit 0.
    ansatz = efficient_su2(100, reps=2, entanglement=[(qubit + 1, qubit) for qubit in reversed(range(99))])
    circuit = z_feature_map(100, reps=1).compose(ansatz)
    for shots, outputs in [(None, OUTPUTS[0]), (SHOTS, OUTPUTS[0]), (None, OUTPUTS[2]), (SHOTS, OUTPUTS[1])]:
        start = time.perf_counter()
        layer = make_layer(circuit, outputs, qphn.Simulator(shots, make_noise("depolarising"), seed=0))
        compilation = 1e3 * (time.perf_counter() - start)
        label = f"100 qubits, {f'{shots} shots' if shots else 'exact'}"
        print_row(label, outputs, compilation, *time_layer(layer, 16))


def time_trajectories():
    print_header("Aer, two depolarised CX ladders, 1 row, 1,024 shots", "qubits", "forward, ms")
    for method, num_qubits in [
        ("statevector", 12),
        ("matrix_product_state", 12),
        ("matrix_product_state", 20),
    ]:
        circuit = z_feature_map(num_qubits, reps=1).compose(efficient_su2(num_qubits, reps=2))
        layer = make_layer(circuit, OUTPUTS[2], qphn.Aer(SHOTS, make_noise("depolarising"), 0, method=method))
        x = make_inputs(1, num_qubits)
        print_row(method, num_qubits, time_call(lambda layer=layer, x=x: layer(x)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the root of the earlier checkout")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not (arguments.checkout / "qphn" / "__init__.py").is_file():
        parser.error(f"{arguments.checkout} has no qphn package")
    if arguments.worker:
        assert Path(qphn.__file__).is_relative_to(arguments.checkout.resolve()), qphn.__file__
        json.dump(time_cases(), sys.stdout)
        return
    compare_with_checkout(arguments.checkout)
    compare_with_pennylane()
    compare_readout_with_shots()
    time_wide_circuits()
    time_trajectories()


if __name__ == "__main__":
    main()
