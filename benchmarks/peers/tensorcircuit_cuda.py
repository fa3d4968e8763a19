"""TensorCircuit-NG on a GPU, in complex64 under ``jax.jit``, for ``benchmarks/gpu.py``.

It reads a job as a line of JSON, compiles it, and prints an empty line. After the next line of input it times
the step, and prints its seconds, loss and gradient. So several jobs can compile at once and run in turn.
"""

import json
import os
import sys
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
sys.path.insert(0, str(Path(__file__).parents[1]))

import jax
import numpy as np
import tensorcircuit as tc
from timing import time_fastest_call


def compile_step(num_qubits, gates, x, y, w):
    tc.set_backend("jax")
    tc.set_dtype("complex64")
    jax.config.update("jax_default_matmul_precision", "highest")  # the default, TF32, keeps three digits
    mean_z = 1 - 2 * np.bitwise_count(np.arange(2**num_qubits)).astype(np.float32) / num_qubits

    def compute_loss(w, x, y, diagonal):
        def predict_row(row):
            circuit = tc.Circuit(num_qubits)
            for name, qubits, source, index in gates:
                angle = {"theta": (row if source == "x" else w)[index]} if source else {}
                getattr(circuit, name)(*qubits, **angle)
            state = circuit.state()
            return (state.real**2 + state.imag**2) @ diagonal

        return ((jax.vmap(predict_row)(x) - y) ** 2).mean()

    arguments = [jax.numpy.asarray(np.float32(values)) for values in (w, x, y, mean_z)]
    compiled = jax.jit(jax.value_and_grad(compute_loss)).lower(*arguments).compile()
    return lambda: jax.block_until_ready(compiled(*arguments))


if __name__ == "__main__":
    step = compile_step(**json.loads(input()))
    print("compiled", flush=True)
    input()
    seconds, _, (loss, gradient) = time_fastest_call(step, 0.5)
    print(json.dumps([seconds, float(loss), gradient.tolist()]))
