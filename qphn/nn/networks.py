"""An ``EstimatorQNN`` and a ``SamplerQNN`` that run on qphn backends."""

from collections.abc import Callable, Sequence
from typing import Any, final

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

from qphn.circuits.measurements import (
    Measurement,
    MeasurementLike,
    Probabilities,
    ProbabilityMeasurement,
    create_measurement,
)
from qphn.execution.interface import Backend
from qphn.nn.qnn import QNN


@final
class EstimatorNetwork(QNN, EstimatorQNN):
    """A network whose outputs are expectation values."""

    def __init__(self, circuit: QuantumCircuit, measurement: Measurement, *args: Any, **options: Any) -> None:
        placeholders = [None] * measurement.output_count  # the base class only counts its observables
        super().__init__(
            circuit, measurement, *args, observables=placeholders, default_precision=0.0, **options
        )


@final
class SamplerNetwork(QNN, SamplerQNN):
    """A network whose outputs are outcome probabilities."""

    measurement: ProbabilityMeasurement

    def set_interpret(
        self,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
    ) -> None:
        """Replace ``interpret`` and ``output_shape``, and recompile."""
        if "_backend" in vars(self):  # the base class's constructor calls this too, with no arguments
            probabilities = Probabilities(self.measurement.qubits, interpret, interpret and output_shape)
            self.measurement = ProbabilityMeasurement(probabilities, self.measurement.num_qubits, ())
            self._set_backend(self._backend)
        super().set_interpret(self.measurement.get_output_index, self.measurement.output_shape)


def create_network(
    circuit: QuantumCircuit,
    observables: MeasurementLike,
    input_params: Sequence[Parameter] | None,
    weight_params: Sequence[Parameter] | None,
    backend: Backend | None,
    *,
    input_gradients: bool,
) -> QNN:
    """Return the network for the arguments of ``QuantumLayer``."""
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(
            f"circuit must be a QuantumCircuit, got {type(circuit).__name__} (for a QNN, use from_qnn)"
        )
    measurement = create_measurement(observables, circuit)
    network_class = SamplerNetwork if isinstance(measurement, ProbabilityMeasurement) else EstimatorNetwork
    return network_class(
        circuit, measurement, input_params, weight_params, backend, input_gradients=input_gradients
    )
