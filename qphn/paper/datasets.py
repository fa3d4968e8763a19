"""The paper's datasets. Inputs are evenly spaced in [−π, π], and targets are scaled to [−1, 1]."""

from dataclasses import dataclass

import numpy as np

__all__ = ["Dataset", "extrapolation", "high_frequency", "one_dimensional", "two_dimensional"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training rows, and optionally test rows.

    Attributes:
        x: The inputs, with shape ``(row_count, feature_count)``.
        y: The targets, with shape ``(row_count, 1)``.
        test: The test inputs and targets, or ``None``.
    """

    x: np.ndarray
    y: np.ndarray
    test: tuple[np.ndarray, np.ndarray] | None = None


def one_dimensional(points: int = 100) -> Dataset:
    r"""Return a sinusoid with three weak harmonics.

    .. math:: \sin x + 0.05 \sin 8x + 0.03 \sin 16x + 0.01 \sin 32x

    Args:
        points: The number of evenly spaced inputs, at least 4.
    """
    x = _make_grid(points, 1)
    y = np.sin(x) + 0.05 * np.sin(8 * x) + 0.03 * np.sin(16 * x) + 0.01 * np.sin(32 * x)
    return Dataset(x, _scale_targets(y))


def two_dimensional(side: int = 10, test_side: int = 100) -> Dataset:
    r"""Return a sum of four low-frequency and three high-frequency sinusoids, on square grids.

    .. math::

        \sin x_1 + \sin x_2 + 0.8 \sin(x_1 + x_2) + 0.3 \sin(x_1 - x_2)
        + 0.09 \sin(8 x_1 + 4 x_2) + 0.05 \sin(16 x_1 - 12 x_2) + 0.04 \sin(12 x_1 + 8 x_2)

    Args:
        side: The training grid's points along each feature, at least 4.
        test_side: The same for the test grid.
    """
    frequencies = np.array([(1, 0), (0, 1), (1, 1), (1, -1), (8, 4), (16, -12), (12, 8)])
    amplitudes = np.array([1, 1, 0.8, 0.3, 0.09, 0.05, 0.04])
    x, row_count = np.concatenate([_make_grid(side, 2), _make_grid(test_side, 2)]), side**2
    y = _scale_targets(np.sin(x @ frequencies.T) @ amplitudes[:, None])
    return Dataset(x[:row_count], y[:row_count], (x[row_count:], y[row_count:]))


def high_frequency(points: int = 100, *, stretch: float = 1) -> Dataset:
    r"""Return a high-frequency sinusoid plus a weak low-frequency one.

    .. math:: 0.2 \sin x + \sin 8x

    Args:
        points: The number of evenly spaced inputs, at least 4.
        stretch: The factor by which the returned inputs are multiplied.
    """
    x = _make_grid(points, 1)
    return Dataset(stretch * x, _scale_targets(0.2 * np.sin(x) + np.sin(8 * x)))


def extrapolation(points: int = 100) -> Dataset:
    """Return ``one_dimensional``, with x > 0 to train on and the rest to test on.

    Args:
        points: The number of evenly spaced inputs, at least 4.
    """
    data = one_dimensional(points)
    is_training = data.x[:, 0] > 0
    return Dataset(data.x[is_training], data.y[is_training], (data.x[~is_training], data.y[~is_training]))


def _make_grid(side: int, features: int) -> np.ndarray:
    if side < 4:
        raise ValueError(f"a dataset needs at least 4 points along each feature, got {side}")
    axes = np.meshgrid(*[np.linspace(-np.pi, np.pi, side)] * features, indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, features)


def _scale_targets(y: np.ndarray) -> np.ndarray:
    return 2 * (y - y.min()) / np.ptp(y) - 1
