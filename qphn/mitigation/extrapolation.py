r"""Zero-noise extrapolation by an exponential fit, linearised about each term's typical decay rate.

IBM Runtime fits :math:`a e^{-b \lambda}` to a term's values at the noise factors :math:`\lambda`. To first
order in :math:`b - r`, that is a linear fit of :math:`(a + c \lambda) e^{-r \lambda}`, which has the same
variance. Being linear in the values, it obeys the shift rule exactly, and it stays stable where a value
crosses zero.
"""

import numpy as np

NOISE_FACTORS = (1, 3, 5)  # IBM Runtime's default
# The least signal that the fit assumes to survive one more fold. It bounds the amplification of shot noise.
_MIN_DECAY = 0.05


def compute_extrapolation_weights(probe_values: np.ndarray) -> np.ndarray:
    """Return the weights that extrapolate each term to zero noise, with shape ``(factor_count, term_count)``.

    Args:
        probe_values: The terms' values at ``NOISE_FACTORS`` on a few rows of angles, from which the decay
            rates are fitted, with shape ``(factor_count, row_count, term_count)``.
    """
    weaker, stronger = probe_values[:-1], probe_values[1:]
    norms = (weaker**2).sum(axis=(0, 1))
    decays = np.divide(
        (weaker * stronger).sum(axis=(0, 1)), norms, out=np.ones_like(norms), where=norms > 1e-28
    )
    factors = np.array(NOISE_FACTORS)
    envelopes = decays.clip(_MIN_DECAY, 1)[:, None] ** (factors / 2)
    return np.linalg.pinv(np.stack([envelopes, factors * envelopes], axis=2))[:, 0].T
