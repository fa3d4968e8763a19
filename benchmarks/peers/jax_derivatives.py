"""Physics-informed steps in TensorCircuit-NG under ``jax.jit``, run in a venv of its own.

It reads a list of jobs as JSON, and prints a list of their times and results.
"""

import functools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import tensorcircuit as tc

sys.path.insert(0, str(Path(__file__).parents[1]))
from equations import EQUATIONS
from timing import time_fastest_call


def make_step(job):
    """Return a function that gives the loss and its gradients. Inner derivatives are in forward mode."""
    num_qubits, layer_count = job["num_qubits"], job["layer_count"]
    signs = 1.0 - 2 * (np.arange(2**num_qubits)[:, None] >> np.arange(num_qubits)[::-1] & 1)
    layer_weight_count = sum(source == "w" for _, _, source in job["layer"])

    def apply_gates(gates, state, features, weights):
        circuit, weight_index = tc.Circuit(num_qubits, inputs=state), 0
        for name, qubits, source in gates:
            angle = weights[weight_index] if source == "w" else features[qubits[0]]
            getattr(circuit, name)(*qubits, **({"theta": angle} if source else {}))
            weight_index += source == "w"
        return circuit.state()

    def predict(parameters, point):
        weights, input_matrix, input_bias, output_matrix = parameters
        features, split = input_matrix @ point + input_bias, layer_count * layer_weight_count
        state, _ = jax.lax.scan(
            lambda state, layer_weights: (apply_gates(job["layer"], state, features, layer_weights), None),
            jax.numpy.zeros(2**num_qubits, complex).at[0].set(1),
            weights[:split].reshape(layer_count, -1),
        )
        state = apply_gates(job["final"], state, features, weights[split:])
        return (state.real**2 + state.imag**2) @ signs @ output_matrix

    def compute_residual(parameters, point):
        @functools.cache
        def compute_derivative(axes):
            function = functools.partial(predict, parameters)
            for axis in axes:
                function = functools.partial(differentiate, function, np.eye(2)["xy".index(axis)])
            return function(point)

        return EQUATIONS[job["equation"]](compute_derivative)

    def compute_loss(parameters, points):
        return (jax.vmap(compute_residual, (None, 0))(parameters, points) ** 2).mean()

    run = jax.jit(jax.value_and_grad(compute_loss))
    arguments = [jax.numpy.asarray(array) for array in job["parameters"]], jax.numpy.asarray(job["points"])
    return lambda: jax.block_until_ready(run(*arguments))


def differentiate(function, direction, point):
    return jax.jvp(function, (point,), (direction,))[1]


if __name__ == "__main__":
    tc.set_backend("jax")
    tc.set_dtype("complex128")
    results = []
    for job in json.load(sys.stdin):
        seconds, first_seconds, (loss, gradients) = time_fastest_call(make_step(job), 0.5)
        results.append([seconds, first_seconds, [np.asarray(array).tolist() for array in (loss, *gradients)]])
    print(json.dumps(results))
