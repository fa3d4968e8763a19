r"""The conversion of a fit to a ``PHN``.

Each sinusoid gets one qubit. :math:`R_X(\alpha)` and then :math:`R_Y(\omega \cdot x + \varphi)` give

.. math:: \langle Z \rangle + i \langle X \rangle = \cos\alpha \; e^{i (\omega \cdot x + \varphi)}

so a sinusoid is a weighted Z, a sideband is a weighted sum of ZZ, XX, ZX and XZ, and :math:`\cos\alpha` is
the envelope. The phases φ are the circuit's trainable weights.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

from qphn.estimators.harmonic.model import HarmonicModel
from qphn.estimators.relu_network import ReLUNetwork
from qphn.nn.layer import QuantumLayer
from qphn.nn.perceptron import mlp
from qphn.nn.phn import PHN

type _SparseTerm = tuple[str, list[int], float]


def build_harmonic_phn(models: Sequence[HarmonicModel], network: ReLUNetwork) -> PHN:
    """Return the PHN with one of ``models`` for each output.

    Args:
        models: The quantum branch. With no sinusoid at all, the circuit is one qubit of zero weight.
        network: The classical branch, over the model inputs. The first of those are 2π times the scaled
            columns, and the last are the envelopes' angles.
    """
    frequencies = np.concatenate([model.sinusoids.frequencies for model in models])
    phases = np.angle(np.concatenate([model.sinusoids.amplitudes for model in models]))
    if not len(frequencies):
        frequencies, phases = np.eye(1, frequencies.shape[1]), np.zeros(1)
    columns = np.flatnonzero(frequencies.any(axis=0)).tolist()
    envelope_count = sum(model.envelope is not None for model in models)
    inputs, weights = ParameterVector("x", len(columns) + envelope_count), ParameterVector("φ", len(phases))
    envelope_angles = iter(inputs[len(columns) :])

    circuit, observables, mixing_weights = QuantumCircuit(len(phases)), [], []
    first_qubit = 0
    for model in models:
        qubits = range(first_qubit, first_qubit := first_qubit + len(model.sinusoids.amplitudes))
        if model.envelope is not None:
            circuit.rx(next(envelope_angles), qubits)
        terms = _list_pauli_terms(model, qubits)
        mixing_weights.append(sum(abs(coefficient) for *_, coefficient in terms))
        normalized = [
            (label, indices, value / mixing_weights[-1]) for label, indices, value in terms if value
        ]
        observables.append(SparsePauliOp.from_sparse_list(normalized or [("Z", [0], 1)], len(phases)))
    for qubit, frequency in enumerate(frequencies[:, columns].tolist()):
        circuit.ry(
            sum((omega * inputs[j] for j, omega in enumerate(frequency) if omega), weights[qubit]), qubit
        )

    layer = QuantumLayer(circuit, observables, initial_weights=phases, dtype=torch.float64)
    input_count = len(network.weights)
    quantum_features = [*columns, *range(input_count - envelope_count, input_count)]
    return assemble_phn(layer, np.array(mixing_weights, dtype=float), network, quantum_features)


def assemble_phn(
    layer: QuantumLayer, mixing_weights: ndarray, network: ReLUNetwork, quantum_features: list[int] | None
) -> PHN:
    """Return the PHN that computes ``mixing_weights * layer(x[:, quantum_features]) + network(x)``."""
    with torch.random.fork_rng(devices=[]):  # initialization must not advance the user's generator
        classical = mlp(len(network.weights), len(network.biases), len(mixing_weights), dtype=torch.float64)
    model = PHN(layer, classical, quantum_features=quantum_features)
    values = network.weights.T, network.biases, network.readout.T, network.offset, mixing_weights
    with torch.no_grad():
        for parameter, value in zip([*classical.parameters(), model.quantum_weight], values, strict=True):
            parameter.copy_(torch.tensor(value))
    return model


def _list_pauli_terms(model: HarmonicModel, qubits: range) -> list[_SparseTerm]:
    """Return the observable of ``model``, whose sinusoids are on ``qubits``."""
    scale = 1.0 if model.envelope is None else model.envelope.values.max()
    amplitudes, sidebands = model.sinusoids.amplitudes, model.sidebands
    phases = np.angle(amplitudes)
    coefficients: dict[tuple[str, tuple[int, ...]], float] = {
        ("Z", (qubit,)): scale * abs(value) for qubit, value in zip(qubits, amplitudes, strict=True)
    }
    for (a, b), sign, amplitude in zip(sidebands.pairs, sidebands.signs, sidebands.amplitudes, strict=True):
        c = scale**2 * amplitude * np.exp(-1j * (phases[a] + sign * phases[b]))
        # Re c (Z + iX) ⊗ (Z + sign · iX)
        for label, value in {"ZZ": c.real, "XX": -sign * c.real, "XZ": -c.imag, "ZX": -sign * c.imag}.items():
            key = label, (qubits[a], qubits[b])
            coefficients[key] = coefficients.get(key, 0) + value
    return [(label, list(indices), float(value)) for (label, indices), value in coefficients.items()]
