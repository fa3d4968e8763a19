"""Data re-uploading circuits."""

import itertools
from typing import Literal, get_args

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qphn._utils.validation import check_choice, check_integer

Encoding = Literal["rx", "ry", "rz"]
Entangler = Literal["cx", "cz"]
Entanglement = Literal["ring", "linear", "full"]
Scaling = Literal["fixed", "exponential", "trainable"]


def reuploading(
    num_qubits: int,
    num_features: int | None = None,
    layers: int = 1,
    *,
    encoding: Encoding = "rx",
    entangler: Entangler | None = "cx",
    entanglement: Entanglement = "ring",
    scaling: Scaling = "fixed",
    scale: float = 1.0,
    barriers: bool = False,
) -> QuantumCircuit:
    r"""Return a circuit in which trainable layers alternate with layers that encode the features.

    .. math:: U(x, w) = W_L \, S_L(x) \, E \, W_{L-1} \cdots S_1(x) \, E \, W_0

    Each :math:`W` is RZ RY RZ on every qubit, :math:`E` entangles, and :math:`S` rotates each qubit
    by a feature. More features than qubits are loaded in chunks, each after a trainable layer of its
    own; fewer are repeated across the qubits. Inputs are the vector ``x``, and weights the vector ``w``.

    Args:
        num_qubits: The number of qubits.
        num_features: The number of inputs; by default one for each qubit.
        layers: How many times all the features are loaded.
        encoding: The rotation that loads a feature.
        entangler: The two-qubit gate, or ``None`` for unconnected qubits.
        entanglement: The pairs of qubits that it acts on.
        scaling: What multiplies a feature each time that it is loaded: ``"fixed"`` is 1;
            ``"exponential"`` is 1, 3, 9, ..., which reaches the most frequencies;
            ``"trainable"`` is :math:`1 + s_k`, with further weights in the vector ``s``.
        scale: A factor on every feature, such as :math:`2\pi / T` for a known period :math:`T`.
        barriers: Whether to draw barriers around each encoding layer.

    Returns:
        The circuit, with unbound parameters.
    """
    num_features = num_qubits if num_features is None else num_features
    for name, count in {"num_qubits": num_qubits, "num_features": num_features, "layers": layers}.items():
        check_integer(name, count)
    check_choice("encoding", encoding, get_args(Encoding))
    check_choice("entangler", entangler, (*get_args(Entangler), None))
    check_choice("entanglement", entanglement, get_args(Entanglement))
    check_choice("scaling", scaling, get_args(Scaling))

    feature_indices = [k % num_features for k in range(max(num_features, num_qubits))]
    chunks = [
        feature_indices[k : k + num_qubits] for k in range(0, len(feature_indices), num_qubits)
    ] * layers
    x = ParameterVector("x", num_features)
    weights = iter(ParameterVector("w", 3 * num_qubits * (len(chunks) + 1)))
    scale_parameters = iter(ParameterVector("s", len(feature_indices) * layers))
    powers = [(3.0**k for k in itertools.count()) for _ in x]
    circuit = QuantumCircuit(num_qubits, name="reuploading")

    def add_trainable_layer() -> None:
        for qubit in range(num_qubits):
            for rotation in (circuit.rz, circuit.ry, circuit.rz):
                rotation(next(weights), qubit)

    for chunk in chunks:
        add_trainable_layer()
        if entangler:
            for pair in _list_entangled_pairs(num_qubits, entanglement):
                getattr(circuit, entangler)(*pair)
        if barriers:
            circuit.barrier()
        for qubit, feature in enumerate(chunk):
            factor = scale * next(powers[feature]) if scaling == "exponential" else scale
            angle = x[feature] if factor == 1 else factor * x[feature]
            getattr(circuit, encoding)(
                (1 + next(scale_parameters)) * angle if scaling == "trainable" else angle, qubit
            )
        if barriers:
            circuit.barrier()
    add_trainable_layer()
    return circuit


def _list_entangled_pairs(num_qubits: int, entanglement: Entanglement) -> list[tuple[int, int]]:
    if entanglement == "full":
        return list(itertools.combinations(range(num_qubits), 2))
    chain = list(itertools.pairwise(range(num_qubits)))
    return [*chain, (num_qubits - 1, 0)] if entanglement == "ring" and num_qubits > 2 else chain
