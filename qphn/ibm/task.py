"""What a job measures, apart from its angles, its shots and its device."""

import hashlib
import json
from collections.abc import Sequence
from typing import Literal

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from qiskit_ibm_runtime.options_models import EstimatorOptions

from qphn._utils.validation import check_integer
from qphn.circuits.gates import is_unbound
from qphn.circuits.lowering import LoweredCircuit
from qphn.circuits.observables import PauliSums
from qphn.execution.angles import Angles
from qphn.ibm.options import get_explicit_options

type Copies = int | Literal["auto"]


def check_copies(copies: object) -> Copies:
    """Return ``copies`` as a positive ``int`` or ``"auto"``."""
    if isinstance(copies, str) and copies != "auto":
        raise ValueError(f"copies must be a whole number or 'auto', got {copies!r}")
    return "auto" if isinstance(copies, str) else check_integer("copies", copies)


class EstimatorTask:
    """A circuit, its observables and the Estimator's options.

    Each Pauli term is measured as an observable of its own, and the sums are taken in decoding. That costs no
    more shots, and no coefficient is too small for the Estimator.

    Attributes:
        terms: The distinct Pauli strings other than the identity, each with the coefficient 1.
        weights: Their coefficients, with shape ``(term_count, output_count)``.
        constant: The identity's coefficient in each output.
    """

    def __init__(
        self,
        circuit: LoweredCircuit,
        observables: Sequence[SparsePauliOp],
        options: EstimatorOptions,
        initial_layout: Sequence[int] | None = None,
        copies: Copies = 1,
    ) -> None:
        sums = PauliSums.from_observables(observables)
        if not (measured := sums.measured_indices):
            raise ValueError(
                "every observable is a constant, so there is nothing to measure: give one like Z"
            )
        self.circuit, self.observables, self.options = circuit, observables, options
        self.initial_layout, self.copies = initial_layout, copies
        self.terms = [
            SparsePauliOp.from_sparse_list([("".join(axes), qubits, 1)], circuit.num_qubits)
            for qubits, axes in (zip(*sums.terms[index], strict=True) for index in measured)
        ]
        self.weights, self.constant = sums.matrix(measured), sums.constant

    @property
    def labels(self) -> list[str]:
        """The terms as Pauli strings."""
        return [term.paulis[0].to_label() for term in self.terms]

    def compute_key(self, angles: Angles, shots: int, pairs: np.ndarray | None) -> str:
        """Return a key that identifies the measurement. Journals store it, so its schema is fixed."""
        description = {
            "gates": [
                [operation.name, qubits, list(map(_describe_parameter, operation.params))]
                for operation, qubits in self.circuit.gates
            ],
            "terms": self.labels,
            "options": get_explicit_options(self.options),
            "initial_layout": None if self.initial_layout is None else list(map(int, self.initial_layout)),
            "copies": self.copies,
            "shots": shots,
            "row_count": angles.row_count,
            "pairs": None if pairs is None or self.copies == 1 else pairs.tolist(),
        }
        digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
        digest.update(angles.dense().astype("<f8").tobytes())
        return digest.hexdigest()[:16]


def _describe_parameter(value: object) -> list[float] | None:
    """Return ``None`` for an angle that the rows supply, and otherwise the real and imaginary parts."""
    return None if is_unbound(value) else np.ravel(np.asarray(value, complex)).view(float).tolist()
