"""The outcome probabilities of a circuit that is already in a device's gates, for Runtime's local mode."""

from collections.abc import Callable, Sequence

import numpy as np

from qphn.circuits.lowering import LoweredCircuit
from qphn.execution.angles import Angles
from qphn.execution.memory import check_memory
from qphn.noise.circuits import NoisyCircuit
from qphn.noise.source import NoiseSource
from qphn.simulation.outcomes import apply_bit_matrices
from qphn.simulation.planning.partition import MeasuredSubcircuit
lazy from qphn.simulation.cpu.engine import StatevectorProbabilities
lazy from qphn.simulation.cpu.pauli_engine import NoisyProbabilities


def compile_noisy_probabilities(
    circuit: LoweredCircuit, noise: NoiseSource, qubits: Sequence[int]
) -> Callable[[Angles], np.ndarray]:
    """Compile the probabilities of measuring Z on every qubit, with gate errors, idle time and readout error.

    Args:
        circuit: A circuit in the device's gates, which is not transpiled again.
        noise: The device.
        qubits: The physical qubit for each of the circuit's.

    Returns:
        A function from angles to probabilities of shape ``(row_count, 2ⁿ)``, with qubit 0 as the lowest bit.
    """
    indices = list(range(circuit.num_qubits))
    noisy = NoisyCircuit(circuit, dict(enumerate(indices)), noise, qubits)
    gates, _, confusion_matrices = noisy.add_measurement(dict.fromkeys(indices, "Z"))
    subcircuit = MeasuredSubcircuit(gates, len(indices), indices)
    check_memory(len(indices), noisy=subcircuit.noisy, copies=8)
    simulate = NoisyProbabilities(subcircuit) if subcircuit.noisy else StatevectorProbabilities(subcircuit)
    return lambda angles: apply_bit_matrices(simulate(angles), confusion_matrices)
