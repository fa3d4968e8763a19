"""Physics-informed steps beside PennyLane and TensorCircuit-NG, and the cost of Hessian-vector products.

The model is a linear map from (x, y) to one feature for each qubit, a circuit, and a linear map from the
qubits' ⟨Z⟩ to u. A step is the mean squared residual of an equation, and its gradient by all weights.
"""

import argparse
import functools
import json
import subprocess
from pathlib import Path

import numpy as np
import torch
from equations import EQUATIONS
from peers.in_torch import make_pennylane_step
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from timing import print_header, print_row, time_fastest_call, time_interleaved
from workloads import FAMILIES, Workload, make_single_qubit_observables, make_standard_workload

# The gates on each qubit, the gates on each pair of a ring, and the gate that loads a feature.
LAYERS = {
    "standard": (["rz", "ry", "rz"], ["cx"], "rx"),
    "RY and CZ": (["ry"], ["cz"], "ry"),
    "two-qubit rotations": (["ry"], ["rxx", "rzz"], "rx"),
    "controlled rotations": (["rx", "rz"], ["crx"], "ry"),
}
# qubits, layers, rows
SHAPES = [(3, 2, 256), (4, 3, 256), (6, 4, 128), (8, 4, 64), (10, 2, 32)]
CASES = [
    *(
        (equation, "standard", *shape)
        for equation in ("advection", "advection-diffusion")
        for shape in SHAPES
    ),
    ("eikonal", "controlled rotations", 5, 3, 128),
    ("Burgers", "two-qubit rotations", 5, 3, 128),
    ("Monge-Ampère", "RY and CZ", 5, 3, 128),
    ("Korteweg-de Vries", "RY and CZ", 4, 2, 128),
]
# JAX compiles each case for about half a minute, so by default it runs the extreme shapes and one other case.
DEFAULT_JAX_CASES = [case for case in CASES if case[2] in (3, 10) or case[0] == "Burgers"]


class EquationWorkload(Workload):
    """A layered circuit whose step is that of an equation. A gate is (name, qubits, "x" or "w" or None)."""

    def __init__(self, equation, family, num_qubits, layer_count, row_count):
        rotations, entanglers, encoding = LAYERS[family]
        qubits = range(num_qubits)
        final = [(name, [q], "w") for q in qubits for name in rotations]
        layer = [
            *final,
            *((g, [q, (q + 1) % num_qubits], "w" if "r" in g else None) for q in qubits for g in entanglers),
            *((encoding, [q], "x") for q in qubits),
        ]
        super().__init__(
            build_circuit(num_qubits, layer * layer_count + final),
            row_count,
            make_single_qubit_observables(num_qubits),
        )
        rng = np.random.default_rng(1)
        linear_maps = [rng.uniform(-1, 1, shape) for shape in ((num_qubits, 2), num_qubits, num_qubits)]
        self.job = {
            **{"equation": equation, "num_qubits": num_qubits, "layer_count": layer_count},
            **{"layer": layer, "final": final, "points": self.x[:, :2].tolist()},
            "parameters": [array.tolist() for array in (self.w, *linear_maps)],
        }

    def make_step(self, predict, weight):
        points, input_matrix, input_bias, output_matrix = (
            torch.tensor(values, dtype=torch.float64, requires_grad=True)
            for values in (self.job["points"], *self.job["parameters"][1:])
        )

        def run_step():
            values = predict(torch.nn.functional.linear(points, input_matrix, input_bias)) @ output_matrix

            @functools.cache
            def compute_gradient(axes):
                return torch.autograd.grad(get_derivative(axes).sum(), points, create_graph=True)[0]

            def get_derivative(axes):
                return compute_gradient(axes[:-1])[:, "xy".index(axes[-1])] if axes else values

            loss = EQUATIONS[self.job["equation"]](get_derivative).square().mean()
            gradients = torch.autograd.grad(loss, [weight, input_matrix, input_bias, output_matrix])
            compute_gradient.cache_clear()
            return loss.detach(), *gradients

        return run_step


def build_circuit(num_qubits, gates):
    circuit, features = QuantumCircuit(num_qubits), ParameterVector("x", num_qubits)
    weights = iter(ParameterVector("w", sum(source == "w" for _, _, source in gates)))
    for name, qubits, source in gates:
        angles = [next(weights)] if source == "w" else [features[qubits[0]]] if source else []
        getattr(circuit, name)(*angles, *qubits)
    return circuit


def get_checked_seconds(timing, expected):
    """Return the seconds of a ``time_fastest_call`` result whose loss and gradients equal ``expected``."""
    for actual_array, expected_array in zip(timing[2], expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-8, atol=1e-9)
    return timing[0]


def time_tensorcircuit(python, cases):
    """Return the result of ``time_fastest_call`` for each case, from a process of ``python``."""
    command = [python, Path(__file__).parent / "peers" / "jax_derivatives.py"]
    jobs = json.dumps([EquationWorkload(*case).job for case in cases])
    output = subprocess.run(command, input=jobs, stdout=subprocess.PIPE, text=True, check=True).stdout
    return dict(zip(cases, json.loads(output.splitlines()[-1]), strict=True))


def print_equation_table(python, jax_cases):
    jax_timings = time_tensorcircuit(python, jax_cases) if python else {}
    print_header(
        *("equation", "circuit", "qubits, layers, rows", "qphn, ms", "PennyLane, ms", "ratio"),
        *("TensorCircuit-NG, ms", "ratio", "its compilation, s"),
    )
    for case in CASES:
        (equation, family, *shape), workload = case, EquationWorkload(*case)
        seconds, _, expected = time_fastest_call(workload.make_qphn_step(), 0.5)
        pennylane_seconds = min(
            get_checked_seconds(
                time_fastest_call(make_pennylane_step(workload, "default.qubit", fuse), 0), expected
            )
            for fuse in {False, family == "standard"}
        )
        cells = [1e3 * seconds, 1e3 * pennylane_seconds, pennylane_seconds / seconds, None, None, None]
        if jax_timing := jax_timings.get(case):
            jax_seconds = get_checked_seconds(jax_timing, expected)
            cells[3:] = 1e3 * jax_seconds, jax_seconds / seconds, jax_timing[1]
        print_row(equation, family, ", ".join(map(str, shape)), *cells)


def make_hessian_product(workload):
    """Return a function that multiplies a vector by the Hessian of the plain step's loss, checked once."""
    layer, x, y = workload.make_layer(), torch.tensor(workload.x), torch.tensor(workload.y)
    vector = torch.tensor(np.random.default_rng(1).normal(size=len(workload.w)))

    def compute_gradient(weight, create_graph=False):
        values = (
            layer(x) if weight is layer.weight else torch.func.functional_call(layer, {"weight": weight}, x)
        )
        return torch.autograd.grad(((values - y) ** 2).mean(), weight, create_graph=create_graph)[0]

    def multiply_hessian():
        return torch.autograd.grad(compute_gradient(layer.weight, True), layer.weight, vector)[0]

    plus, minus = (compute_gradient(layer.weight + step * vector) for step in (1e-6, -1e-6))
    torch.testing.assert_close(multiply_hessian(), (plus - minus) / 2e-6, rtol=1e-5, atol=1e-7)
    return multiply_hessian


def print_hessian_table():
    shapes = [(3, 2, 256), (4, 3, 256), (6, 4, 256), (8, 4, 256), (10, 4, 64), (12, 4, 64), (14, 4, 4)]
    workloads = {f"standard, {shape}": make_standard_workload(*shape) for shape in shapes}
    workloads |= {f"{name}, 8 qubits": make(8, 128) for name, make in FAMILIES.items()}
    del workloads["input gradients, 8 qubits"]
    print_header("circuit", "plain step, ms", "Hessian-vector product, ms", "ratio")
    for name, workload in workloads.items():
        plain, product = time_interleaved(
            workload.make_qphn_step(), make_hessian_product(workload), seconds=0.1, rounds=3
        )
        print_row(name, 1e3 * plain, 1e3 * product, product / plain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=["equations", "hessian"], help="by default, both")
    parser.add_argument("--tensorcircuit", metavar="PYTHON", help="the Python of a venv with it and JAX")
    parser.add_argument("--every-case", action="store_true", help="run TensorCircuit-NG on all cases")
    options = parser.parse_args()
    if options.table != "hessian":
        print_equation_table(options.tensorcircuit, CASES if options.every_case else DEFAULT_JAX_CASES)
    if options.table != "equations":
        print_hessian_table()
