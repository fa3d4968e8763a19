"""Time a peer in its own virtual environment. Reads a job as JSON, and prints its times and results."""

import json
import os
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from timing import time_fastest_call


def build_lightning_step(job, x, y, w):
    """``lightning.qubit`` with the adjoint method, over broadcast rows, through autograd."""
    import pennylane as qml
    from peers.pennylane_circuit import build_qnode

    options = {"diff_method": "adjoint", "device_vjp": len(job["observables"]) > 1}
    qnode = build_qnode(job, "lightning.qubit", "autograd", **options)

    def compute_loss(weights, columns):
        outputs = qml.numpy.stack(qnode(list(columns), list(weights)), axis=-1)
        return ((outputs.reshape(y.shape) - y) ** 2).mean()

    weights = qml.numpy.array(w, requires_grad=True)
    columns = qml.numpy.array(x[0] if len(x) == 1 else x.T, requires_grad=job["input_gradients"])
    compute_gradients = qml.grad(compute_loss)

    def run_step():
        gradients = compute_gradients(weights, columns)
        return compute_gradients.forward, gradients[0] if job["input_gradients"] else gradients

    return run_step


def build_mindquantum_step(job, x, y, w):
    """The mean of Z, on a circuit whose angles are single symbols."""
    from mindquantum import Circuit, Hamiltonian, QubitOperator, Simulator

    n, circuit = job["qubits"], Circuit()
    for name, qubits, angles in job["gates"]:
        gate = (
            Circuit().x(qubits[1], qubits[0])
            if name == "cx"
            else getattr(Circuit(), name)(angles[0], *qubits)
        )
        circuit += gate.as_encoder() if angles and angles[0][0] == "x" else gate
    mean = Hamiltonian(sum(QubitOperator(f"Z{q}", 1 / n) for q in range(n)))
    run = Simulator("mqvector", n).get_expectation_with_grad(mean, circuit, parallel_worker=os.cpu_count())
    columns, order = (
        [int(name[1:]) for name in names]
        for names in (circuit.encoder_params_name, circuit.ansatz_params_name)
    )

    def run_step():
        values, _, jacobian = run(x[:, columns], w[order])
        errors = values.real[:, 0] - y[:, 0]
        return np.mean(errors**2), (2 * errors @ jacobian.real[:, 0] / len(x))[np.argsort(order)]

    return run_step


def build_tensorcircuit_step(job, x, y, w):
    """The mean of Z, on a circuit whose angles are single symbols."""
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    n = job["qubits"]
    diagonal = 1 - 2 * np.array([index.bit_count() for index in range(2**n)]) / n

    def predict_row(row, weights):
        circuit = tc.Circuit(n)
        for name, qubits, angles in job["gates"]:
            values = [(row if angle[0] == "x" else weights)[int(angle[1:])] for angle in angles]
            getattr(circuit, name)(*qubits, **({"theta": values[0]} if values else {}))
        state = circuit.state()
        return (state.real**2 + state.imag**2) @ diagonal

    run = jax.jit(
        jax.value_and_grad(lambda w, x, y: ((jax.vmap(predict_row, (0, None))(x, w) - y) ** 2).mean())
    )
    arguments = [jax.numpy.asarray(array) for array in (w, x, y[:, 0])]
    return lambda: jax.block_until_ready(run(*arguments))


if __name__ == "__main__":
    job = json.load(sys.stdin)
    builders = {
        "lightning.qubit": build_lightning_step,
        "MindQuantum": build_mindquantum_step,
        "TensorCircuit-NG": build_tensorcircuit_step,
    }
    step = builders[sys.argv[1]](job, *(np.array(job[key]) for key in "xyw"))
    fastest_seconds, first_seconds, (loss, gradient) = time_fastest_call(step, job["seconds"])
    print(json.dumps([fastest_seconds, first_seconds, [float(loss), np.asarray(gradient).tolist()]]))
