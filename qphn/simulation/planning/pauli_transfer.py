"""The tables that run a contraction of a ``PauliNetwork``, and its reverse sweep.

A program is a list of steps, each from one offset of a buffer to another. A channel has no stable inverse, so
the reverse sweep reads the boundary before each block from a tape. If the tape cannot hold them all, the
sweep proceeds in segments, and repeats the forward pass for each.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qphn.simulation.planning.contraction import ZERO_TOLERANCE, Boundary, Contraction
from qphn.simulation.planning.pauli_network import Factor, Node, PauliNetwork, Rotation
from qphn.simulation.planning.program import make_record_dtype

APPLY_SPARSE, APPLY_BLOCK, REVERSE_BLOCK = range(3)
# A step applies the entries or factors from `start` to `stop`, `count` times: once for each value of the
# index bits outside the masks. `source`, `target` and `tape` are offsets in the buffer.
STEP_DTYPE = make_record_dtype("kind start stop count source_mask target_mask source target tape")
# A rotation about `axis` by `sign` times a free angle or, if `axis` is -1, a fixed matrix.
FACTOR_DTYPE = np.dtype(
    [*make_record_dtype("axis angle_index", "sign").descr, ("matrix", np.float64, (4, 4))], align=True
)
# One entry of a sparse matrix. The last entry of a matrix row has its `target`, and the others have -1.
ENTRY_DTYPE = make_record_dtype("target source", "value")
FORWARD_BUFFER_COUNT = 2
SWEEP_BUFFER_COUNT = 5  # two for each direction, and at least one on the tape
_UNIT_OFFSET, _OUTPUT_OFFSET = 0, 1


class PauliTransferProgram(NamedTuple):
    """The tables of the kernel. The buffer starts with the scalar 1, the outputs and their gradients.

    Attributes:
        output_offsets: The offset of each output.
        slice_count: The number of distinct outputs, and so the distance from each to its gradient.
        sweep_start: The steps from this index are repeated for each reverse sweep.
        max_factor_count: The length of the longest block.
        buffer_size: The vectors that the steps address.
    """

    steps: np.ndarray
    factors: np.ndarray
    entries: np.ndarray
    output_offsets: np.ndarray
    slice_count: int
    sweep_start: int
    max_factor_count: int
    buffer_size: int


class _Operation(NamedTuple):
    """The first fields of a forward step and of its reverse step, and the size of its source."""

    forward: tuple[int, ...]
    reverse: tuple[int, ...]
    source_size: int

    @property
    def is_block(self) -> bool:
        return self.forward[0] == APPLY_BLOCK


class PauliTransferPlan:
    """Converts a contraction into operations, and assigns them offsets."""

    def __init__(self, network: PauliNetwork, contraction: Contraction) -> None:
        self._operations: list[_Operation] = []
        self._factors: list[tuple[object, ...]] = []
        self._entries: list[np.ndarray] = []
        self._entry_count = 0
        legs_by_position = defaultdict(list)
        for leg, position in contraction.block_positions.items():
            legs_by_position[position].append(leg)
        absorbed = set()
        for index, node in enumerate(contraction.nodes):
            source, target = contraction.boundaries[index : index + 2]
            self._add_node(node, source, target)
            absorbed.add(node)
            for leg in legs_by_position[index + 1]:
                self._add_block(network.blocks[leg], target, leg, network.producers[leg] not in absorbed)
        self._slice_count, self._max_size = contraction.boundaries[-1].size, contraction.max_size
        self._tables = (
            np.array(self._factors, FACTOR_DTYPE),
            np.concatenate(self._entries),
            _OUTPUT_OFFSET + contraction.register.output_slices,
            self._slice_count,
        )
        self._max_factor_count = max(map(len, network.blocks.values()), default=1)

    def build_forward_program(self) -> PauliTransferProgram:
        """Return the program that computes the outputs."""
        steps = self._list_forward_steps(len(self._operations), {})
        return self._build_program(steps, len(steps), self._get_buffer_offset(FORWARD_BUFFER_COUNT))

    def build_sweep_program(self, tape_size: int) -> PauliTransferProgram:
        """Return the program that also sweeps backwards, with a tape of at least one boundary."""
        tape_start = self._get_buffer_offset(SWEEP_BUFFER_COUNT - 1)
        tape_limit = tape_start + max(tape_size, self._max_size)
        segments: list[dict[int, int]] = [{}]  # from the end: each block's index and its offset on the tape
        offset = buffer_size = tape_start
        for index, operation in reversed(list(enumerate(self._operations))):
            if operation.is_block:
                if offset + operation.source_size > tape_limit:
                    segments.append({})
                    offset = tape_start
                segments[-1][index] = offset
                offset += operation.source_size
                buffer_size = max(buffer_size, offset)
        steps: list[tuple[int, ...]] = []
        stop, source = len(self._operations), _OUTPUT_OFFSET + self._slice_count
        for tape_offsets in segments:
            steps += self._list_forward_steps(stop, tape_offsets)
            start = min(tape_offsets, default=stop)
            for index in reversed(range(start, stop)):
                operation = self._operations[index]
                target = source if operation.is_block else self._select_buffer(source, FORWARD_BUFFER_COUNT)
                steps.append((*operation.reverse, source, target, tape_offsets.get(index, 0)))
                source = target
            stop = start
        return self._build_program(steps, len(self._operations) if len(segments) == 1 else 0, buffer_size)

    def _build_program(
        self, steps: list[tuple[int, ...]], sweep_start: int, buffer_size: int
    ) -> PauliTransferProgram:
        return PauliTransferProgram(
            np.array(steps, STEP_DTYPE), *self._tables, sweep_start, self._max_factor_count, buffer_size
        )

    def _list_forward_steps(self, stop: int, tape_offsets: dict[int, int]) -> list[tuple[int, ...]]:
        steps, source = [], _UNIT_OFFSET
        for index, operation in enumerate(self._operations[:stop]):
            if index == len(self._operations) - 1:
                target = _OUTPUT_OFFSET
            elif index + 1 in tape_offsets:
                target = tape_offsets[index + 1]
            elif operation.is_block and index not in tape_offsets:
                target = source
            else:
                target = self._select_buffer(source, 0)
            steps.append((*operation.forward, source, target, 0))
            source = target
        return steps

    def _get_buffer_offset(self, index: int) -> int:
        return _OUTPUT_OFFSET + 2 * self._slice_count + index * self._max_size

    def _select_buffer(self, source: int, first_index: int) -> int:
        """Return the one of two consecutive buffers that is not at the offset ``source``."""
        return self._get_buffer_offset(first_index + (source == self._get_buffer_offset(first_index)))

    def _add_block(self, factors: Sequence[Factor], boundary: Boundary, leg: int, transpose: bool) -> None:
        start, mask = len(self._factors), 3 << 2 * boundary.legs.index(leg)
        for factor in reversed(factors) if transpose else factors:
            if isinstance(factor, Rotation):
                self._factors.append((*factor, -1.0 if transpose else 1.0, 0.0))
            else:
                self._factors.append((-1, -1, 0.0, factor.T if transpose else factor))
        fields = start, len(self._factors), boundary.size // 4, mask, mask
        self._operations.append(_Operation((APPLY_BLOCK, *fields), (REVERSE_BLOCK, *fields), boundary.size))

    def _add_node(self, node: Node, source: Boundary, target: Boundary) -> None:
        source_strides, target_strides = (
            np.array([4 ** side.legs.index(leg) if leg in side.legs else 0 for leg in node.legs], dtype=int)
            for side in (source, target)
        )
        digits = np.indices([4] * len(node.legs)).reshape(len(node.legs), 4 ** len(node.legs))
        sources, targets, values = source_strides @ digits, target_strides @ digits, node.tensor.ravel()
        count = source.size >> 2 * int(np.count_nonzero(source_strides))
        if (transitions := target.transitions) is not None:  # the entries then address the slices too
            sources = (transitions.sources[:, None] * 4 ** len(source.legs) + sources).ravel()
            targets = (transitions.targets[:, None] * 4 ** len(target.legs) + targets).ravel()
            values, count = node.tensor[transitions.variants].ravel(), count // source.slice_count
        masks = 3 * int(source_strides.sum()), 3 * int(target_strides.sum())
        self._operations.append(
            _Operation(
                (APPLY_SPARSE, *self._add_entries(targets, sources, values), count, *masks),
                (APPLY_SPARSE, *self._add_entries(sources, targets, values), count, *masks[::-1]),
                source.size,
            )
        )

    def _add_entries(self, targets: np.ndarray, sources: np.ndarray, values: np.ndarray) -> tuple[int, int]:
        """Append the nonzero entries, and a zero for each target that has none. Return their span."""
        order = np.lexsort((np.abs(values), targets))
        is_last = np.diff(targets[order], append=-1) != 0
        is_stored = is_last | (np.abs(values[order]) > ZERO_TOLERANCE)
        order, is_last = order[is_stored], is_last[is_stored]
        entries = np.empty(len(order), ENTRY_DTYPE)
        entries["target"] = np.where(is_last, targets[order], -1)
        entries["source"], entries["value"] = sources[order], values[order]
        self._entries.append(entries)
        self._entry_count += len(entries)
        return self._entry_count - len(entries), self._entry_count
