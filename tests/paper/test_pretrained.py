import pytest
import torch

from qphn.paper import pretrained


def test_train_model_fits_training_data_and_keeps_global_rng():
    state = torch.get_rng_state()
    model, data = pretrained.train_model("1d", seed=0), pretrained.get_training_data("1d")
    assert torch.equal(torch.get_rng_state(), state)
    predictions = model(torch.tensor(data.x, dtype=torch.float32)).detach().numpy()
    assert ((predictions - data.y) ** 2).mean() < 0.01


def test_get_training_data_rejects_unknown_name():
    with pytest.raises(ValueError, match=r"'high-frequency'\), got '3d'"):
        pretrained.get_training_data("3d")
