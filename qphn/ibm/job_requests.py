"""Dividing rows of angles among jobs and copies, and reassembling their results.

Rows are grouped into units, which stay on one copy: single rows, or with several copies, the pairs of a
parameter shift. A job's unit u runs on copy ``u % copy_count``.
"""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from qiskit_ibm_runtime.quantum_program import QuantumProgram

from qphn.execution.angles import Angles
from qphn.execution.deduplication import find_first_equal_rows
from qphn.execution.estimate import Estimate, Usage
from qphn.ibm import version1
from qphn.ibm.decoding import decode_job
from qphn.ibm.device import Device, TranspiledTask
from qphn.ibm.journal import Journal, Partition
from qphn.ibm.pricing import Price
from qphn.ibm.program import count_check_slots
from qphn.ibm.task import Copies, EstimatorTask


@dataclass(frozen=True, eq=False)
class JobRequest:
    """One job, which a journal knows by ``name``.

    Attributes:
        units: Row indices into ``angles``, with shape ``(unit_count, rows_per_unit)``.
    """

    name: str
    transpiled: TranspiledTask
    angles: Angles
    units: np.ndarray
    shots: int
    copy_count: int

    @cached_property
    def price(self) -> Price:
        """The job's size and estimated cost."""
        template = self.transpiled.get_template(self.shots, self.copy_count)
        return template.compute_price(self.units.size, len(self.arrange_rows()))

    @property
    def qubits(self) -> list[tuple[int, ...]]:
        """The physical qubits of each copy."""
        return self.transpiled.get_layouts(self.copy_count)

    def arrange_rows(self) -> np.ndarray:
        """Return row indices of shape ``(slot_count, copy_count)``. Spare copies repeat the first rows."""
        shape = (math.ceil(len(self.units) / self.copy_count), self.copy_count, self.units.shape[1])
        return np.resize(self.units, shape).swapaxes(1, 2).reshape(-1, self.copy_count)

    def build_program(self) -> QuantumProgram:
        """Return the job's program, on the qubits of ``qubits`` renumbered from 0."""
        rows = self.arrange_rows()
        parameters = self.transpiled.compute_parameters(self.angles.select_rows(rows.ravel()))
        template = self.transpiled.get_template(self.shots, self.copy_count)
        return template.build_program(parameters.reshape(*rows.shape, parameters.shape[1]))


class DecodedRows(NamedTuple):
    """The result of a request set.

    Attributes:
        estimate: Each row's values and covariance, in float64; NaN if its job has no result.
        resilience: As in ``DecodedJob``; NaN if no job has a result.
        crosstalk: The largest ``DecodedJob.crosstalk``.
    """

    estimate: Estimate
    resilience: float
    crosstalk: float


@dataclass(frozen=True, eq=False)
class JobRequestSet:
    """A task at rows of finite angles, which may take several jobs.

    Attributes:
        pairs: Row indices of shape ``(pair_count, 2)``; the two rows of each run on the same copy.
        deduplicate: Whether equal rows run once and share their result.
    """

    name: str
    task: EstimatorTask
    angles: Angles
    shots: int
    pairs: np.ndarray | None = None
    deduplicate: bool = True

    def get_partition(self, journal: Journal) -> Partition | None:
        """Return the partition with which the rows were submitted, or ``None`` if they were not."""
        if self.name in journal.state.partitions or journal.state.key_version > 1:
            return journal.state.partitions.get(self.name)
        if not any(job.name.partition(", part ")[0] == self.name for job in journal.state.jobs):
            return None
        return Partition(job_count=version1.count_jobs(self.task, len(self._group_rows(1)[0]), self.shots))

    def choose_partition(self, device: Device, copies: Copies | None = None) -> Partition:
        """Return the fewest jobs within the service's limits.

        Rows are packed on ``copies``, by default the task's, if that takes fewer executions than one copy
        does.
        """
        transpiled, copies = device.transpile_task(self.task), copies or self.task.copies
        copy_count = transpiled.count_copies(copies)
        unit_count, unit_size = self._group_rows(copy_count)[0].shape
        layer_count = math.ceil(unit_count / copy_count)
        copy_count = math.ceil(unit_count / layer_count) if copies == "auto" else min(copy_count, unit_count)
        slot_count, unpacked_count = layer_count * unit_size, len(self._group_rows(1)[0])
        if slot_count + count_check_slots(slot_count, copy_count) >= unpacked_count:
            copy_count, layer_count, unit_size = 1, unpacked_count, 1
        max_slots = transpiled.get_template(self.shots, copy_count).get_max_slots()
        return Partition(job_count=math.ceil(layer_count / (max_slots // unit_size)), copy_count=copy_count)

    def get_job_names(self, partition: Partition) -> list[str]:
        """Return the name of each job."""
        count = partition.job_count
        return [self.name] if count == 1 else [f"{self.name}, part {index + 1}" for index in range(count)]

    def build_requests(self, device: Device, partition: Partition) -> list[JobRequest]:
        """Return the jobs, which are of nearly equal size."""
        transpiled, units = device.transpile_task(self.task), self._group_rows(partition.copy_count)[0]
        return [
            JobRequest(name, transpiled, self.angles, job_units, self.shots, partition.copy_count)
            for name, job_units in zip(
                self.get_job_names(partition), np.array_split(units, partition.job_count), strict=True
            )
        ]

    def find_copy_indices(self, partition: Partition) -> np.ndarray:
        """Return the copy that runs each row."""
        units, sources = self._group_rows(partition.copy_count)
        by_job = [np.arange(len(job_units)) for job_units in np.array_split(units, partition.job_count)]
        return np.concatenate(by_job)[sources // units.shape[1]] % partition.copy_count

    def is_finished(self, journal: Journal) -> bool:
        """Return whether every job has a result."""
        partition = self.get_partition(journal)
        return partition is not None and all(map(journal.is_finished, self.get_job_names(partition)))

    def decode_results(self, journal: Journal) -> DecodedRows:
        """Decode the results that ``journal`` holds. It needs no device."""
        partition = self.get_partition(journal) or Partition(job_count=1)
        units, sources = self._group_rows(partition.copy_count)
        output_count, unit_size = len(self.task.constant), units.shape[1]
        values = np.full((*units.shape, output_count), np.nan)
        covariance = np.full((*units.shape, output_count, output_count), np.nan)
        usage, resilience, crosstalk = Usage(), math.nan, math.nan
        unit_indices = np.array_split(np.arange(len(units)), partition.job_count)
        for name, indices in zip(self.get_job_names(partition), unit_indices, strict=True):
            if (raw_result := journal.read_result(name)) is None:
                continue
            try:
                job = decode_job(raw_result, self.task.weights)
                for target, source in ((values, job.values), (covariance, job.covariance)):
                    by_unit = source.reshape(-1, unit_size, *source.shape[1:]).swapaxes(1, 2)
                    target[indices] = by_unit.reshape(-1, *target.shape[1:])[: len(indices)]
            except (ValueError, KeyError, TypeError, zlib.error) as error:
                raise ValueError(
                    f"the raw result of '{name}' cannot be read: if its file is damaged, move it away, "
                    "and it is downloaded again"
                ) from error
            row_count = len(indices) * unit_size
            circuit_count, shot_count = (row_count * count for count in job.row_usage)
            usage = usage.add(Usage(circuit_count, shot_count + job.calibration_shots))
            resilience, crosstalk = job.resilience, np.fmax(crosstalk, job.crosstalk)
        row_values, row_covariance = (
            torch.from_numpy(array).flatten(0, 1)[sources]
            for array in (values + self.task.constant, covariance)
        )
        return DecodedRows(Estimate(row_values, row_covariance, usage), resilience, float(crosstalk))

    @cached_property
    def _first_equal_rows(self) -> np.ndarray:
        return find_first_equal_rows(self.angles) if self.deduplicate else np.arange(self.angles.row_count)

    def _group_rows(self, copy_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the units, and for each row the index of its result among the flattened units."""
        if copy_count == 1 or self.pairs is None:
            rows, sources = np.unique(self._first_equal_rows, return_inverse=True)
            return rows[:, None], sources
        sources = np.full(self.angles.row_count, -1)
        pairs, pair_indices = np.unique(self._first_equal_rows[self.pairs], axis=0, return_inverse=True)
        sources[self.pairs] = 2 * pair_indices[:, None] + [0, 1]
        singles, single_indices = np.unique(self._first_equal_rows[sources < 0], return_inverse=True)
        sources[sources < 0] = pairs.size + single_indices
        return np.concatenate([pairs, np.resize(singles, (math.ceil(len(singles) / 2), 2))]), sources


def find_shift_pairs(row_count: int, shift_count: int) -> np.ndarray:
    """Return the indices ``(pair_count, 2)`` of the +π/2 and -π/2 rows that ``shift_angles`` gives."""
    return (
        np.arange(2 * row_count * shift_count)
        .reshape(row_count, 2, shift_count)
        .swapaxes(1, 2)
        .reshape(-1, 2)
    )
