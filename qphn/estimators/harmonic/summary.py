"""The fitted sinusoids in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from qphn.estimators.features import FeatureScaler
from qphn.estimators.harmonic.model import HarmonicModel


@dataclass(frozen=True)
class SinusoidSummary:
    """One entry for each sinusoid, by output and then by decreasing variance; the same for products.

    Attributes:
        frequencies: Cycles per unit, with shape ``(sinusoid_count, feature_count)``.
        fundamentals: The same for each harmonic series.
        product_pairs: The indices of each product's two sinusoids, with shape ``(product_count, 2)``.
    """

    output_indices: ndarray
    frequencies: ndarray
    amplitudes: ndarray
    phases: ndarray
    variance_fractions: ndarray
    fundamentals: ndarray
    product_pairs: ndarray
    product_amplitudes: ndarray
    product_variance_fractions: ndarray


def summarize_models(
    models: Sequence[HarmonicModel],
    x: ndarray,
    scaler: FeatureScaler,
    output_scale: ndarray,
    variances: ndarray,
) -> SinusoidSummary:
    """Summarize one model for each output over the scaled rows ``x``. Fractions are of ``variances``."""
    summaries, sinusoid_count = [], 0
    for output_index, model in enumerate(models):
        sinusoids, sidebands = model.sinusoids, model.sidebands
        terms, sideband_terms = np.split(model.evaluate_terms(x), [len(sinusoids.amplitudes)], axis=1)
        variance, scale = variances[output_index] or 1, output_scale[output_index]
        fractions = terms.var(axis=0) / variance
        order = np.argsort(-fractions, kind="stable")
        frequencies, signs = _convert_frequencies(sinusoids.frequencies[order], scaler)
        phases = signs * np.angle(sinusoids.amplitudes[order]) - 2 * np.pi * frequencies @ (
            scaler.center + scaler.origins
        )

        series_indices = np.repeat(
            np.arange(len(model.series)), [len(each.multiples) for each in model.series]
        )
        series_order = np.argsort(-np.bincount(series_indices, fractions), kind="stable").tolist()
        fundamentals = np.reshape(
            [model.series[index].fundamental for index in series_order], (-1, x.shape[1])
        )

        pairs, pair_indices = np.unique(sidebands.pairs, axis=0, return_inverse=True)
        membership = np.eye(len(pairs))[pair_indices]
        product_fractions = (sideband_terms @ membership).var(axis=0) / variance
        product_order = np.argsort(-product_fractions, kind="stable")
        summaries.append(
            (
                np.full(len(order), output_index),
                frequencies,
                abs(sinusoids.amplitudes[order]) * scale,
                (phases + np.pi) % (2 * np.pi) - np.pi,
                fractions[order],
                _convert_frequencies(fundamentals, scaler)[0],
                sinusoid_count + order.argsort()[pairs[product_order]],
                (abs(sidebands.amplitudes) @ membership)[product_order] * scale,
                product_fractions[product_order],
            )
        )
        sinusoid_count += len(order)
    return SinusoidSummary(*map(np.concatenate, zip(*summaries, strict=True)))


def find_leading_features(cycles: ndarray) -> ndarray:
    """Return, for each frequency, the first feature with a substantial fraction of its cycles."""
    return np.argmax(3.5 * abs(cycles) >= abs(cycles).max(axis=-1, keepdims=True), axis=-1)


def _convert_frequencies(cycles: ndarray, scaler: FeatureScaler) -> tuple[ndarray, ndarray]:
    """Return cycles per unit with a positive leading component, and the signs that this took."""
    cycles = cycles[:, : len(scaler.features)]
    signs = np.sign(cycles[np.arange(len(cycles)), find_leading_features(cycles)])
    return signs[:, None] * cycles / scaler.range + 0.0, signs  # adding 0.0 turns −0.0 into 0.0
