"""The noise of Aer's primitives, whose simulator is a private attribute."""

from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2, SamplerV2


def get_aer_noise_model(primitive: object) -> NoiseModel | None:
    """Return the noise model of Aer's estimator or sampler, which may be ideal; of any other, ``None``."""
    if not isinstance(primitive, EstimatorV2 | SamplerV2):
        return None
    return (
        primitive.options.run_options.get("noise_model")
        or primitive._backend.options.noise_model
        or NoiseModel()
    )
