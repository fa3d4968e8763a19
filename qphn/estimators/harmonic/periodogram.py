r"""The periodogram of unevenly sampled data, along one, two or three features at a time.

.. math:: P(f) = \frac{1}{n} \Bigl| \sum_i r_i e^{-2 \pi i f \cdot x_i} \Bigr|^2
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb, prod

import numpy as np
from numpy import ndarray
from scipy import fft

MIN_DISTINCT_VALUES = 6  # in a feature that is searched
MAX_CYCLES = 2**18  # along one feature, or half the row count if that is more
JOINT_CELL_COUNT = 2**18  # shared by all pairs of features, and again by all triples
BACKGROUND_RADIUS_CYCLES = 20


@dataclass(frozen=True)
class FrequencyGrid:
    """Rows binned on a regular grid over some columns, so that one FFT gives the periodogram.

    Attributes:
        columns: The indices of those columns.
        cell_indices: Each row's flat index in a grid of ``shape``.
        spacing: The distance between frequencies along each axis, in cycles.
        max_cycles: The highest frequency along each axis.
        column_count: The length of a frequency vector.
    """

    columns: tuple[int, ...]
    cell_indices: ndarray
    shape: tuple[int, ...]
    spacing: ndarray
    max_cycles: ndarray
    column_count: int

    @property
    def frequency_count(self) -> float:
        """The number of independent frequencies."""
        return float(np.prod(2 * self.max_cycles) / 2)

    @cached_property
    def axes(self) -> list[ndarray]:
        """The frequencies along each axis. The last has no negative ones, since the input is real."""
        axes = [
            fft.fftfreq(n, 1 / (n * step)) for n, step in zip(self.shape[:-1], self.spacing[:-1], strict=True)
        ]
        last_length = min(int(self.max_cycles[-1] / self.spacing[-1] + 1.5), self.shape[-1] // 2 + 1)
        return [*axes, np.arange(last_length) * self.spacing[-1]]

    def contains_frequency(self, frequency: ndarray) -> bool:
        """Return whether ``frequency`` is within ``max_cycles``."""
        return bool((abs(frequency[list(self.columns)]) <= 1.02 * self.max_cycles).all())

    def compute_power(self, residual: ndarray) -> ndarray:
        """Return the periodogram of ``residual`` over ``axes``."""
        sums = np.bincount(self.cell_indices, residual, prod(self.shape)).reshape(self.shape)
        spectrum = fft.rfftn(sums.astype(np.float32))[..., : len(self.axes[-1])]
        return abs(spectrum) ** 2 / len(residual)

    def iterate_peaks(self, power: ndarray, min_distance: float = 1) -> Iterator[tuple[ndarray, float]]:
        """Yield each peak's frequency and power, highest first and ``min_distance`` cycles apart.

        Frequencies near zero along any axis are skipped: they belong to a grid over fewer columns.
        """
        power = power * prod(np.ix_(*((abs(axis) > 0.3).astype(np.float32) for axis in self.axes)))
        while power.flat[peak_index := power.argmax()] > 0:
            frequency = np.zeros(self.column_count)
            indices = np.unravel_index(peak_index, power.shape)
            frequency[list(self.columns)] = [axis[i] for axis, i in zip(self.axes, indices, strict=True)]
            yield frequency, float(power.flat[peak_index])
            power[self._index_neighborhood(frequency, min_distance)] = 0

    def compute_p_value(self, power: ndarray, frequency: ndarray, height: float) -> float:
        r"""Return the probability that the background of ``power`` reaches ``height`` at ``frequency``.

        The background is estimated by the median of :math:`2m` independent neighbors, which is about as
        precise as a mean of :math:`m`, so :math:`p = (1 + \text{height} / (m \cdot \text{mean}))^{-m}`.
        """
        radius = BACKGROUND_RADIUS_CYCLES / len(self.columns) ** 2
        neighbors = np.sort(power[self._index_neighborhood(frequency, radius)], axis=None)
        # Subtracting the fitted sinusoid leaves a notch, which holds the lowest values.
        neighbors = neighbors[min(int(1 / self.spacing.prod()), neighbors.size // 2) :]
        mean = float(np.median(neighbors)) / np.log(2) + 1e-300
        m = neighbors.size * self.spacing.prod() * 0.7
        return float(np.exp(-m * np.log1p(height / mean / m)))

    def _index_neighborhood(self, frequency: ndarray, radius: float) -> tuple[ndarray, ...]:
        components = frequency[list(self.columns)]
        centers = np.minimum(abs(components), self.max_cycles) * np.sign(components * components[-1])
        return np.ix_(
            *(abs(axis - center) <= radius for axis, center in zip(self.axes, centers, strict=True))
        )


def estimate_nyquist_frequencies(x: ndarray) -> dict[int, float]:
    """Return half the median sampling rate of each column that has enough distinct values to search."""
    gaps = {index: np.diff(np.unique(column)) for index, column in enumerate(x.T)}
    return {
        index: min(0.5 / np.median(column_gaps), max(len(x) / 2, MAX_CYCLES))
        for index, column_gaps in gaps.items()
        if len(column_gaps) + 1 >= MIN_DISTINCT_VALUES
    }


def build_grids(x: ndarray, nyquist: Mapping[int, float]) -> list[FrequencyGrid]:
    """Return a fine grid for each column in ``nyquist``, then coarser grids for pairs and triples.

    Pairs or triples are omitted if ``JOINT_CELL_COUNT`` would leave them under four cycles along an axis.
    """
    grids = [
        _build_grid(x, (index,), np.array([cycles]), oversampling=4) for index, cycles in nyquist.items()
    ]
    for dimension in range(2, min(3, len(nyquist)) + 1):
        cycle_limit = (JOINT_CELL_COUNT / comb(len(nyquist), dimension)) ** (1 / dimension) // 4
        if cycle_limit >= 4:
            for columns in combinations(nyquist, dimension):
                max_cycles = np.minimum([nyquist[index] for index in columns], cycle_limit)
                grids.append(_build_grid(x, columns, max_cycles, oversampling=2))
    return grids


def compute_amplitude_spectrum(times: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
    """Return periods in the units of ``times``, and the amplitude at each of the linearly detrended ``y``."""
    x = ((times - times.min()) / (np.ptp(times) or 1) - 0.5)[:, None]
    grids = build_grids(x, estimate_nyquist_frequencies(x))
    if not grids:
        return np.zeros(0), np.zeros(0)
    power = grids[0].compute_power(y - np.polynomial.Polynomial.fit(times, y, 1)(times))
    (cycles,) = grids[0].axes
    return np.ptp(times) / cycles[cycles > 0.5], 2 * np.sqrt(power[cycles > 0.5] / len(times))


def _build_grid(
    x: ndarray, columns: tuple[int, ...], max_cycles: ndarray, *, oversampling: int
) -> FrequencyGrid:
    """Use ``oversampling`` cells per shortest period, and as many frequencies per cycle."""
    density = oversampling * max_cycles
    shape = tuple(fft.next_fast_len(int(oversampling * cells + 1), real=True) for cells in density)
    indices = np.rint((x[:, columns] + 0.5) * density).astype(int)
    cell_indices = np.ravel_multi_index(tuple(indices.T), shape)
    return FrequencyGrid(columns, cell_indices, shape, density / shape, max_cycles, x.shape[1])
