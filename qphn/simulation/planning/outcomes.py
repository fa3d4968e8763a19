"""The map from the index of an amplitude to the outcome that measuring some qubits gives there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.simulation.planning.program import KernelProgram, build_program
from qphn.simulation.planning.stages import enumerate_span
from qphn.simulation.planning.statevector import StatevectorPlan

LOW_INDEX_BITS = 6


class OutcomeMap(NamedTuple):
    """A map that is linear over GF(2), as one table for the low bits of the index and one for the others.

    The outcome at ``index`` is ``low[index % 2**LOW_INDEX_BITS] ^ high[index >> LOW_INDEX_BITS]``.
    """

    low: np.ndarray
    high: np.ndarray


class ProbabilityProgram(NamedTuple):
    """The tables of a ``KernelProgram`` of one subcircuit without terms, and the outcomes to measure."""

    subcircuits: np.ndarray
    blocks: np.ndarray
    rotations: np.ndarray
    terms: np.ndarray
    outcome_map: OutcomeMap


def build_outcome_map(plan: StatevectorPlan, measured: Sequence[int]) -> OutcomeMap:
    """Return the map for the final state of ``plan``. Qubit ``measured[k]`` is bit k of an outcome."""
    bit_images = [
        sum((plan.z_masks[qubit] >> bit & 1) << k for k, qubit in enumerate(measured))
        for bit in range(max(LOW_INDEX_BITS, plan.num_qubits))
    ]
    return OutcomeMap(
        enumerate_span(bit_images[:LOW_INDEX_BITS]), enumerate_span(bit_images[LOW_INDEX_BITS:])
    )


def build_statevector_program(
    plans: Sequence[StatevectorPlan], outcome_map: OutcomeMap | None
) -> KernelProgram | ProbabilityProgram:
    """Return the tables of ``plans``, which measure outcome probabilities if ``outcome_map`` is given."""
    program = build_program(plans)
    return program if outcome_map is None else ProbabilityProgram(*program, outcome_map)
