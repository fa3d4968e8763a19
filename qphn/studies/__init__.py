"""Studies of a model: its learning rates, and its robustness to shots and noise. All work on copies."""

lazy from qphn.studies.adaptation import noisy_training, recalibration
lazy from qphn.studies.methods import compare_training_methods
lazy from qphn.studies.noise_options import noise_model
lazy from qphn.studies.rates import primacy_sweep
lazy from qphn.studies.shots import error_bars, fewest_shots, shot_errors

__all__ = [
    "compare_training_methods",
    "error_bars",
    "fewest_shots",
    "noise_model",
    "noisy_training",
    "primacy_sweep",
    "recalibration",
    "shot_errors",
]
