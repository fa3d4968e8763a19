"""From a job's raw result to expectation values and their covariance.

The Estimator's own decoder corrects readout only to first order in the error rate, treats terms as
independent though they share shots, takes the readout calibration as exact, and sizes an extrapolation's
error by the residual of a fit with one degree of freedom, which is often near zero. This one corrects all
four, and unpacks bits in chunks, so that its memory stays bounded.
"""

import base64
import json
import math
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel

from qphn._compat.ibm_runtime import extrapolate_to_zero_noise
from qphn.execution.comparison import compute_max_gap
from qphn.execution.estimate import Usage
from qphn.mitigation.readout import MIN_FIDELITY

_CHUNK_SIZE = 1 << 21  # values


class DecodedJob(NamedTuple):
    """The outputs that one job measured, without their constant terms.

    Attributes:
        values: With shape ``(slot_count, copy_count, output_count)``.
        covariance: With shape ``(slot_count, copy_count, output_count, output_count)``.
        row_usage: The circuits and shots of one row.
        calibration_shots: The shots of the readout calibration, over all copies.
        resilience: The level that ran: 2 with extrapolation, 1 with readout mitigation alone, or 0.
        crosstalk: The largest gap in standard errors between packed and unpacked rows, or NaN for one copy.
    """

    values: np.ndarray
    covariance: np.ndarray
    row_usage: Usage
    calibration_shots: int
    resilience: int
    crosstalk: float = math.nan


def decode_job(raw_result: str, weights: np.ndarray) -> DecodedJob:
    """Decode the service's JSON, given the terms' ``weights`` of shape ``(term_count, output_count)``."""
    content = json.loads(raw_result)
    items = [_MeasuredBits(item["results"]) for item in content["data"]]
    tasks = [
        task for task in content["passthrough_data"]["qiskit_mitigation"] if task["mitigation"] != "trex"
    ]
    is_version1 = "qphn_version" not in content["passthrough_data"]
    packed, *checks = (_decode_task(task, items, weights, is_version1) for task in tasks)
    for unpacked in checks:
        rows = np.s_[: len(unpacked.values), :1]
        resolution = (
            np.abs(weights).sum(axis=0) * packed.row_usage.circuit_count / packed.row_usage.shot_count
        )
        gap = compute_max_gap(
            packed.values[rows] - unpacked.values, packed.covariance[rows] + unpacked.covariance, resolution
        )
        packed = packed._replace(crosstalk=gap)
    return packed


class _MeasuredBits:
    """One item's bits, which the service packs with shape ``(randomizations, circuits, shots, width)``."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        tensor, flips = results["_meas"], results.get("measurement_flips._meas")
        self._randomization_count, *circuit_axes, self._block_shots, self._width = tensor["shape"]
        self.circuit_count = math.prod(circuit_axes)
        self.shots = self._randomization_count * self._block_shots
        # Decompressing into a buffer of the right size avoids a second copy.
        size = math.ceil(math.prod(tensor["shape"]) / 8)
        self._packed = np.frombuffer(
            zlib.decompress(base64.b64decode(tensor["data"]), bufsize=size + 1), np.uint8
        )
        self._flips = flips and CompressedTensorModel(**flips).to_numpy().reshape(-1, 1, self._width)

    def iterate_chunks(self, values_per_shot: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield circuit indices and their bits ``(len(indices), shots, width)``, with twirling undone."""
        chunk_shots = max(1, _CHUNK_SIZE // max(values_per_shot, self._width))
        block_count = self._randomization_count * self.circuit_count
        block_step = max(1, chunk_shots // self._block_shots)
        for first_block in range(0, block_count, block_step):
            blocks = np.arange(first_block, min(block_count, first_block + block_step))
            for first_shot in range(0, self._block_shots, chunk_shots):
                start = (first_block * self._block_shots + first_shot) * self._width
                stop = start + len(blocks) * min(chunk_shots, self._block_shots - first_shot) * self._width
                flat = np.unpackbits(self._packed[start // 8 : math.ceil(stop / 8)], bitorder="little")
                bits = flat[start % 8 : start % 8 + stop - start].reshape(len(blocks), -1, self._width)
                yield blocks % self.circuit_count, bits if self._flips is None else bits ^ self._flips[blocks]


class _Terms:
    """The Pauli terms of every copy, and the basis from which each is read: the first that contains it."""

    def __init__(self, task: Mapping[str, Any], term_count: int) -> None:
        paulis = _parse_labels([next(iter(observable)) for (observable,) in task["observables"]])
        bases = _parse_labels([label for (slot,), label in task["param_basis_pairs"] if slot == 0])
        contains = np.array([((paulis == "I") | (paulis == basis)).all(axis=1) for basis in bases])
        self.basis_count, self.copy_count = len(bases), len(paulis) // term_count
        self.basis_indices = contains.argmax(axis=0).reshape(self.copy_count, term_count)
        by_term = paulis.reshape(self.copy_count, term_count, -1).swapaxes(0, 1)
        self._supports = [np.nonzero(term != "I")[1].reshape(self.copy_count, -1) for term in by_term]

    def count_ones(self, bits: np.ndarray, term_indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return how many of each term's qubits read 1, with shape ``(circuits, copies, terms, shots)``."""
        columns = bits.swapaxes(1, 2)
        return np.stack(
            [columns[:, self._supports[index]].sum(axis=2, dtype=np.int16) for index in term_indices], axis=2
        )

    def iterate_signs(
        self, item: _MeasuredBits, output_count: int = 0
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray, np.ndarray]]:
        """Yield slot indices, a basis, its terms, and their ±1 outcomes, shaped as by ``count_ones``."""
        groups = [
            np.flatnonzero((self.basis_indices == basis).any(axis=0)) for basis in range(self.basis_count)
        ]
        for circuits, bits in item.iterate_chunks(self.copy_count * max(output_count, *map(len, groups))):
            for basis in np.unique(circuits % self.basis_count):
                selected = circuits % self.basis_count == basis
                if len(groups[basis]):
                    signs = 1 - 2 * (self.count_ones(bits[selected], groups[basis]) & 1)
                    yield circuits[selected] // self.basis_count, basis, groups[basis], signs

    def compute_means(self, item: _MeasuredBits) -> np.ndarray:
        """Return each term's mean, with shape ``(slot_count, copy_count, term_count)``."""
        sums = np.zeros((item.circuit_count // self.basis_count, *self.basis_indices.shape))
        for slots, basis, group, signs in self.iterate_signs(item):
            indices = np.ix_(slots, range(self.copy_count), group)
            np.add.at(sums, indices, signs.sum(axis=3) * (self.basis_indices[:, group] == basis))
        return sums / item.shots


def _decode_task(
    task: Mapping[str, Any], items: Sequence[_MeasuredBits], weights: np.ndarray, is_version1: bool
) -> DecodedJob:
    terms = _Terms(task, len(weights))
    is_extrapolated = "noise_factors" in task
    factors = CompressedTensorModel(**task["noise_factors"]).to_numpy() if is_extrapolated else np.ones(1)
    amplified = items[task["program_item_index"] :][: len(factors)]
    means = np.stack([terms.compute_means(item) for item in amplified], axis=-1)
    errors = np.sqrt((1 - means**2) / amplified[0].shots)
    if is_extrapolated:
        values, term_errors = _extrapolate_means(means, errors, factors, task["extrapolator"])
    else:
        values, term_errors = means[..., 0], errors[..., 0]
    calibration_covariance, calibration_shots = np.zeros(()), 0
    if task["trex_calibration"]:
        scales, calibration_covariance = _apply_calibration(terms, items[-1], values, weights, is_version1)
        values, term_errors = values * scales, term_errors * scales
        calibration_shots = items[-1].shots * terms.copy_count
    covariance = _compute_covariance(terms, amplified[0], means[..., 0], term_errors, weights)
    circuit_count = terms.basis_count * len(factors)
    return DecodedJob(
        values @ weights,
        covariance + calibration_covariance,
        Usage(circuit_count, circuit_count * amplified[0].shots),
        calibration_shots,
        2 if is_extrapolated else int(bool(task["trex_calibration"])),
    )


def _extrapolate_means(
    means: np.ndarray, errors: np.ndarray, factors: np.ndarray, extrapolators: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values at zero noise, and errors that are at least those of a straight line."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # it warns when all shots agree
        fits = np.apply_along_axis(extrapolate_to_zero_noise, -1, means, factors, extrapolators)
    intercept_weights = np.linalg.pinv(np.vander(factors, 2))[-1]
    fit_errors = np.where(fits[..., 1] < 1e100, fits[..., 1], 0)  # a fit with no residual reports infinity
    return fits[..., 0], np.fmax(fit_errors, np.linalg.norm(errors * intercept_weights, axis=-1))


def _compute_covariance(
    terms: _Terms, item: _MeasuredBits, means: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the outputs' covariance, from the terms' ``errors`` and their correlations in ``item``."""
    deviations, output_count = np.sqrt(1 - means**2), weights.shape[1]
    if all(len(set(bases)) == len(bases) for bases in terms.basis_indices.tolist()):  # no terms share shots
        return np.einsum("sct,tm,tn->scmn", errors**2, weights, weights, optimize=True)
    scales = errors / np.where(deviations > 0, deviations, np.inf)
    covariance = np.zeros((*means.shape[:2], output_count, output_count))
    for slots, basis, group, signs in terms.iterate_signs(item, output_count):
        masked_scales = scales[slots][..., group] * (terms.basis_indices[:, group] == basis)
        outputs = weights[group].T @ ((signs - means[slots][..., group, None]) * masked_scales[..., None])
        np.add.at(covariance, slots, outputs @ outputs.mT / item.shots)
    return covariance


def _apply_calibration(
    terms: _Terms, calibration: _MeasuredBits, values: np.ndarray, weights: np.ndarray, is_version1: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's readout correction, and the covariance that its uncertainty adds to the outputs.

    A term is divided by 1 - 2p, where p is the probability that readout flips its sign. The results of
    version 1 keep the Estimator's factor exp(2f), where f is the mean number of its qubits that flip.
    """
    sums, products = np.zeros(()), np.zeros(())
    for _, bits in calibration.iterate_chunks(terms.copy_count * len(weights)):
        counts = np.concatenate(terms.count_ones(bits, range(len(weights))), axis=-1)
        flips = (counts if is_version1 else counts & 1).astype(float)
        sums, products = sums + flips.sum(axis=-1), products + flips @ flips.mT
    flip_means = sums / calibration.shots
    flip_covariance = products / calibration.shots - flip_means[:, :, None] * flip_means[:, None]
    scales = np.exp(2 * flip_means) if is_version1 else 1 / np.maximum(1 - 2 * flip_means, MIN_FIDELITY)
    gradients = 2 * (values * (scales if is_version1 else scales**2))[..., None] * weights
    return scales, gradients.mT @ (flip_covariance / calibration.shots) @ gradients


def _parse_labels(labels: Sequence[str]) -> np.ndarray:
    """Return the letters of Pauli strings, with qubit k in column k."""
    return np.array([list(label[::-1]) for label in labels])
