"""The paper's trained PHNs and their training rows, by name."""

from torch import nn

from qphn._utils.random_state import fork_torch_rng
from qphn._utils.validation import check_choice
from qphn.paper.datasets import Dataset
from qphn.paper.experiments import trials_of
from qphn.paper.trials import Trial, train_trial

__all__ = ["MODEL_NAMES", "get_training_data", "train_model"]

MODEL_NAMES = ("1d", "2d", "high-frequency")


def get_training_data(name: str) -> Dataset:
    """Return the dataset of the model ``name``, which is one of ``MODEL_NAMES``."""
    return _get_trial(name).data


def train_model(name: str, seed: int = 0) -> nn.Module:
    """Train one of the paper's PHNs on the exact simulator, with the paper's settings.

    Args:
        name: One of ``MODEL_NAMES``.
        seed: Seeds the initial weights. Torch's global generator is left unchanged.
    """
    with fork_torch_rng(seed):
        return train_trial(_get_trial(name))[0]


def _get_trial(name: str) -> Trial:
    check_choice("the paper's model", name, MODEL_NAMES)
    return trials_of(name)["phn"]
