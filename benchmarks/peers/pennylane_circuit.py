"""A workload as a PennyLane QNode. It needs neither Qiskit nor torch."""

import pennylane as qml
import sympy

GATES = {
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "p": qml.PhaseShift,
    "h": qml.Hadamard,
    "rot": qml.Rot,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "crx": qml.CRX,
    "rxx": qml.IsingXX,
    "ryy": qml.IsingYY,
    "rzz": qml.IsingZZ,
}


def compile_angle(expression):
    """Return a function of the input columns and the weights, given an expression such as ``2*x0*w3``."""
    parsed = sympy.sympify(expression)
    symbols = list(parsed.free_symbols)
    function = sympy.lambdify(symbols, parsed)
    locations = [(s.name[0] == "w", int(s.name[1:])) for s in symbols]
    return lambda *sources: function(*(sources[source][k] for source, k in locations))


def build_qnode(description, device, interface, fuse=False, **options):
    """Return a QNode of the input columns and the weights, given the result of ``Workload.describe_circuit``.

    ``fuse`` turns each RZ RY RZ into one Rot gate. ``options`` are passed to ``qml.qnode``.
    """
    gates = []
    for name, wires, expressions in description["gates"]:
        gates.append((name, wires, list(map(compile_angle, expressions))))
        if fuse and [gate[:2] for gate in gates[-3:]] == [("rz", wires), ("ry", wires), ("rz", wires)]:
            gates[-3:] = [("rot", wires, [gate[2][0] for gate in gates[-3:]])]
    sums = [
        [qml.pauli.PauliWord(dict(zip(qubits, letters, strict=True))) * c for letters, qubits, c in terms]
        for terms in description["observables"]
    ]
    observables = [sum(terms[1:], terms[0]).operation() for terms in sums]

    @qml.qnode(qml.device(device, wires=description["qubits"]), interface=interface, **options)
    def run_circuit(columns, weights):
        for name, wires, angles in gates:
            GATES[name](*(angle(columns, weights) for angle in angles), wires=wires)
        return [qml.expval(observable) for observable in observables]

    return run_circuit
