import numpy as np
import torch

from qphn._utils.random_state import fork_torch_rng, get_generator_seed, get_rng_states, set_rng_states


def test_fork_torch_rng_seeds_and_restores_only_selected_devices(monkeypatch):
    # CPU generators stand in for those of two CUDA devices.
    generators = (torch.Generator().manual_seed(1), torch.Generator().manual_seed(2))
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    with fork_torch_rng(7, [1]):
        assert [generator.initial_seed() for generator in (torch.default_generator, *generators)] == [7, 1, 7]
        states, expected = get_rng_states([1]), torch.rand(3, generator=generators[1])
        set_rng_states(states, [1])
        assert torch.equal(torch.rand(3, generator=generators[1]), expected)
    assert [generator.initial_seed() for generator in (torch.default_generator, *generators)] == [0, 1, 2]


def test_get_generator_seed_ignores_use_and_entropy():
    (generator := np.random.default_rng([3, 4])).random()
    assert get_generator_seed(generator) == [3, 4]
    assert get_generator_seed(np.random.default_rng()) is None
