"""The paper's models. Each call draws new weights from torch's generator.

The circuits are reconstructions from the paper's text. ``output`` is the MLP's last activation: the paper
states a sigmoid, which cannot reach its negative targets, so the default is ``"tanh"``.
"""

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from torch import nn

from qphn.circuits.builders import reuploading
from qphn.nn.layer import QuantumLayer
from qphn.nn.perceptron import mlp
from qphn.nn.phn import PHN

__all__ = [
    "circuit",
    "classical",
    "classical_then_quantum",
    "phn",
    "quantum",
    "quantum_then_classical",
    "two_circuits",
]


def circuit(features: int = 1) -> QuantumCircuit:
    """Return the 1D or the 2D circuit, which loads each feature once with RX and ends in RZ RY RZ.

    The 2D one is a layer of ``reuploading``, whose second qubit is entangled with the first before that
    last rotation. So it can reach the frequencies x₁, x₂ and x₁ ± x₂.

    Args:
        features: 1 or 2.
    """
    if features == 1:
        result = QuantumCircuit(1)
        result.rx(Parameter("x"), 0)
    elif features == 2:
        result = reuploading(num_qubits=2, num_features=2, layers=1)
        result.cx(1, 0)
    else:
        raise ValueError(f"the paper's models have 1 or 2 features, got {features}: see qphn.reuploading")
    weights = ParameterVector("w" if features == 1 else "v", 3)
    for rotation, weight in zip((result.rz, result.ry, result.rz), weights, strict=True):
        rotation(weight, 0)
    return result


def quantum(features: int = 1) -> QuantumLayer:
    """Return the circuit alone, which measures Z on its first qubit.

    Args:
        features: 1 or 2.
    """
    return QuantumLayer(circuit(features), observables="Z".rjust(features, "I"))


def classical(features: int = 1, *, output: str = "tanh", hidden: int | None = None) -> nn.Sequential:
    """Return the MLP alone.

    Args:
        features: 1 or 2.
        output: The MLP's last activation: ``"tanh"`` or ``"sigmoid"``.
        hidden: The width of its one hidden layer; by default 256 in 1D and 128 in 2D.
    """
    return mlp(features, 256 // features if hidden is None else hidden, output=output)


def phn(features: int = 1, *, output: str = "tanh") -> PHN:
    """Return the circuit and the MLP side by side. In 1D that is 3 + 769 + 2 = 774 parameters.

    Args:
        features: 1 or 2.
        output: The MLP's last activation: ``"tanh"`` or ``"sigmoid"``.
    """
    return PHN(quantum(features), classical(features, output=output))


def quantum_then_classical(*, output: str = "tanh") -> nn.Sequential:
    """Return the 1D circuit, feeding the MLP.

    Args:
        output: The MLP's last activation: ``"tanh"`` or ``"sigmoid"``.
    """
    return nn.Sequential(quantum(), classical(output=output))


def classical_then_quantum(*, output: str = "tanh") -> nn.Sequential:
    """Return the 1D MLP, feeding the circuit.

    Args:
        output: The MLP's last activation: ``"tanh"`` or ``"sigmoid"``.
    """
    return nn.Sequential(classical(output=output), quantum())


def two_circuits() -> PHN:
    """Return two 1D circuits side by side, mixed as a PHN's branches are."""
    return PHN(quantum(), quantum())
