r"""Twirled readout error extinction.

Twirling makes each qubit's readout error a symmetric flip, which multiplies a Pauli string's value by the
fidelity :math:`F_q = 1 - 2 p_q` of each of its qubits. A calibration circuit estimates each :math:`F_q`, with
the variance :math:`(1 - F_q^2) / n`, and values are divided by it.
"""

import numpy as np

# A few calibration shots can give an estimate of zero or less, which must not become a divisor.
MIN_FIDELITY = 0.1


def check_fidelities(fidelities: np.ndarray) -> np.ndarray:
    """Return ``fidelities``, unless one is too low for readout correction."""
    if (worst := fidelities.min(initial=1)) < MIN_FIDELITY:
        raise ValueError(
            f"a measured qubit's readout flips with probability {(1 - worst) / 2:.3g}, and resilience "
            f"corrects up to {(1 - MIN_FIDELITY) / 2}: use resilience=0, or another initial_layout"
        )
    return fidelities


def sample_fidelities(fidelities: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """Return the estimates of ``fidelities`` that a calibration circuit with ``shots`` gives."""
    flip_counts = rng.binomial(shots, np.clip((1 - fidelities) / 2, 0, 1))
    return np.maximum(1 - 2 * flip_counts / shots, MIN_FIDELITY)


def compute_calibration_covariance(log_gradients: np.ndarray, fidelities: np.ndarray) -> np.ndarray:
    """Return the covariance that a calibration with one shot adds to the outputs.

    Args:
        log_gradients: The outputs' derivatives by the logarithm of each fidelity, with shape
            ``(row_count, qubit_count, output_count)``.
        fidelities: The true fidelities.
    """
    return log_gradients.mT @ (log_gradients * (1 / fidelities**2 - 1)[:, None])
