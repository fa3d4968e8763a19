"""The second half of ``qphn demo``: a PHN trained by gradient descent, and evaluated on each backend."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from qphn.backends.aer import Aer
from qphn.backends.runtime import Runtime
from qphn.backends.simulator import Simulator
from qphn.circuits.builders import reuploading
from qphn.nn.layer import QuantumLayer, with_backend
from qphn.nn.perceptron import mlp
from qphn.nn.phn import PHN
from qphn.training.loop import fit

QUBIT_COUNT = 2
LAYER_COUNT = 2
HIDDEN_UNIT_COUNT = 64
EPOCH_COUNT = 1500
DEVICE_NAME = "fake_manila"
SHOTS = 1024
SEED = 0


@dataclass(frozen=True)
class TrainedModel:
    """A PHN in standardized units, with its test rows.

    Attributes:
        model: A re-uploading circuit beside an MLP.
        test_inputs: The standardized times, with shape ``(row_count, 1)``.
        test_targets: The standardized targets, with shape ``(row_count, 1)``.
        target_scale: The factor from standardized outputs to the target's units.
    """

    model: PHN
    test_inputs: Tensor
    test_targets: Tensor
    target_scale: float


def train_reuploading_phn(
    dates: pd.Series, targets: pd.Series, is_test: np.ndarray, period: float
) -> TrainedModel:
    """Train a re-uploading circuit and an MLP together, with Adam.

    Args:
        dates: The dates, with shape ``(row_count,)``.
        targets: The targets, with shape ``(row_count,)``.
        is_test: The mask of the rows that are left out of training, with shape ``(row_count,)``.
        period: The number of days over which the circuit's encoding angle advances by 2π.
    """
    columns = np.column_stack([(dates - dates.min()) / pd.Timedelta(days=1), targets])
    mean, scale = columns[~is_test].mean(axis=0), columns[~is_test].std(axis=0)
    x, y = torch.tensor((columns - mean) / scale, dtype=torch.get_default_dtype()).split(1, dim=1)
    circuit = reuploading(QUBIT_COUNT, 1, LAYER_COUNT, scale=2 * np.pi * scale[0] / period)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        model = PHN(QuantumLayer(circuit), mlp(1, [HIDDEN_UNIT_COUNT], 1))
    fit(model, x[~is_test], y[~is_test], EPOCH_COUNT, progress=False)
    return TrainedModel(model, x[is_test], y[is_test], float(scale[1]))


def compute_backend_errors(trained: TrainedModel) -> dict[str, float]:
    """Return the test MSE on each backend, in the target's units. Every backend runs on this machine."""
    backends = {
        "simulator": Simulator(),
        "aer_statevector": Aer(),
        "aer_noisy": Aer(shots=SHOTS, noise=DEVICE_NAME, seed=SEED),
        "runtime_fake_device": Runtime(DEVICE_NAME, shots=SHOTS, seed=SEED),
    }
    with torch.no_grad():
        outputs = {
            name: with_backend(trained.model, backend)(trained.test_inputs)
            for name, backend in backends.items()
        }
    return {
        name: trained.target_scale**2 * (output - trained.test_targets).square().mean().item()
        for name, output in outputs.items()
    }
