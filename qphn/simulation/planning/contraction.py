"""Choose the order in which a ``PauliNetwork`` is contracted.

A *boundary* tensor absorbs one node at a time. In circuit order it is the density matrix of the qubits that
are in use. In another order it sweeps along the qubits, and its size depends on the depth alone.

The boundary has one slice for each state of the network's register, and each slice has four values for each
open leg.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from qphn.simulation.planning.pauli_network import Node, PauliNetwork
from qphn.simulation.planning.registers import Register, Transitions

# Smaller entries of a node are rounding errors of its products.
ZERO_TOLERANCE = 4e-15


class Boundary(NamedTuple):
    """The shape of the boundary tensor.

    Attributes:
        legs: The open legs, from the lowest base-4 digit of the index. The slice is the highest digit.
        slice_count: The number of slices.
        transitions: If the last node changed the slices, the way from the earlier ones to these.
    """

    legs: tuple[int, ...]
    slice_count: int
    transitions: Transitions | None = None

    @property
    def size(self) -> int:
        """The number of values."""
        return self.slice_count << 2 * len(self.legs)


class ContractionLimits(NamedTuple):
    """The largest acceptable boundary size, slice count and operation count."""

    size: int
    slice_count: float = math.inf
    operation_count: float = math.inf


class Contraction(NamedTuple):
    """One order of contraction.

    Attributes:
        nodes: All nodes, leaves included, in the order of absorption.
        boundaries: The boundary before each node, and after the last.
        block_positions: For each block's leg, the index of the boundary to which the block is applied.
        register: The register after all measured bits.
        operation_count: The estimated vector operations of one forward pass.
    """

    nodes: list[Node]
    boundaries: list[Boundary]
    block_positions: dict[int, int]
    register: Register
    operation_count: int

    @property
    def max_size(self) -> int:
        """The size of the largest boundary."""
        return max(boundary.size for boundary in self.boundaries)


def find_contraction(network: PauliNetwork, limits: ContractionLimits) -> Contraction | None:
    """Return the cheapest of several orders that stays within ``limits``, if any does."""
    best = None
    for order in list_orders(network):
        if (contraction := trace_contraction(network, order, limits)) is not None:
            best, limits = contraction, limits._replace(operation_count=contraction.operation_count)
    return best


def list_orders(network: PauliNetwork) -> list[Iterator[Node]]:
    """Return orders of all nodes: by time and by qubit, each in both directions."""
    ranks = _rank_qubits(network.nodes)
    priorities = []
    for nodes in (network.nodes, network.nodes[::-1]):
        priorities += [
            nodes,
            sorted(nodes, key=lambda node: min(ranks[qubit] for qubit in node.qubits)),
            sorted(nodes, key=lambda node: -max(ranks[qubit] for qubit in node.qubits)),
        ]
    return list(map(_order_nodes, priorities))


def _rank_qubits(nodes: Sequence[Node]) -> list[int]:
    """Return each qubit's position in an order that keeps interacting qubits close."""
    pairs = np.array([(node.qubits[0], qubit) for node in nodes for qubit in node.qubits])
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(pairs.max() + 1,) * 2).tocsr()
    graph.setdiag(1)
    return np.argsort(reverse_cuthill_mckee(graph + graph.T, symmetric_mode=True)).tolist()


def _order_nodes(priority: Sequence[Node]) -> Iterator[Node]:
    """Yield the nodes by ``priority``, but any node at once that does not add to the open legs."""
    nodes_by_leg = defaultdict(list)
    for node in priority:
        for leg in node.legs:
            nodes_by_leg[leg].append(node)
    open_legs: set[int] = set()
    absorbed: set[Node] = set()

    def count_added_legs(node: Node) -> int:
        return len(node.legs) - 2 * len(open_legs.intersection(node.legs))

    for node in priority:
        while node not in absorbed:
            # A leaf that precedes its node turns an output of that node into an input.
            early_count = max(0, count_added_legs(node) // 2)
            yield from (*node.leaves[:early_count], node, *node.leaves[early_count:])
            absorbed.add(node)
            open_legs.symmetric_difference_update(leg for leg in node.legs if len(nodes_by_leg[leg]) == 2)
            neighbours = [other for leg in open_legs for other in nodes_by_leg[leg] if other not in absorbed]
            growths = [count_added_legs(other) - len(other.leaves) for other in neighbours]
            if min(growths, default=1) <= 0:
                node = neighbours[growths.index(min(growths))]


def trace_contraction(
    network: PauliNetwork, order: Iterable[Node], limits: ContractionLimits
) -> Contraction | None:
    """Return the contraction in ``order``, or ``None`` as soon as it exceeds ``limits``."""
    nodes, boundaries, register, operation_count = [], [Boundary((), 1)], network.register, 0
    best_positions: dict[int, tuple[int, int]] = {}  # a block is applied where the boundary is smallest
    for node in order:
        legs, slice_count, _ = boundaries[-1]
        transitions = None
        if node.outcome_bit is not None:
            register, transitions = register.absorb_bit(node.outcome_bit)
            slice_count = register.slice_count
        remaining_legs = tuple(leg for leg in legs if leg not in node.legs)
        new_legs = tuple(leg for leg in node.legs if leg not in legs)
        boundary = Boundary(new_legs + remaining_legs, slice_count, transitions)
        entry_count = int(np.count_nonzero(np.abs(node.tensor) > ZERO_TOLERANCE))
        operation_count += 2 * (entry_count * slice_count << 2 * len(remaining_legs)) + 2 * boundary.size
        for leg in network.blocks.keys() & legs & set(node.legs):
            operation_count += 6 * best_positions[leg][0] + 60 * len(network.blocks[leg])
        if (
            boundary.size > limits.size
            or slice_count > limits.slice_count
            or operation_count >= limits.operation_count
        ):
            return None
        position = boundary.size, len(boundaries)
        for leg in network.blocks.keys() & boundary.legs:
            best_positions[leg] = min(position, best_positions.get(leg, position))
        nodes.append(node)
        boundaries.append(boundary)
    block_positions = {leg: index for leg, (_, index) in best_positions.items()}
    return Contraction(nodes, boundaries, block_positions, register, operation_count)
