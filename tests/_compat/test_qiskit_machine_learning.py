from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient, ParamShiftSamplerGradient

from qphn._compat.qiskit_machine_learning import get_gradient_primitive


def test_get_gradient_primitive_returns_the_constructor_argument():
    estimator, sampler = StatevectorEstimator(), StatevectorSampler()
    assert get_gradient_primitive(ParamShiftEstimatorGradient(estimator)) is estimator
    assert get_gradient_primitive(ParamShiftSamplerGradient(sampler)) is sampler
