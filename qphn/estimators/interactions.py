"""The two ways in which the quantum branch goes beyond a sum of sinusoids: an envelope, and products."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from qphn.estimators.additive import (
    COARSE_KNOT_COUNT,
    AdditiveFit,
    RegressionProblem,
    fit_additive,
    initialize_model,
)
from qphn.estimators.harmonic.envelope import LevelEnvelope, mark_satellites, select_envelope
from qphn.estimators.harmonic.products import find_sidebands, fit_sidebands
from qphn.estimators.harmonic.selection import add_modulators, remove_sideband_sinusoids
from qphn.estimators.harmonic.sinusoids import (
    count_cycles,
    is_distinct,
)
from qphn.estimators.trend.smoothing import fit_smooth_curve


def add_envelope(
    problem: RegressionProblem, y: ndarray, fit: AdditiveFit, zero_level: float
) -> tuple[AdditiveFit, LevelEnvelope | None]:
    """Return the fit with the envelope that backtests select, and that envelope, if any.

    Args:
        problem: Rows of a single series, with a time.
        y: The standardized target.
        fit: The fit with no envelope. It has at least one sinusoid.
        zero_level: The value of ``y`` at which the target is zero.
    """
    times, sinusoids = problem.times, fit.harmonic.sinusoids
    cycles = count_cycles(sinusoids.frequencies[abs(sinusoids.amplitudes).argmax()])
    if cycles < 3:
        return fit, None
    deseasonalized = y - zero_level - fit.harmonic(problem.x)
    level = fit_smooth_curve(times, deseasonalized, min(int(cycles), COARSE_KNOT_COUNT))
    is_satellite = mark_satellites(fit.harmonic)
    season = fit.harmonic.select_sinusoids(~is_satellite)(problem.x)
    envelope = select_envelope(times, y - zero_level, level, season)
    if envelope is None:
        return fit, None
    fit = fit_additive(problem, y, replace(fit.harmonic, envelope=envelope.curve))
    is_explained = is_satellite & (abs(fit.harmonic.sinusoids.amplitudes) < abs(sinusoids.amplitudes) / 2)
    if is_explained.any():
        fit = fit_additive(problem, y, fit.harmonic.select_sinusoids(~is_explained))
    return fit, envelope


def add_products(
    problem: RegressionProblem, y: ndarray, fit: AdditiveFit, required_count: int
) -> AdditiveFit:
    """Return the fit with the product terms that cross-validation selects, if any.

    A modulator that is not significant by itself gets a qubit if a product needs it.
    """
    column_count = problem.x.shape[1]
    series = add_modulators(fit.harmonic.series, problem.week_frequency)
    series = remove_sideband_sinusoids(series, column_count, required_count)
    candidates = find_sidebands(series, column_count)
    if not len(candidates):
        return fit
    classical = fit_additive(problem, y, fit.harmonic, COARSE_KNOT_COUNT).evaluate_classical(problem)
    model = replace(initialize_model(series, problem), envelope=fit.harmonic.envelope)
    envelope = model.evaluate_envelope(problem.x)
    sidebands = fit_sidebands(problem.x, y - classical, model.sinusoids.frequencies, candidates, envelope)
    if not len(sidebands):
        return fit
    significant = fit.harmonic.sinusoids.frequencies
    is_needed = np.array([not is_distinct(each, significant) for each in model.sinusoids.frequencies])
    is_needed[sidebands.pairs] = True
    return fit_additive(problem, y, replace(model, sidebands=sidebands).select_sinusoids(is_needed))
