"""Argument validation that several packages share."""

import math
from collections.abc import Collection
from numbers import Real

from qphn.errors import UnsupportedVersionError


def check_integer(name: str, value: object, minimum: int = 1, maximum: int = 2**63 - 1) -> int:
    """Return the argument ``name`` as an ``int``. Integral floats such as ``1e4`` are accepted.

    Raises:
        ValueError: If ``value`` is not a whole number from ``minimum`` to ``maximum``.
    """
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    if not value <= maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {value!r}")
    return math.floor(value)  # type: ignore[return-value]


def check_shots(shots: object) -> int:
    """Return a shot count as a positive ``int``."""
    return check_integer("shots", shots)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise ``ValueError`` unless the argument ``name`` is one of ``choices``."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}, got {value!r}")


def check_format_version(path: object, version: int, supported_version: int) -> None:
    """Raise ``UnsupportedVersionError`` if the file at ``path`` is newer than ``supported_version``."""
    if version > supported_version:
        raise UnsupportedVersionError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{supported_version}: upgrade qphn"
        )
