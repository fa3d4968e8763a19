"""The tables from which the rotation kernels read each block's angles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.simulation.planning.program import ROTATION_DTYPE, Block, encode_rotation

FIXED_SOURCE, SHARED_SOURCE, ROW_SOURCE = range(3)


class RotationTables(NamedTuple):
    """The rotations of some blocks, for one assignment of angles to columns.

    Attributes:
        rotations: Records of the axis, the source of the angle, its column in that source, and the index of
            its gradient among those of that source. Gradients are ordered by column.
        rotation_starts: Each block's first rotation, and the number of rotations.
        fixed: The cosine and sine of half of each fixed angle.
        row_gradient_starts: The first gradient of each per-row column, and the number of those gradients.
        shared_gradient_starts: Likewise for the shared columns.
    """

    rotations: np.ndarray
    rotation_starts: np.ndarray
    fixed: np.ndarray
    row_gradient_starts: np.ndarray
    shared_gradient_starts: np.ndarray


class RotationEncoder:
    """Builds ``RotationTables`` for any assignment of the circuit's angles to columns."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._records = np.array(
            [encode_rotation(g) for block in blocks for g in block.gates], ROTATION_DTYPE
        )
        self._starts = np.cumsum([0, *(len(block.gates) for block in blocks)], dtype=np.int32)

    def build_tables(
        self, parameter_indices: np.ndarray, row_width: int, shared_width: int
    ) -> RotationTables:
        """Return the tables for ``AngleTensors`` with these total widths of per-row and shared groups."""
        angle_indices = self._records["angle_index"]
        columns = np.append(parameter_indices, -1)[angle_indices]  # a fixed angle has the index -1
        sources = np.select([columns < 0, columns < row_width], [FIXED_SOURCE, ROW_SOURCE], SHARED_SOURCE)
        columns[sources == SHARED_SOURCE] -= row_width
        fixed = self._records[sources == FIXED_SOURCE]
        columns[sources == FIXED_SOURCE] = np.arange(len(fixed))
        gradient_indices, gradient_starts = np.zeros_like(columns), []
        for source, width in ((ROW_SOURCE, row_width), (SHARED_SOURCE, shared_width)):
            members = np.flatnonzero(sources == source)
            members = members[np.argsort(columns[members], kind="stable")]
            gradient_indices[members] = np.arange(len(members))
            gradient_starts.append(np.searchsorted(columns[members], np.arange(width + 1)).astype(np.int32))
        rotations = np.column_stack([self._records["axis"], sources, columns, gradient_indices])
        cos_and_sin = np.column_stack([fixed["cos"], fixed["sin"]])
        return RotationTables(rotations.astype(np.int32), self._starts, cos_and_sin, *gradient_starts)
