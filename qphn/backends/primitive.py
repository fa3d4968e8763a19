"""Any Qiskit estimator as a backend."""

from collections.abc import Sequence
from typing import final

import numpy as np
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import PassManager

from qphn.circuits.gates import circuit_of
from qphn.circuits.lowering import LoweredCircuit
from qphn.execution.angles import Angles
from qphn.execution.batching import run_in_batches
from qphn.execution.binding import ParameterBinder
from qphn.execution.interface import Backend, Executable
from qphn.execution.memory import check_memory
from qphn.transpilation.devices import is_ibm_backend
lazy from qphn._compat.aer_estimator import get_aer_noise_model
lazy from qphn.noise.source import NoiseSource


@final
class Primitive(Backend):
    """Run on any ``BaseEstimatorV2``, at that estimator's own default precision.

    Its ``usage`` counts one circuit for each row, and no shots, since an estimator does not report them.

    Args:
        estimator: The estimator. One that reaches an IBM device is refused, since it has no budget.
        pass_manager: Run once on the circuit; the observables follow its layout.
    """

    def __init__(self, estimator: BaseEstimatorV2, pass_manager: PassManager | None = None) -> None:
        if not isinstance(estimator, BaseEstimatorV2):
            raise TypeError(f"estimator must be a BaseEstimatorV2, got {type(estimator).__name__}")
        if is_ibm_backend(_get_device(estimator)):
            raise ValueError(
                "this estimator runs on a real device, with no limit on its QPU time: "
                "use qphn.Runtime(device, budget=seconds)"
            )
        self._estimator, self._pass_manager = estimator, pass_manager

    @property
    def shots(self) -> None:  # type: ignore[override]
        """Always ``None``: the estimator's own precision applies."""

    @property
    def estimator(self) -> BaseEstimatorV2:
        """The estimator."""
        return self._estimator

    @property
    def pass_manager(self) -> PassManager | None:
        """The pass manager."""
        return self._pass_manager

    def get_settings(self) -> dict[str, object]:
        source = _get_device(self.estimator) or get_aer_noise_model(self.estimator)
        options = getattr(self.estimator, "options", self.estimator)
        precision = getattr(options, "default_precision", None)
        return super().get_settings() | {
            "estimator": type(self.estimator).__name__,
            "precision": precision if isinstance(precision, int | float) else None,
            "noise": source and NoiseSource(source).fingerprint,
        }

    def compile(self, circuit: LoweredCircuit, observables: Sequence[SparsePauliOp]) -> Executable:
        transpiled = circuit_of(circuit.gates, circuit.num_qubits)
        if self.pass_manager is not None:
            transpiled = self.pass_manager.run(transpiled)
        if isinstance(self.estimator, StatevectorEstimator):  # it allocates without a check of its own
            check_memory(transpiled.num_qubits, noisy=False)
        mapped = [observable.apply_layout(transpiled.layout) for observable in observables]
        return _EstimatorExecutable(self.estimator, ParameterBinder(transpiled), mapped)

    def __repr__(self) -> str:
        return f"Primitive({type(self.estimator).__name__})"


def _get_device(estimator: BaseEstimatorV2) -> object:
    device = getattr(estimator, "backend", None)
    return device() if callable(device) else device


class _EstimatorExecutable(Executable):
    def __init__(
        self, estimator: BaseEstimatorV2, binder: ParameterBinder, observables: list[SparsePauliOp]
    ) -> None:
        self._estimator, self._binder, self.num_outputs = estimator, binder, len(observables)
        # Estimators drop coefficients below 1e-8 and reject a zero observable, so each is scaled to 1.
        self._scales = np.array([np.abs(observable.coeffs).max() for observable in observables])
        identity = SparsePauliOp("I" * binder.circuit.num_qubits)
        self._observables = [
            [o / s if s else identity] for o, s in zip(observables, self._scales, strict=True)
        ]

    def run(self, angles: Angles) -> np.ndarray:
        return run_in_batches(
            self._run_estimator, angles, self.num_outputs, size=len(angles.parameter_indices)
        )

    def _run_estimator(self, angles: Angles) -> np.ndarray:
        circuit = self._binder.circuit
        values = (
            {tuple(circuit.parameters): self._binder.compute_values(angles)} if circuit.parameters else None
        )
        return (
            self._estimator.run([(circuit, self._observables, values)]).result()[0].data.evs.T * self._scales
        )
