r"""A local surrogate of a model's circuits, from measured values and parameter shifts.

.. math:: q(\theta + \delta) \approx f_0 + \sum_k \frac{f_{+k} - f_{-k}}{2} \sin\delta_k
          + \left(\frac{f_{+k} + f_{-k}}{2} - f_0\right) (1 - \cos\delta_k)

It is exact along each single angle, and its gradient at δ = 0 is that of parameter shift.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qphn.nn.layer import QuantumLayer
from qphn.nn.substitution import substitute_outputs
from qphn.surrogate.measurement import MeasuredCall


class LocalSurrogate:
    """``model`` on the inputs ``x``, with its circuits expanded around the measured ``calls``.

    It shares the weights of ``model``.

    Attributes:
        offsets: For each call of the latest ``compute_outputs``, δ with shape ``(row_count, K)``.
    """

    def __init__(self, model: nn.Module, x: Tensor, calls: Sequence[MeasuredCall]) -> None:
        self._model, self._x, self._calls = substitute_outputs(model, self._expand_call).eval(), x, calls
        self._coefficients = []
        for call in calls:
            plus, minus = call.shifted_values.unbind(1)
            slopes, curvatures = (plus - minus) / 2, (plus + minus) / 2 - call.values[:, None]
            self._coefficients.append(torch.cat([slopes, curvatures], dim=1))
        self.offsets: list[Tensor] = []

    def compute_outputs(self) -> Tensor:
        """Return the model's differentiable outputs at its present weights."""
        self.offsets = []
        return self._model(self._x)

    def _expand_call(self, layer: QuantumLayer, inputs: Tensor) -> Tensor:
        call, coefficients = self._calls[len(self.offsets)], self._coefficients[len(self.offsets)]
        angles = layer.neural_network.angle_map.compute_dense(inputs.cpu(), layer.weight.cpu())
        self.offsets.append(offsets := angles[:, call.shift_indices] - call.shifted_angles)
        features = torch.cat([offsets.sin(), 1 - offsets.cos()], dim=1)
        return call.values + (features[..., None] * coefficients).sum(dim=1)
