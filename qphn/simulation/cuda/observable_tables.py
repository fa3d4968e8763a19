"""The tables from which the observable kernels read the Pauli sums of a batch of circuits."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.simulation.cuda.layout import TileLayout
from qphn.simulation.planning.stages import restrict_z_mask
from qphn.simulation.planning.statevector import StatevectorPlan


class ObservableTables(NamedTuple):
    """Pauli terms in *groups*, which share a subcircuit, a column, an x mask and a phase.

    A group maps a state ψ to ``phase · weight[i] · ψ[i ^ x_mask]``, where the phase is 1 or the imaginary
    unit, and ``weight[i]`` adds each term's coefficient with the sign of its z mask at ``i``.

    Attributes:
        groups: Records of the subcircuit, the column, the x mask, whether the phase is imaginary, and the
            start and stop of the terms. Every group appears twice: ordered by column, then by subcircuit.
        group_starts: The first group of each column, then of each subcircuit, and the number of records.
        sign_masks: For each term, the bits of ``tile * thread_count + thread`` whose parity is its sign.
        coefficients: For each term, its signed coefficient in each register.
    """

    groups: np.ndarray
    group_starts: np.ndarray
    sign_masks: np.ndarray
    coefficients: np.ndarray


def build_observable_tables(
    plans: Sequence[StatevectorPlan], column_count: int, layout: TileLayout
) -> ObservableTables:
    """Encode the terms of ``plans`` for tiles of consecutive amplitudes."""
    members = defaultdict(list)
    for subcircuit, plan in enumerate(plans):
        for pauli, column, coefficient in plan.terms:
            x_mask, is_imaginary, z_mask, sign = plan.encode_pauli(pauli)
            x_mask, z_mask = x_mask << layout.row_bits, z_mask << layout.row_bits
            if not x_mask >> layout.state_bits:  # otherwise it flips a bit that is always 0, and vanishes
                sign *= (-1) ** (x_mask & z_mask).bit_count()
                members[subcircuit, column, x_mask, is_imaginary].append((z_mask, sign * coefficient))
    terms = [term for group in members.values() for term in group]
    bounds = np.cumsum([0, *map(len, members.values())])
    records = np.column_stack([np.array(list(members), np.int64).reshape(-1, 4), bounds[:-1], bounds[1:]])
    by_column = records[np.argsort(records[:, 1], kind="stable")]
    column_starts = np.searchsorted(by_column[:, 1], np.arange(column_count))
    subcircuit_starts = len(records) + np.searchsorted(records[:, 0], np.arange(len(plans) + 1))

    units = [1 << bit for bit in range(layout.state_bits)]
    thread_units = units[: layout.thread_bits] + units[layout.tile_bits :]
    register_units = units[layout.thread_bits : layout.tile_bits]
    register_masks = np.array([restrict_z_mask(z_mask, register_units) for z_mask, _ in terms], np.int64)
    parities = np.bitwise_count(register_masks[:, None] & np.arange(1 << layout.register_bits)) & 1
    return ObservableTables(
        np.concatenate([by_column, records]),
        np.concatenate([column_starts, subcircuit_starts]).astype(np.int32),
        np.array([restrict_z_mask(z_mask, thread_units) for z_mask, _ in terms], np.int32),
        np.array([coefficient for _, coefficient in terms])[:, None] * (1.0 - 2.0 * parities),
    )
