"""The private attributes of Qiskit Machine Learning's gradients."""

from qiskit_machine_learning.gradients import BaseEstimatorGradient, BaseSamplerGradient


def get_gradient_primitive(gradient: BaseEstimatorGradient | BaseSamplerGradient) -> object:
    """Return the estimator or sampler on which ``gradient`` runs its circuits."""
    return gradient._estimator if isinstance(gradient, BaseEstimatorGradient) else gradient._sampler
