"""The parallel hybrid network."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import Tensor, nn


class Branches(NamedTuple):
    """One tensor for each branch."""

    quantum: Tensor
    classical: Tensor

    def shares(self) -> Branches:
        r"""Return each branch's share of the variance over rows, for each output.

        .. math:: \mathrm{Var}(q) / (\mathrm{Var}(q) + \mathrm{Var}(c)), \text{ and its complement}

        The shares are NaN where neither branch varies.
        """
        outputs = torch.stack(self).detach()
        variances = outputs.reshape(2, -1, outputs.shape[-1]).var(dim=1, correction=0)
        return Branches(*(variances / variances.sum(dim=0)).unbind())


class PHN(nn.Module):
    r"""Two modules that see the same input, mixed by trainable weights (arXiv:2303.03227).

    .. math:: o_m = s^q_m \, q_m(x) + s^c_m \, c_m(x)

    Args:
        quantum: The quantum branch; any module with M outputs.
        classical: The classical branch; any module with M outputs.
        outputs: M. It is needed only when neither branch is a ``TorchConnector`` or a
            ``Sequential`` that ends in one or in a ``Linear``.
        quantum_features: The columns that the quantum branch sees; by default all.
        classical_features: The columns that the classical branch sees; by default all.

    Attributes:
        quantum_weight: The mixing weights :math:`s^q`, which start at 1.
        classical_weight: The mixing weights :math:`s^c`, which start at 1.
    """

    def __init__(
        self,
        quantum: nn.Module,
        classical: nn.Module,
        outputs: int | None = None,
        *,
        quantum_features: Sequence[int] | None = None,
        classical_features: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.quantum, self.classical = quantum, classical
        self._recordings: list[list[Branches]] = []
        declared_counts = {
            "outputs": outputs,
            "the quantum branch": _get_output_count(quantum),
            "the classical branch": _get_output_count(classical),
        }
        counts = {source: count for source, count in declared_counts.items() if count is not None}
        if not counts:
            raise ValueError("the output count cannot be read from either branch: pass outputs=")
        if len(set(counts.values())) > 1:
            raise ValueError(f"both branches must have the same number of outputs, got {counts}")
        self.outputs = next(iter(counts.values()))
        self.quantum_features = None if quantum_features is None else [int(k) for k in quantum_features]
        self.classical_features = None if classical_features is None else [int(k) for k in classical_features]
        reference = next((p for p in self.parameters() if p.is_floating_point()), torch.empty(0))
        self.quantum_weight = nn.Parameter(reference.new_ones(self.outputs))
        self.classical_weight = nn.Parameter(reference.new_ones(self.outputs))

    def forward(self, x: Tensor) -> Tensor:
        branch_outputs = self.branches(x)
        for recording in self._recordings:
            recording.append(branch_outputs)
        return branch_outputs.quantum + branch_outputs.classical

    @contextlib.contextmanager
    def recording(self, parts: list[Branches]) -> Iterator[None]:
        """Append the branches of each forward pass to ``parts``, which saves running the circuit again."""
        self._recordings.append(parts)
        try:
            yield
        finally:
            self._recordings.pop()

    def branches(self, x: Tensor) -> Branches:
        """Return each branch's contribution to ``self(x)``, mixing weight included.

        Args:
            x: Inputs with shape ``(..., feature_count)``.

        Returns:
            The tensors ``quantum`` and ``classical``, each with shape ``(..., M)``.
        """
        quantum = self.quantum(_select_columns(x, self.quantum_features))
        classical = self.classical(_select_columns(x, self.classical_features))
        if quantum.shape != classical.shape or quantum.shape[-1:] != (self.outputs,):
            raise ValueError(
                f"both branches must return shape (..., {self.outputs}), but the quantum one gave "
                f"{tuple(quantum.shape)} and the classical one {tuple(classical.shape)}"
            )
        return Branches(self.quantum_weight * quantum, self.classical_weight * classical)

    @property
    def primacy(self) -> Tensor:
        """The ratio r = |s_c| / |s_q| for each output. Near 0, the circuit dominates."""
        return (self.classical_weight.detach() / self.quantum_weight.detach()).abs()

    def shares(self, x: Tensor) -> Branches:
        """Return each branch's share of the variance on ``x``, as two tensors of shape ``(M,)``.

        Unlike ``primacy``, it does not change if a branch and its mixing weight are rescaled inversely.
        """
        with torch.no_grad():
            return self.branches(x).shares()


def _select_columns(x: Tensor, features: list[int] | None) -> Tensor:
    if features is None:
        return x
    if not all(-x.shape[-1] <= k < x.shape[-1] for k in features):
        raise ValueError(f"a branch takes the columns {features}, but the input has only {x.shape[-1]}")
    return x[..., features]


def _get_output_count(module: nn.Module) -> int | None:
    """Return the number of a module's outputs, if its type determines it."""
    if isinstance(module, TorchConnector):
        return module.neural_network.output_shape[-1]
    if isinstance(module, nn.Linear):
        return module.out_features
    if isinstance(module, nn.Sequential):
        shaping_layers = [layer for layer in module if not isinstance(layer, nn.ReLU | nn.Tanh | nn.Sigmoid)]
        return _get_output_count(shaping_layers[-1]) if shaping_layers else None
    return None
