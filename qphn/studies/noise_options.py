"""Parsing the noise, resilience and shot options of the studies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np
from qiskit.providers import BackendV2
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

from qphn._utils.validation import check_integer
from qphn.noise.source import NoiseSource

type NoiseOption = str | NoiseModel | BackendV2 | NoiseSource | None
type NoiseOptions = NoiseOption | Sequence[NoiseOption] | Mapping[str, NoiseOption]
type Integers = int | Sequence[int]

NO_NOISE = "none"


class NoiseGrid(TypedDict):
    """The axes that every shot study has."""

    noise: dict[str, NoiseSource | None]
    resilience: list[int]


def noise_model(*, depolarizing: float = 0.0, readout: float = 0.0) -> NoiseModel:
    r"""Return noise of the same strength on every qubit, in the gates ``rz``, ``sx``, ``x`` and ``cx``.

    .. math:: \rho \mapsto (1 - p) \, \rho + p \, I / d

    Args:
        depolarizing: p, after each gate but ``rz``, which devices do in software.
        readout: The probability that a measured bit is flipped.
    """
    for name, strength in {"depolarizing": depolarizing, "readout": readout}.items():
        if not 0 <= strength <= 1:
            raise ValueError(f"the {name} strength must be from 0 to 1, got {strength}")
    model = NoiseModel(basis_gates=["rz", "sx", "x", "cx"])
    if depolarizing:
        model.add_all_qubit_quantum_error(depolarizing_error(depolarizing, 1), ["sx", "x"])
        model.add_all_qubit_quantum_error(depolarizing_error(depolarizing, 2), ["cx"])
    if readout:
        model.add_all_qubit_readout_error(ReadoutError([[1 - readout, readout], [readout, 1 - readout]]))
    return model


def parse_noise_options(noise: NoiseOptions) -> dict[str, NoiseSource | None]:
    """Return one noise option, a list of them or a dict of them, as noise sources by name.

    An option is ``None``, a device, a ``NoiseModel``, a fake device's name, or a string such as
    ``"readout=0.02"`` or ``"depolarizing=0.001+readout=0.02"``.
    """
    if isinstance(noise, Mapping):
        sources = {str(name): _make_noise_source(option) for name, option in noise.items()}
    else:
        sources = {}
        for option in noise if isinstance(noise, list | tuple) else [noise]:
            source = _make_noise_source(option)
            name = option if isinstance(option, str) else source.name if source else NO_NOISE
            if name in sources:
                raise ValueError(f"noise has two options called {name!r}: drop one, or name them in a dict")
            sources[name] = source
    if not sources:
        raise ValueError(f"noise must hold at least one option, got {noise!r}; None is no noise")
    return sources


def parse_counts(name: str, values: Integers, minimum: int = 1, maximum: int = 2**63 - 1) -> list[int]:
    """Return the argument ``name``, one whole number or several, as a sorted list without duplicates."""
    counts = {check_integer(name, value, minimum, maximum) for value in np.array(values, dtype=object).flat}
    if not counts:
        raise ValueError(f"{name} must hold at least one count, got {values!r}")
    return sorted(counts)


def parse_noise_grid(noise: NoiseOptions, resilience: Integers) -> NoiseGrid:
    """Return the ``noise`` and ``resilience`` axes of a study's sweep."""
    return {"noise": parse_noise_options(noise), "resilience": parse_counts("resilience", resilience, 0, 2)}


def iterate_noise_grid(grid: NoiseGrid) -> Iterator[tuple[str, NoiseSource | None, int]]:
    """Yield each combination as the noise's name, its source and the resilience level."""
    for name, source in grid["noise"].items():
        for level in grid["resilience"]:
            yield name, source, level


def _make_noise_source(option: NoiseOption) -> NoiseSource | None:
    if option is None or (isinstance(option, str) and option == NO_NOISE):
        return None
    if isinstance(option, str) and "=" in option:
        try:
            pairs = (term.split("=") for term in option.replace("depolaris", "depolariz").split("+"))
            option = noise_model(**{name.strip(): float(strength) for name, strength in pairs})
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"cannot parse the noise {option!r}: write depolarizing=P or readout=P, with P from 0 to 1"
            ) from error
    return option if isinstance(option, NoiseSource) else NoiseSource(option)
