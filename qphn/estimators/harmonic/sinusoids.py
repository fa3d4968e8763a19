r"""Harmonic regression: an affine function and sinusoids, by least squares under AR(1) noise.

.. math:: y = b + s \cdot x + \sum_k \mathrm{Re}\, c_k e^{2 \pi i f_k \cdot x} + \text{noise}
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

RESOLUTION_CYCLES = 0.6


@dataclass(frozen=True)
class HarmonicSeries:
    """A fundamental frequency, and the multiples of it that the model uses.

    Attributes:
        is_fixed: Whether the fundamental comes from the user or the calendar, and is therefore not refined.
    """

    fundamental: ndarray
    multiples: tuple[int, ...] = (1,)
    is_fixed: bool = False


@dataclass(frozen=True)
class Sinusoids:
    """Frequencies with shape ``(sinusoid_count, column_count)``, and a complex amplitude for each."""

    frequencies: ndarray
    amplitudes: ndarray

    def evaluate_terms(self, x: ndarray) -> ndarray:
        """Return the values of the sinusoids, with shape ``(row_count, sinusoid_count)``."""
        return abs(self.amplitudes) * np.cos(2 * np.pi * x @ self.frequencies.T + np.angle(self.amplitudes))

    def __call__(self, x: ndarray) -> ndarray:
        return self.evaluate_terms(x).sum(axis=1)


@dataclass(frozen=True)
class HarmonicFit:
    """The result of ``fit_sinusoids``.

    Attributes:
        slopes: The coefficients of the columns of ``x``.
        loss: The sum of squares of the whitened ``residual``.
        design: The whitened design matrix.
        phasors: ``compute_phasors`` of the rows and the frequencies.
    """

    sinusoids: Sinusoids
    slopes: ndarray
    residual: ndarray
    loss: float
    design: ndarray
    phasors: ndarray


def list_frequencies(series: Sequence[HarmonicSeries], column_count: int) -> ndarray:
    """Return one row for each multiple of each fundamental."""
    rows = [multiple * each.fundamental for each in series for multiple in each.multiples]
    return np.reshape(rows, (len(rows), column_count))


def select_sinusoids(series: Sequence[HarmonicSeries], is_selected: ndarray) -> list[HarmonicSeries]:
    """Return ``series`` restricted by a mask over the rows of ``list_frequencies``."""
    flags = iter(is_selected)
    restricted = [replace(each, multiples=tuple(m for m in each.multiples if next(flags))) for each in series]
    return [each for each in restricted if each.multiples]


def count_cycles(frequencies: ndarray) -> ndarray:
    """Return the number of cycles over the training data, for a frequency or for each row of frequencies."""
    return abs(frequencies).sum(axis=-1)


def is_distinct(frequency: ndarray, others: ndarray, min_distance: float = RESOLUTION_CYCLES) -> bool:
    """Return whether ``frequency`` is at least ``min_distance`` cycles from ``others`` and ``-others``."""
    return bool((abs(np.concatenate([others, -others]) - frequency).max(axis=1) >= min_distance).all())


def compute_phasors(x: ndarray, frequencies: ndarray) -> ndarray:
    """Return ``exp(2πi f · x)``, with shape ``(row_count, frequency_count)``."""
    angles = x @ (2 * np.pi * frequencies.T)
    phasors = np.empty(angles.shape, complex)
    np.cos(angles, out=phasors.real)
    np.sin(angles, out=phasors.imag)
    return phasors


def compute_autocorrelation(residual: ndarray) -> float:
    """Return the lag-1 autocorrelation, clipped so that ``whiten_noise`` stays invertible."""
    centered = residual - residual.mean()
    return float(np.clip(centered[1:] @ centered[:-1] / (centered @ centered or 1), -0.9, 0.99))


def whiten_noise(values: ndarray, rho: float) -> ndarray:
    r"""Return :math:`v_i - \rho v_{i-1}` along the first axis, which makes AR(1) noise white."""
    if not rho:
        return values
    whitened = np.empty_like(values)
    whitened[0] = values[0] * np.sqrt(1 - rho**2)
    np.multiply(values[:-1], -rho, out=whitened[1:])
    whitened[1:] += values[1:]
    return whitened


def fit_sinusoids(
    x: ndarray, y: ndarray, frequencies: ndarray, rho: float = 0.0, envelope: ndarray | None = None
) -> HarmonicFit:
    """Fit the affine function and the amplitudes at fixed frequencies.

    Args:
        x: Scaled features, with shape ``(row_count, column_count)``.
        y: The target, with shape ``(row_count,)``.
        frequencies: Cycles over the data, with shape ``(sinusoid_count, column_count)``.
        rho: The AR(1) coefficient of the noise.
        envelope: A factor on all sinusoids, for each row.
    """
    phasors = compute_phasors(x, frequencies)
    # At the Nyquist frequency only one quadrature is observable. Rotate it onto the cosine and drop the sine,
    # whose coefficient would be amplified noise.
    alignment = np.einsum("ik,ik->k", phasors, phasors) / len(x)
    phase_correction = np.exp(-0.5j * np.angle(alignment))
    has_sine = (abs(alignment) < 0.95) | (count_cycles(frequencies) < 2)
    quadratures = (phasors * phase_correction).view(float)
    quadratures[:, 2 * np.flatnonzero(~has_sine) + 1] = 0
    if envelope is not None:
        quadratures *= envelope[:, None]
    columns = np.column_stack([quadratures, x, np.ones(len(x))])
    design = whiten_noise(columns, rho)
    coefficients = solve_normal_equations(design.T @ design, whiten_noise(y, rho) @ design)
    amplitudes = coefficients[: 2 * len(frequencies)].view(complex).conj() * phase_correction
    residual = y - columns @ coefficients
    loss = float(np.sum(whiten_noise(residual, rho) ** 2))
    slopes = coefficients[2 * len(frequencies) : -1]
    return HarmonicFit(Sinusoids(frequencies, amplitudes), slopes, residual, loss, design, phasors)


def refine_frequencies(
    x: ndarray, y: ndarray, series: Sequence[HarmonicSeries], rho: float = 0.0, *, max_steps: int = 30
) -> tuple[list[HarmonicSeries], HarmonicFit]:
    """Move all free fundamentals jointly to the nearest least-squares optimum, by Gauss–Newton.

    A component that is zero stays zero, so each sinusoid keeps the features in which it was detected.

    Returns:
        The refined series, and the fit at their frequencies.
    """
    fit = fit_sinusoids(x, y, list_frequencies(series, x.shape[1]), rho)
    if all(each.is_fixed for each in series):
        return list(series), fit
    fundamentals = np.array([each.fundamental for each in series])
    free = np.nonzero(fundamentals * [[not each.is_fixed] for each in series])
    membership = np.repeat(np.eye(len(series)), [len(each.multiples) for each in series], axis=0)
    multiples = np.concatenate([each.multiples for each in series])
    for _ in range(max_steps):
        derivatives = -2 * np.pi * (fit.phasors * (fit.sinusoids.amplitudes * multiples)).imag @ membership
        jacobian = np.column_stack([whiten_noise(derivatives[:, free[0]] * x[:, free[1]], rho), fit.design])
        solution = solve_normal_equations(jacobian.T @ jacobian, whiten_noise(fit.residual, rho) @ jacobian)
        step = np.zeros_like(fundamentals)
        step[free] = solution[: len(free[0])].clip(-0.3, 0.3)
        for step_size in (1, 0.3, 0.1):
            frequencies = multiples[:, None] * (membership @ (fundamentals + step_size * step))
            trial = fit_sinusoids(x, y, frequencies, rho)
            if trial.loss < fit.loss:
                break
        else:
            break
        has_converged = trial.loss > fit.loss * (1 - 0.1 / len(y))  # a tenth of one row's loss
        fundamentals, fit = fundamentals + step_size * step, trial
        if has_converged:
            break
    return [replace(each, fundamental=new) for each, new in zip(series, fundamentals, strict=True)], fit


def solve_normal_equations(gram: ndarray, moments: ndarray) -> ndarray:
    """Return the minimum-norm solution. For a tall design this costs a tenth of a QR factorization."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    return np.linalg.lstsq(gram / np.outer(norms, norms), moments / norms, rcond=1e-13)[0] / norms
