"""The circuits and data that are timed. A step is a forward pass, the MSE and a backward pass."""

from dataclasses import dataclass, field

import numpy as np
import sympy
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector, library
from qiskit.quantum_info import SparsePauliOp

import qphn

# qubits, layers, rows
SHAPES = [(1, 1, 100), (2, 2, 100), (4, 3, 256), (8, 4, 256), (12, 4, 64), (16, 2, 16)]
EXTREME_SHAPES = [(n, layers, 1) for n, layers in [(1, 1), (4, 3), (12, 4), (20, 2), (20, 4), (22, 4)]]
EXTREME_SHAPES += [(16, 4, 16), *((n, n, 100_000) for n in (1, 2, 3))]
FAMILY_SIZES = [(2, 100), (4, 256), (8, 128), (12, 32)]  # qubits, rows


def make_single_qubit_observables(n, letter="Z"):
    return [SparsePauliOp.from_sparse_list([(letter, [q], 1)], n) for q in range(n)]


@dataclass
class Workload:
    """A circuit whose inputs are the vector x. The default output is the mean of Z."""

    circuit: QuantumCircuit
    rows: int
    observables: list = field(default_factory=list)
    input_gradients: bool = False

    def __post_init__(self):
        n, rng = self.circuit.num_qubits, np.random.default_rng(0)
        self.observables = self.observables or [sum(make_single_qubit_observables(n)) / n]
        self.inputs = [p for p in self.circuit.parameters if p.name.startswith("x[")]
        self.weights = [p for p in self.circuit.parameters if p not in self.inputs]
        self.x = rng.uniform(-3, 3, (self.rows, len(self.inputs)))
        self.y = rng.uniform(-1, 1, (self.rows, len(self.observables)))
        self.w = rng.uniform(-3, 3, len(self.weights))

    def describe_circuit(self):
        """Return the circuit and observables as JSON values. Angles are expressions in x0, x1, … and w0, …"""
        symbols = {p.name: sympy.Symbol(f"x{k}") for k, p in enumerate(self.inputs)}
        symbols |= {p.name: sympy.Symbol(f"w{k}") for k, p in enumerate(self.weights)}

        def format_angle(angle):
            expression = angle.sympify() if isinstance(angle, ParameterExpression) else sympy.Float(angle, 17)
            renamed = expression.xreplace(
                {symbol: symbols[symbol.name] for symbol in expression.free_symbols}
            )
            return str(renamed.evalf(17))

        gates = [
            [
                item.name,
                [self.circuit.find_bit(q).index for q in item.qubits],
                list(map(format_angle, item.params)),
            ]
            for item in self.circuit.data
        ]
        observables = [[[*term, c.real] for *term, c in o.to_sparse_list()] for o in self.observables]
        return {"qubits": self.circuit.num_qubits, "gates": gates, "observables": observables}

    def make_layer(self, backend=None, dtype=torch.float64):
        return qphn.QuantumLayer(
            self.circuit, self.observables, self.inputs, self.weights, self.w, backend, dtype
        )

    def make_step(self, predict, weight):
        """Return a function that takes one step with a torch model, and returns the loss and the gradient."""
        x = torch.tensor(self.x, dtype=weight.dtype, requires_grad=self.input_gradients)
        y = torch.tensor(self.y, dtype=weight.dtype)

        def run_step():
            weight.grad = x.grad = None
            loss = ((predict(x) - y) ** 2).mean()
            loss.backward()
            return loss, weight.grad

        return run_step

    def make_qphn_step(self, backend=None, dtype=torch.float64):
        layer = self.make_layer(backend, dtype)
        return self.make_step(layer, layer.weight)


def make_standard_workload(n, layers, rows):
    """L × [RZ RY RZ on each qubit, a CX ring, RX(x)], then RZ RY RZ."""
    return Workload(qphn.reuploading(n, n, layers), rows)


def generate_two_sinusoids(row_count):
    """Return the times and values of two sinusoids on a trend, with noise."""
    times = np.arange(row_count) * 10_000 / row_count
    noise = 0.3 * np.random.default_rng(0).normal(size=row_count)
    return times[:, None], np.sin(times / 8) + np.sin(times / 50) + times / 5000 + noise


def _prepend_encoding(ansatz):
    n = ansatz.num_qubits
    circuit = QuantumCircuit(n)
    for qubit, x in enumerate(ParameterVector("x", n)):
        circuit.ry(x, qubit)
    return circuit.compose(ansatz)


def _make_qaoa_ansatz(n):
    ring = [("ZZ", [q, (q + 1) % n], 1) for q in range(n if n > 2 else 1)]
    return library.qaoa_ansatz(SparsePauliOp.from_sparse_list(ring, n), reps=3)


FAMILIES = {
    "zz_feature_map, real_amplitudes": lambda n, rows: Workload(
        library.zz_feature_map(n).compose(library.real_amplitudes(n)), rows, [SparsePauliOp("Z" * n)]
    ),
    "efficient_su2": lambda n, rows: Workload(_prepend_encoding(library.efficient_su2(n)), rows),
    "qaoa_ansatz": lambda n, rows: Workload(_prepend_encoding(_make_qaoa_ansatz(n)), rows),
    "two-qubit rotations": lambda n, rows: Workload(
        _prepend_encoding(library.n_local(n, "ry", ["rxx", "ryy", "rzz"], "circular", reps=2)),
        rows,
    ),
    "controlled rotations": lambda n, rows: Workload(
        _prepend_encoding(library.n_local(n, ["rx", "rz"], "crx", "circular", reps=3)),
        rows,
    ),
    "RY and CZ": lambda n, rows: Workload(
        _prepend_encoding(library.n_local(n, "ry", "cz", "circular", reps=4)), rows
    ),
    "trainable scales": lambda n, rows: Workload(qphn.reuploading(n, n, 3, scaling="trainable"), rows),
    "an output for each qubit": lambda n, rows: Workload(
        qphn.reuploading(n, n, 3), rows, make_single_qubit_observables(n)
    ),
    "X and Y observables": lambda n, rows: Workload(
        qphn.reuploading(n, n, 3),
        rows,
        [sum(make_single_qubit_observables(n, "X")) / n, sum(make_single_qubit_observables(n, "Y")) / n],
    ),
    "input gradients": lambda n, rows: Workload(qphn.reuploading(n, n, 3), rows, input_gradients=True),
}
