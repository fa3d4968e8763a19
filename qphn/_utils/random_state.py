"""Seeding, saving and restoring random generators, on the CPU and on CUDA devices."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn


def find_cuda_devices(model: nn.Module) -> list[int]:
    """Return the sorted indices of the CUDA devices that hold the model's parameters or buffers."""
    return sorted(
        {tensor.device.index for tensor in (*model.parameters(), *model.buffers()) if tensor.is_cuda}
    )


@contextlib.contextmanager
def fork_torch_rng(seed: int | None, cuda_devices: Sequence[int] = ()) -> Iterator[None]:
    """Seed the generators of the CPU and of ``cuda_devices``, and restore their states on exit.

    With ``seed=None`` it does nothing. Unlike ``torch.manual_seed``, it changes no other device's generator.
    """
    if seed is None:
        yield
        return
    states = get_rng_states(cuda_devices)
    try:
        for generator in _get_generators(cuda_devices):
            generator.manual_seed(seed)
        yield
    finally:
        set_rng_states(states, cuda_devices)


def get_rng_states(cuda_devices: Sequence[int] = ()) -> list[Tensor]:
    """Return the state of the CPU's generator, followed by that of each of ``cuda_devices``."""
    return [generator.get_state() for generator in _get_generators(cuda_devices)]


def set_rng_states(states: Sequence[Tensor], cuda_devices: Sequence[int] = ()) -> None:
    """Restore the result of ``get_rng_states``. A generator without a state is left unchanged."""
    for generator, state in zip(_get_generators(cuda_devices), states, strict=False):
        generator.set_state(state)


def get_generator_seed(generator: np.random.Generator | None) -> list[int] | None:
    """Return the integers that a NumPy generator was seeded with, however much it has been used since.

    The result is ``None`` for an unseeded generator, which is recognised by its 128 bits of entropy.
    """
    sequence = generator and generator.bit_generator.seed_seq
    if not isinstance(sequence, np.random.SeedSequence):
        return None
    seed = [int(word) for word in (*np.array(sequence.entropy, dtype=object).flat, *sequence.spawn_key)]
    return seed if all(word < 2**64 for word in seed) else None


def _get_generators(cuda_devices: Sequence[int]) -> list[torch.Generator]:
    return [torch.default_generator, *(torch.cuda.default_generators[index] for index in cuda_devices)]
