"""Figures from results. Each function takes ``ax`` and returns it."""

lazy from qphn.plots.estimators import parts, periodogram, predictions, residuals
lazy from qphn.plots.hardware import hardware_copies, hardware_errors, hardware_predictions
lazy from qphn.plots.model_components import branches, spectrum
lazy from qphn.plots.rates import primacy_sweep
lazy from qphn.plots.shots import adaptation, bias_and_variance, error_bars, fewest_shots, shot_errors
lazy from qphn.plots.training import history, primacy

__all__ = [
    "adaptation",
    "bias_and_variance",
    "branches",
    "error_bars",
    "fewest_shots",
    "hardware_copies",
    "hardware_errors",
    "hardware_predictions",
    "history",
    "parts",
    "periodogram",
    "predictions",
    "primacy",
    "primacy_sweep",
    "residuals",
    "shot_errors",
    "spectrum",
]
