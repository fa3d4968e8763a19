"""Parallel hybrid networks for Qiskit and PyTorch."""

lazy from qphn import data, jobs, paper, plots, studies, surrogate
lazy from qphn.analysis.errors import shots_for, standard_error
lazy from qphn.analysis.fourier import Spectrum, spectrum
lazy from qphn.backends.aer import Aer
lazy from qphn.backends.primitive import Primitive
lazy from qphn.backends.runtime import Runtime
lazy from qphn.backends.simulator import Simulator
lazy from qphn.circuits.builders import reuploading
lazy from qphn.circuits.measurements import Probabilities
lazy from qphn.errors import BudgetError, ServiceError, UnsupportedVersionError
lazy from qphn.estimators.classifier import PHNClassifier
lazy from qphn.estimators.regressor import PHNRegressor
lazy from qphn.nn.layer import QuantumLayer, with_backend
lazy from qphn.nn.perceptron import mlp
lazy from qphn.nn.phn import PHN
lazy from qphn.storage.models import load, save
lazy from qphn.studies.refit import recalibrate
lazy from qphn.sweeps.runner import Sweep, sweep
lazy from qphn.training.adaptive_shots import AdaptiveShots
lazy from qphn.training.history import History
lazy from qphn.training.loop import fit
lazy from qphn.training.optimizers import parameter_groups
lazy from qphn.transpilation.devices import fake_device

__all__ = [
    "PHN",
    "AdaptiveShots",
    "Aer",
    "BudgetError",
    "History",
    "PHNClassifier",
    "PHNRegressor",
    "Primitive",
    "Probabilities",
    "QuantumLayer",
    "Runtime",
    "ServiceError",
    "Simulator",
    "Spectrum",
    "Sweep",
    "UnsupportedVersionError",
    "data",
    "fake_device",
    "fit",
    "jobs",
    "load",
    "mlp",
    "paper",
    "parameter_groups",
    "plots",
    "recalibrate",
    "reuploading",
    "save",
    "shots_for",
    "spectrum",
    "standard_error",
    "studies",
    "surrogate",
    "sweep",
    "with_backend",
]
