"""The part of a Qiskit Machine Learning network that runs on a qphn backend."""

import copy
import functools
import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVectorElement
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qphn._compat.functorch import is_tracing
from qphn.backends.simulator import Simulator
from qphn.circuits.amplitudes import EncodingAngleMap
from qphn.circuits.angles import AngleMap
from qphn.circuits.lowering import lower_circuit
from qphn.circuits.measurements import Measurement
from qphn.circuits.structure import find_effective_angles
from qphn.execution.estimate import ExecutionConfig
from qphn.execution.interface import Backend, Executable
from qphn.gradients.autograd import compute_expectations, compute_jacobian
from qphn.gradients.call import CircuitCall
from qphn.gradients.operator import OperatorKey, call_operator
from qphn.nn.amplitudes import AmplitudeShortcut


class QNN(NeuralNetwork):
    """The base of ``EstimatorNetwork`` and ``SamplerNetwork``.

    Attributes:
        lowered_circuit: The circuit with a separate parameter for each rotation.
        angle_map: The function from inputs and weights to those parameters.
        measurement: The outputs.
    """

    circuit: QuantumCircuit
    input_params: Sequence[Parameter]
    weight_params: Sequence[Parameter]
    # The options of the latest call, and the configuration and executable that they selected.
    _selection: tuple[object, Any, Any] = (None, None, None)

    def __init__(
        self,
        circuit: QuantumCircuit,
        measurement: Measurement,
        input_params: Sequence[Parameter] | None,
        weight_params: Sequence[Parameter] | None,
        backend: Backend | None,
        **options: Any,
    ) -> None:
        inputs, weights = _split_parameters(circuit, input_params, weight_params)
        self.lowered_circuit, expressions = lower_circuit(circuit)
        self.measurement, self._operator_key = measurement, OperatorKey(self)
        if amplitude_counts := [1 << len(qubits) for qubits in self.lowered_circuit.encodings]:
            self.angle_map: AngleMap = EncodingAngleMap(expressions, amplitude_counts, inputs, weights)
        else:
            self.angle_map = AngleMap(expressions, inputs, weights)
        options |= {"circuit": copy.deepcopy(circuit), "input_params": inputs, "weight_params": weights}
        super().__init__(**options)  # the constructor of EstimatorQNN or of SamplerQNN
        # The default compiles when first run, so a circuit too wide for it can still be built for a device.
        self._backend: Backend = Simulator()
        if backend is not None:
            self._set_backend(backend)

    @property
    def observables(self) -> list[SparsePauliOp]:
        """One Hermitian operator for each output."""
        return self.measurement.observables

    @property
    def backend(self) -> Backend:
        """The backend that the circuit runs on."""
        return self._backend

    @functools.cached_property
    def executable(self) -> Executable:
        """The circuit, compiled for the backend."""
        return self.backend.compile_measurement(self.lowered_circuit, self.measurement)

    @functools.cached_property
    def fingerprint(self) -> bytes:
        """A digest of the gates and of how inputs and weights enter them, whatever their names."""
        x, w = (
            1 / torch.arange(2.0, 2 + n, dtype=torch.float64, device="cpu")
            for n in (self.num_inputs, self.num_weights)
        )
        angles = (
            self.angle_map.compute_dense(x[None] / math.e, w / math.pi)[0].numpy().round(8) + 0j
        ).tolist()
        digest = hashlib.sha256()
        for operation, qubits in self.lowered_circuit.gates:
            if operation.name != "barrier":
                values = [
                    number
                    for value in operation.params
                    for number in (
                        [angles[value.index]]
                        if isinstance(value, Parameter)
                        else np.round(np.ravel(value), 8) + 0j
                    )
                ]
                digest.update(f"{operation.name} {qubits} {' '.join(f'{n:.8f}' for n in values)};".encode())
        return digest.digest()

    @property
    def observable_fingerprint(self) -> bytes:
        """A digest of the measurement."""
        return self.measurement.fingerprint

    def with_backend(self, backend: Backend) -> Self:
        """Return the same network on another backend."""
        network = copy.copy(self)
        network._set_backend(backend)
        return network

    def compute_outputs(self, x: Tensor, w: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """Return the outputs ``(row_count, M)`` for inputs ``(row_count, N)`` and weights ``(W,)``."""
        if is_tracing():
            description = (
                f"QuantumLayer(qubits={self.lowered_circuit.num_qubits}, inputs={self.num_inputs}, "
                f"weights={self.num_weights}, outputs={self.measurement.output_count})"
            )
            groups = self.angle_map(x, w)
            return call_operator(
                self._operator_key, description, self.measurement.output_count, dtype, groups
            )
        if self.lowered_circuit.encodings and self._amplitude_shortcut.is_applicable(x):
            return self._amplitude_shortcut.compute_outputs(x, w, dtype)
        call = self.prepare_call(dtype, None if x.is_cpu else x.device)
        return compute_expectations(call, self.angle_map(x, w))

    @functools.cached_property
    def _amplitude_shortcut(self) -> AmplitudeShortcut:
        assert isinstance(self.angle_map, EncodingAngleMap)
        return AmplitudeShortcut(
            self.lowered_circuit, self.angle_map, self.measurement, self._backend, self.prepare_call
        )

    def prepare_call(self, dtype: torch.dtype, device: torch.device | None = None) -> CircuitCall:
        """Return a call with the backend's current options."""
        backend = self._backend
        options = backend.shots, backend.rng, dtype, device
        cached_options, config, executable = self._selection
        if options != cached_options:
            config = ExecutionConfig(*options)
            executable = self.executable.select_method(config)
            if not executable.supports_vjp and executable.effective_angles is None:
                executable.effective_angles = find_effective_angles(self.lowered_circuit, self.observables)
            self._selection = options, config, executable
        return CircuitCall(backend, executable, config, self.angle_map.parameter_indices)

    def _set_backend(self, backend: Backend) -> None:
        if not isinstance(backend, Backend):
            raise TypeError(f"backend must be a Simulator, Aer, Runtime or Primitive object, got {backend!r}")
        self._backend, self._selection = backend, QNN._selection
        vars(self).pop("_amplitude_shortcut", None)
        self.executable = backend.compile_measurement(self.lowered_circuit, self.measurement)

    def _convert_arguments(
        self, input_data: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        x = np.empty((1, 0)) if input_data is None else input_data
        w = np.empty(0) if weights is None else weights
        if (x.shape[1], len(w)) != (self.num_inputs, self.num_weights):
            raise ValueError(
                f"expected {self.num_inputs} inputs and {self.num_weights} weights, "
                f"got {x.shape[1]} and {len(w)}"
            )
        return torch.from_numpy(x), torch.from_numpy(w)

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        with torch.no_grad():
            outputs = self.compute_outputs(*self._convert_arguments(input_data, weights))
        return outputs.unflatten(1, self.output_shape).numpy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _backward(
        self, input_data: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        x, w = self._convert_arguments(input_data, weights)
        w = w.repeat(len(x), 1).requires_grad_()  # each row gets a separate gradient
        sources = [w, x.requires_grad_()] if self.input_gradients else [w]
        groups = [group.expand(len(x), -1) for group in self.angle_map(x, w)]
        with torch.no_grad():
            jacobian = compute_jacobian(
                self.prepare_call(torch.float64),
                [g.detach() for g in groups],
                [g.requires_grad for g in groups],
            )
        by_output = [
            torch.autograd.grad(
                [group for group in groups if group.requires_grad],
                sources,
                [gradient for gradient in gradients if gradient is not None],
                retain_graph=True,
            )
            for gradients in jacobian
        ]
        weight_gradients, *input_gradients = (
            torch.stack(g, dim=1).unflatten(1, self.output_shape).numpy()
            for g in zip(*by_output, strict=True)
        )
        return input_gradients[0] if input_gradients else None, weight_gradients

    def _reparameterize_circuit(self, circuit: QuantumCircuit, *_: object) -> QuantumCircuit:
        return circuit  # the angle map orders the parameters, so the base class's copy is not needed

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("executable", "_amplitude_shortcut", "_operator_key", "_selection")
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _operator_key=OperatorKey(self))


def _split_parameters(
    circuit: QuantumCircuit, inputs: Sequence[Parameter] | None, weights: Sequence[Parameter] | None
) -> tuple[list[Parameter], list[Parameter]]:
    """Fill in the default lists, and check that each parameter of the circuit is in exactly one."""
    parameters = dict.fromkeys(circuit.parameters)
    if inputs is None:
        inputs = [
            p for p in parameters if (p.vector if isinstance(p, ParameterVectorElement) else p).name == "x"
        ]
    if weights is None:
        input_set = set(inputs)
        weights = [p for p in parameters if p not in input_set]
    counts = Counter([*inputs, *weights])
    for invalid, reason in (
        ([p for p in counts if p not in parameters], "not in the circuit"),
        ([p for p in counts if counts[p] > 1], "listed more than once in input_params and weight_params"),
        ([p for p in parameters if p not in counts], "in neither input_params nor weight_params"),
    ):
        if invalid:
            raise ValueError(f"these parameters are {reason}: {', '.join(map(str, invalid))}")
    return list(inputs), list(weights)
