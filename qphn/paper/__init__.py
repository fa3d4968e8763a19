"""The experiments of arXiv:2303.03227, with their datasets and models."""

lazy from qphn.paper import datasets, models, pretrained, schedules
lazy from qphn.paper.datasets import Dataset
lazy from qphn.paper.experiments import EXPERIMENTS, run, trials_of
lazy from qphn.paper.report import Report
lazy from qphn.paper.trials import Trial, compare

__all__ = [
    "EXPERIMENTS",
    "Dataset",
    "Report",
    "Trial",
    "compare",
    "datasets",
    "models",
    "pretrained",
    "run",
    "schedules",
    "trials_of",
]
