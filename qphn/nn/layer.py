"""A parameterised Qiskit circuit as a torch module."""

import copy
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Self, final

import torch
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from torch import Tensor, nn

from qphn.circuits.measurements import MeasurementLike
from qphn.execution.interface import Backend
from qphn.nn.conversion import convert_qnn_options
from qphn.nn.networks import create_network
from qphn.nn.qnn import QNN


@final
class QuantumLayer(TorchConnector):
    r"""The expectation values of a circuit, differentiable to any order in its inputs and weights.

    .. math:: q_m(x) = \langle 0 | U(x, w)^\dagger \, O_m \, U(x, w) | 0 \rangle

    Inputs of shape (..., N) give outputs of shape (..., M), on the inputs' device.

    Args:
        circuit: Any unitary circuit, which may start with ``raw_feature_vector``. Final measurements are
            ignored.
        observables: A Pauli string or sum, or a list with one for each output. Qubit 0 is rightmost.
            The default is one output: the product of Z on all qubits. With ``Probabilities``, the outputs are
            outcome probabilities.
        input_params: The parameters that the columns of the input feed, in that order. The default is
            the vector, or the one parameter, named ``x``.
        weight_params: The trainable parameters. The default is all the others.
        initial_weights: The default is uniform in [-1, 1], from torch's generator.
        backend: The simulator or device. The default is an exact ``Simulator()``.
        dtype: The weights' dtype; by default torch's. Unless it is float64, wide states are held in float32.
        input_gradients: Whether gradients reach the inputs. If not, they are treated as constants.
    """

    _neural_network: QNN
    substitute: Callable[[Tensor], Tensor] | None = None

    def __init__(
        self,
        circuit: QuantumCircuit,
        observables: MeasurementLike = None,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        initial_weights: ArrayLike | Tensor | None = None,
        backend: Backend | None = None,
        dtype: torch.dtype | None = None,
        *,
        input_gradients: bool = True,
    ) -> None:
        nn.Module.__init__(self)  # TorchConnector's own would register the weights twice, in float32
        self._neural_network = create_network(
            circuit, observables, input_params, weight_params, backend, input_gradients=input_gradients
        )
        self._sparse = False
        weight = torch.empty(self._neural_network.num_weights, dtype=dtype)
        if initial_weights is None:
            weight.uniform_(-1, 1)
        else:
            values = torch.as_tensor(initial_weights, dtype=weight.dtype).detach()
            if values.numel() != len(weight) or not values.isfinite().all():
                raise ValueError(f"initial_weights must be {len(weight)} finite numbers, got {values}")
            weight.copy_(values.flatten())
        self.register_parameter("weight", nn.Parameter(weight))

    @classmethod
    def from_qnn(
        cls,
        qnn: EstimatorQNN | SamplerQNN,
        initial_weights: ArrayLike | Tensor | None = None,
        *,
        backend: Backend | None = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """Convert an ``EstimatorQNN`` or a ``SamplerQNN``.

        The layer keeps its circuit, parameters and ``input_gradients``, and its observables, or its measured
        qubits, ``interpret`` and ``output_shape``.

        Args:
            qnn: The network. Its Gaussian ``precision`` is not shots, and is dropped. A ``gradient`` that is
                not analytic, such as SPSA, is refused.
            initial_weights: As in the constructor.
            backend: Required unless the network's primitives are noiseless simulators, so that no shots,
                noise or device are dropped silently.
            dtype: As in the constructor.
        """
        options = convert_qnn_options(qnn, backend)
        return cls(qnn.circuit, initial_weights=initial_weights, dtype=dtype, **options)

    @property
    def weight(self) -> nn.Parameter:
        """The trainable weights, in the order of ``weight_params``."""
        return nn.Module.__getattr__(self, "weight")  # type: ignore[return-value]

    @property
    def neural_network(self) -> QNN:
        """The ``EstimatorQNN`` or ``SamplerQNN``, which Qiskit Machine Learning's algorithms accept."""
        return self._neural_network

    @property
    def backend(self) -> Backend:
        """The backend that the circuit runs on. ``with_backend`` returns a layer on another."""
        return self._neural_network.backend

    @property
    def circuit(self) -> QuantumCircuit:
        """A copy of the circuit, as it was given."""
        return self._neural_network.circuit

    def forward(self, input_data: Tensor | None = None) -> Tensor:
        qnn, w = self._neural_network, self.weight
        x = w.new_empty(0) if input_data is None else input_data
        if not isinstance(x, Tensor) or x.is_complex():
            raise TypeError(
                f"the input must be a real torch.Tensor, got {getattr(x, 'dtype', '')} {type(x).__name__}"
            )
        shape = x.shape
        if not shape or shape[-1] != qnn.num_inputs:
            hint = "" if qnn.num_inputs else " (name the input vector 'x', or pass input_params)"
            raise ValueError(f"expected inputs of shape (..., {qnn.num_inputs}){hint}, got {tuple(shape)}")
        dtype = w.dtype if x.dtype is w.dtype else torch.promote_types(x.dtype, w.dtype)
        if not qnn.input_gradients:
            x = x.detach()
        if self.substitute is not None:
            values = self.substitute(x.reshape(math.prod(shape[:-1]), shape[-1]))
        elif len(shape) == 2 and x.is_cpu and w.is_cpu and len(qnn.output_shape) == 1:
            return qnn.compute_outputs(x, w, dtype)
        else:
            values = qnn.compute_outputs(x.reshape(math.prod(shape[:-1]), shape[-1]), w.to(x.device), dtype)
        return values.reshape(*shape[:-1], *qnn.output_shape).to(x.device, dtype)

    def get_extra_state(self) -> Tensor:
        """Return the fingerprint of the circuit and observables, which ``state_dict`` stores.

        Its bytes are floats, so that an average of state dicts keeps it.
        """
        qnn = self._neural_network
        return torch.tensor(
            list(qnn.fingerprint + qnn.observable_fingerprint), dtype=torch.float32, device="cpu"
        )

    def set_extra_state(self, state: Tensor) -> None:
        """Raise ``ValueError`` if ``state`` is the fingerprint of another circuit or other observables."""
        qnn, stored = self._neural_network, state.detach().cpu().float().round().split(32)
        # Format version 1 holds only the circuit's fingerprint.
        for part, expected, name in zip(
            stored, self.get_extra_state().split(32), ("another circuit", "other observables"), strict=False
        ):
            if not torch.equal(part, expected):
                raise ValueError(
                    f"these weights were trained with {name} than this layer's, whose observables are "
                    f"{textwrap.shorten(str(qnn.measurement.to_dict()), 200)}"
                )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + "_weights" in state_dict:  # a stock TorchConnector: the weights twice, and no fingerprint
            state_dict.setdefault(prefix + "weight", state_dict.pop(prefix + "_weights"))
            state_dict.setdefault(prefix + "_extra_state", self.get_extra_state())
        if prefix + "_extra_state" in state_dict:  # torch would check it only after overwriting the weights
            self.set_extra_state(state_dict[prefix + "_extra_state"])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        qnn = self._neural_network
        return (
            f"qubits={qnn.lowered_circuit.num_qubits}, inputs={qnn.num_inputs}, weights={qnn.num_weights}, "
            f"outputs={qnn.measurement.output_count}, backend={qnn.backend!r}"
        )


def find_quantum_layers(model: nn.Module) -> list[QuantumLayer]:
    """Return every ``QuantumLayer`` in a model, however deeply nested."""
    return [module for module in model.modules() if isinstance(module, QuantumLayer)]


def with_backend[Model: nn.Module](model: Model, backend: Backend) -> Model:
    """Return a model whose circuits run on another backend.

    Args:
        model: A ``QuantumLayer``, or a module that contains at least one. It is not changed.
        backend: The backend for all of its circuits.

    Returns:
        A copy that shares its weights with ``model``, so training one trains the other.
    """
    layers = find_quantum_layers(model)
    if not layers or len(layers) < sum(isinstance(module, TorchConnector) for module in model.modules()):
        raise ValueError(
            "with_backend moves QuantumLayers, and this model has none, or also has a stock TorchConnector: "
            "convert that with QuantumLayer.from_qnn"
        )
    memo: dict[int, object] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    memo |= {id(layer.neural_network): layer.neural_network.with_backend(backend) for layer in layers}
    return copy.deepcopy(model, memo)
