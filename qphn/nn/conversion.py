"""Reading the options of Qiskit Machine Learning's networks, so that none is dropped silently."""

from typing import Any

from qiskit.circuit import Measure
from qiskit.primitives import BaseSamplerV2, StatevectorEstimator
from qiskit_machine_learning.gradients import (
    LinCombEstimatorGradient,
    LinCombSamplerGradient,
    ParamShiftEstimatorGradient,
    ParamShiftSamplerGradient,
)
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.primitives import QMLSampler

from qphn._compat.qiskit_machine_learning import get_gradient_primitive
from qphn.circuits.measurements import Probabilities, restore_measurement
from qphn.execution.interface import Backend
from qphn.nn.qnn import QNN
lazy from qphn._compat.aer_estimator import get_aer_noise_model

_ANALYTIC_GRADIENTS = (
    ParamShiftEstimatorGradient,
    ParamShiftSamplerGradient,
    LinCombEstimatorGradient,
    LinCombSamplerGradient,
)


def convert_qnn_options(qnn: EstimatorQNN | SamplerQNN, backend: Backend | None) -> dict[str, Any]:
    """Return the arguments with which a ``QuantumLayer`` of ``qnn.circuit`` reproduces ``qnn``."""
    if not isinstance(qnn, EstimatorQNN | SamplerQNN):
        raise TypeError(f"from_qnn needs an EstimatorQNN or a SamplerQNN, got {type(qnn).__name__}")
    if type(qnn.gradient) not in _ANALYTIC_GRADIENTS:
        raise ValueError(
            f"this QNN has gradient={type(qnn.gradient).__name__}, and a QuantumLayer computes analytic "
            "gradients: build the QNN without gradient="
        )
    if qnn.sparse:
        raise ValueError(
            "this QNN has sparse=True, and a QuantumLayer's outputs are dense: build it without that"
        )
    if isinstance(qnn, QNN):
        backend, observables = backend or qnn.backend, restore_measurement(qnn.measurement.to_dict())
    else:
        observables = qnn.observables if isinstance(qnn, EstimatorQNN) else _convert_sampler_outputs(qnn)
        primitive = qnn.estimator if isinstance(qnn, EstimatorQNN) else qnn.sampler
        for source in (primitive, get_gradient_primitive(qnn.gradient)):
            if backend is None and not _is_exact(source):
                raise ValueError(
                    f"this QNN's {type(source).__name__} may have shots, noise or a device: pass backend=, "
                    "such as qphn.Simulator(shots, noise), qphn.Runtime(device), or qphn.Simulator() for "
                    "exact values"
                )
    return {
        "observables": observables,
        "input_params": qnn.input_params,
        "weight_params": qnn.weight_params,
        "backend": backend,
        "input_gradients": qnn.input_gradients,
    }


def _convert_sampler_outputs(qnn: SamplerQNN) -> Probabilities:
    """Return the outputs of a ``SamplerQNN``, whose ``interpret`` takes the integer in the classical bits."""
    circuit = qnn.circuit
    qubit_by_clbit = {
        circuit.find_bit(item.clbits[0]).index: circuit.find_bit(item.qubits[0]).index
        for item in circuit.data
        if isinstance(item.operation, Measure)
    }
    if circuit.layout is not None or not qubit_by_clbit:
        qubits = circuit.layout.final_index_layout() if circuit.layout else range(circuit.num_qubits)
        if qubit_by_clbit and not set(qubits) <= set(qubit_by_clbit.values()):
            raise ValueError(
                "this SamplerQNN measures only some qubits of a transpiled circuit: convert it untranspiled"
            )
        qubit_by_clbit = dict(enumerate(qubits))
    clbits, interpret = sorted(qubit_by_clbit), qnn.interpret or int

    def interpret_outcome(outcome: int) -> int | tuple[int, ...]:
        return interpret(sum((outcome >> bit & 1) << clbit for bit, clbit in enumerate(clbits)))

    return Probabilities(
        [qubit_by_clbit[clbit] for clbit in clbits], interpret_outcome, tuple(qnn.output_shape)
    )


def _is_exact(primitive: object) -> bool:
    if isinstance(primitive, BaseSamplerV2):  # every other sampler has shots
        return isinstance(primitive, QMLSampler) and primitive.options.default_shots is None
    if isinstance(primitive, StatevectorEstimator):
        return True
    return (noise_model := get_aer_noise_model(primitive)) is not None and noise_model.is_ideal()
