"""The channels that a noise model applies after each gate, and at readout."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
from qiskit.circuit import Instruction, Measure
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import PTM, Kraus, SuperOp

from qphn._compat.aer_noise import NoiseTables
from qphn.circuits.gates import Gate
from qphn.transpilation.folding import FOLDABLE_GATE_NAMES
from qphn.transpilation.scheduling import get_delay_seconds
from qphn.transpilation.translation import get_gate_key

_TOLERANCE = 1e-14


class NoiseChannels:
    """Looks up the errors of a noise model, as instructions and confusion matrices.

    A channel is an instruction named ``superop``, whose parameter is its superoperator matrix. A coherent
    error is a ``UnitaryGate``, so it needs no density matrix.

    Args:
        tables: The noise model.
        scale: The power to which each channel is raised, as if it were applied that many times.
    """

    def __init__(self, tables: NoiseTables, scale: float = 1.0) -> None:
        self._tables, self._scale = tables, scale
        self.noisy_gate_names = tables.default_gate_errors.keys() | tables.local_gate_errors.keys()
        self._instructions: dict[tuple[str, bool], Instruction | None] = {}

    def get_errors(self, gate: Gate, *, twirl: bool = False) -> Iterator[Gate]:
        """Yield the errors that follow ``gate``. With ``twirl``, a two-qubit gate's is Pauli-twirled."""
        operation, qubits = gate
        key = get_gate_key(operation, self.noisy_gate_names)
        error = self._tables.local_gate_errors.get(key, {}).get(
            qubits, self._tables.default_gate_errors.get(key)
        )
        if error is not None:
            twirl = twirl and (operation.name in FOLDABLE_GATE_NAMES or operation.name == "measure")
            if (error.id, twirl) not in self._instructions:
                channel = SuperOp(_raise_to_power(SuperOp(error.to_quantumchannel()).data, self._scale))
                if self._scale % 1 and not channel.is_cptp(atol=1e-6):
                    raise _make_scale_error(self._scale, f"the error on {key!r}")
                if twirl:
                    channel = SuperOp(PTM(np.diag(PTM(channel).data.diagonal())))
                self._instructions[error.id, twirl] = _convert_channel(channel)
            if (instruction := self._instructions[error.id, twirl]) is not None:
                yield Gate(instruction, qubits)
        if operation.name == "delay" and (relaxation := self._tables.relaxation) is not None:
            seconds = self._scale * get_delay_seconds(operation, relaxation.dt)
            t1, t2, excited_population = (values[qubits[0]] for values in relaxation[:3])
            if seconds / min(t1, t2) > 0:
                yield Gate(_make_relaxation(seconds / t1, seconds / t2, excited_population), qubits)

    def get_confusion_matrix(self, qubit: int) -> np.ndarray | None:
        """Return the probabilities of reading 0 and 1 (columns) in each state (rows), if not exact."""
        error = self._tables.local_readout_errors.get((qubit,), self._tables.default_readout_error)
        if error is None:
            return None
        matrix = _raise_to_power(np.array(error.probabilities), self._scale)
        if np.abs(matrix.imag).max() > 1e-9:
            raise _make_scale_error(self._scale, f"the readout error {error.probabilities.tolist()}")
        return matrix.real

    def get_twirled_fidelity(self, qubit: int) -> float:
        """Return the factor by which twirled measurement multiplies ⟨Z⟩."""
        confusion = self.get_confusion_matrix(qubit)
        fidelity = 1.0 if confusion is None else np.trace(confusion) - 1
        for error, _ in self.get_errors(Gate(Measure(), (qubit,)), twirl=True):
            channel = SuperOp(error.params[0]) if error.name == "superop" else SuperOp(error)
            fidelity *= PTM(channel).data[3, 3].real
        return float(fidelity)


def _raise_to_power(matrix: np.ndarray, power: float) -> np.ndarray:
    return matrix if power == 1 else scipy.linalg.fractional_matrix_power(matrix, power)


def _make_scale_error(scale: float, description: str) -> ValueError:
    return ValueError(
        f"noise_scale={scale} makes {description} unphysical: use a whole number, or weaker noise"
    )


def _convert_channel(channel: SuperOp) -> Instruction | None:
    matrix, identity = channel.data, np.eye(len(channel.data))
    if np.abs(matrix - identity).max() < _TOLERANCE:
        return None
    if np.abs(matrix @ matrix.conj().T - identity).max() < _TOLERANCE:
        return UnitaryGate(max(Kraus(channel).data, key=np.linalg.norm), check_input=False)
    return Instruction("superop", channel.num_qubits, 0, [np.ascontiguousarray(matrix, dtype=complex)])


def _make_relaxation(t1_count: float, t2_count: float, excited_population: float) -> Instruction:
    """Return thermal relaxation over a time of ``t1_count`` times T1, which is ``t2_count`` times T2."""
    up, down = -math.expm1(-t1_count) * np.array([excited_population, 1 - excited_population])
    coherence = math.exp(-t2_count)
    matrix = [[1 - up, 0, 0, down], [0, coherence, 0, 0], [0, 0, coherence, 0], [up, 0, 0, 1 - down]]
    return Instruction("superop", 1, 0, [np.array(matrix, dtype=complex)])
