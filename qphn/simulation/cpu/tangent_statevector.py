"""The statevector kernel for higher derivatives: the forward and adjoint passes in hyper-dual numbers.

A thread's buffer holds its ``TangentWorkspace``, the ``sums`` of the expectation module, the components of
the state, those of the adjoint state, and one scratch component.
"""

from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.expectation import HADAMARD_SIZE, apply_observable, compute_expectations
from qphn.simulation.cpu.initial_state import prepare_zero_state
from qphn.simulation.cpu.jit import jit_inline, jit_internal, jit_kernel
from qphn.simulation.cpu.probabilities import accumulate_probabilities, apply_outcome_weights
from qphn.simulation.cpu.simd import FLOAT64_LANE_BITS, view_complexes, view_reals
from qphn.simulation.cpu.statevector import get_outcome_map
from qphn.simulation.cpu.tangent_blocks import (
    add_pauli_sum,
    compute_bloch_vector,
    compute_generator_sums,
    create_pair_loop,
    multiply_state,
    orient_quaternions,
)
from qphn.simulation.cpu.tangent_rotations import (
    Directions,
    TangentWorkspace,
    accumulate_gradients,
    add_cross_product,
    clear_quaternions,
    create_workspace,
    find_first_rotation,
    fuse_block,
    get_previous_subset,
    load_row_values,
    locate_quaternions,
    rotate_bloch_vector,
    store_gradients,
)
from qphn.simulation.cpu.tiles import Tile, gather_column, make_row_tile, scatter_column
from qphn.simulation.planning.program import X_AXIS, Y_AXIS, Z_AXIS, KernelProgram


class _States(NamedTuple):
    """Where a subcircuit's states are: from the real vector ``offset``, ``stride`` complex vectors apart."""

    buffer: np.ndarray
    sums: Any
    offset: int
    vector_count: int
    stride: int


def count_component_stride(num_qubits: int, row_bits: int) -> int:
    """Return the complex vectors from one component to the next. Padding avoids conflicts in the cache."""
    return max(HADAMARD_SIZE, 1 << num_qubits << row_bits >> FLOAT64_LANE_BITS) + 1


_count_component_stride = jit_inline(count_component_stride)


@jit_kernel
def run_tangents(
    control: np.ndarray,
    buffer: np.ndarray,
    program: KernelProgram,
    angles: Any,
    directions: Directions,
    row_bits: int,
    outputs: np.ndarray,
    grad_outputs: np.ndarray,
    row_gradients: np.ndarray,
    shared_gradients: np.ndarray,
) -> None:
    """Add to the hyper-dual ``outputs``, and to the gradients of their product with ``grad_outputs``.

    ``outputs`` holds the last components, and ``grad_outputs`` the first; the length of either may be 0.
    The gradients are ordered as in ``TangentWorkspace``, and ``shared_gradients`` has a row for each chunk.
    """
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles, directions)
    sums = view_reals(buffer, workspace.vector_count)
    state_offset = workspace.vector_count + HADAMARD_SIZE + len(program.terms)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile = Tile(tile_index << row_bits, row_bits)
            load_row_values(workspace, angles, directions, tile)
            for k in range(len(program.subcircuits)):
                subcircuit = program.subcircuits[k]
                stride = _count_component_stride(subcircuit.num_qubits, row_bits)
                states = _States(buffer, sums, state_offset, stride - 1, stride)
                _run_forward_pass(control, workspace, states, subcircuit, program, outputs, tile)
                if len(grad_outputs) and subcircuit.block_start < subcircuit.block_stop:
                    _prepare_adjoint(workspace, states, subcircuit, program, grad_outputs, tile)
                    flags = directions.requires_grad
                    _run_reverse_pass(
                        control, workspace, states, subcircuit, program.terms, flags, grad_outputs, tile
                    )
                if control[CANCEL_FLAG]:
                    return
            store_gradients(workspace, np.int64(0), row_gradients, tile)
        store_gradients(workspace, angles.per_row.shape[1], shared_gradients, make_row_tile(chunk))


@jit_inline
def _view_component(states: _States, index: int) -> Any:
    return view_complexes(states.buffer, states.offset + 2 * index * states.stride)


@jit_inline
def _get_term_axis(term: Any) -> int:
    return Y_AXIS if term.is_imaginary else X_AXIS if term.x_mask else Z_AXIS


@jit_inline
def _run_forward_pass(
    control: np.ndarray,
    workspace: TangentWorkspace,
    states: _States,
    subcircuit: Any,
    program: KernelProgram,
    outputs: np.ndarray,
    tile: Tile,
) -> None:
    """Compute the final state and add to ``outputs``. A terminal block's slot receives its Bloch vector."""
    state, quaternions = view_complexes(states.buffer, states.offset), workspace.quaternions
    component_count, scratch = 1 << workspace.order, locate_quaternions(workspace, len(workspace.blocks))
    first_output, terms = component_count - len(outputs), program.terms
    prepare_zero_state(state, component_count * states.stride, tile.row_bits)
    for k in range(subcircuit.block_start, subcircuit.block_stop):
        if control[CANCEL_FLAG]:
            return
        block, offset = workspace.blocks[k], locate_quaternions(workspace, k)
        loop = create_pair_loop(block, tile.row_bits, workspace.order, states.stride)
        if block.term_start == block.term_stop:
            fuse_block(workspace, k)
            orient_quaternions(quaternions, scratch, offset, 1.0, loop)
            multiply_state(state, quaternions, scratch, workspace.block_masks[k], loop, block.axis)
            continue
        clear_quaternions(workspace, offset)
        compute_bloch_vector(state, quaternions, offset, loop)
        rotate_bloch_vector(workspace, k, offset, 1.0)
        for term_index in range(block.term_start, block.term_stop):
            term = terms[term_index]
            for component in range(first_output, component_count):
                value = quaternions[offset + 4 * component + _get_term_axis(term)] * term.coefficient
                scatter_column(outputs[component - first_output], tile, term.column, value)
    span = np.int64(0), states.vector_count
    for component in range(first_output, component_count):
        subset = component
        while subset >= 0:
            bra, ket = _view_component(states, subset), _view_component(states, component - subset)
            columns = outputs[component - first_output]
            compute_expectations(bra, ket, span, terms, subcircuit, states.sums, columns, tile)
            accumulate_probabilities(bra, ket, span, get_outcome_map(program), columns, tile)
            subset = get_previous_subset(subset, component)


@jit_inline
def _prepare_adjoint(
    workspace: TangentWorkspace,
    states: _States,
    subcircuit: Any,
    program: KernelProgram,
    grad_outputs: np.ndarray,
    tile: Tile,
) -> None:
    """Set the adjoint state to the terms, weighted by ``grad_outputs``, applied to the state."""
    component_count, span = 1 << workspace.order, (np.int64(0), states.vector_count)
    for component in range(component_count):
        adjoint = _view_component(states, component_count + component)
        for subset in range(min(component + 1, len(grad_outputs))):
            if subset & component == subset:
                ket = _view_component(states, component - subset)
                product = _view_component(states, 2 * component_count) if subset else adjoint
                weights = grad_outputs[subset]
                apply_observable(ket, product, span, program.terms, subcircuit, states.sums, weights, tile)
                apply_outcome_weights(ket, product, span, get_outcome_map(program), weights, tile)
                for i in range(states.vector_count if subset else 0):
                    adjoint[i] += product[i]


@jit_inline
def _run_reverse_pass(
    control: np.ndarray,
    workspace: TangentWorkspace,
    states: _States,
    subcircuit: Any,
    terms: np.ndarray,
    requires_grad: np.ndarray,
    grad_outputs: np.ndarray,
    tile: Tile,
) -> None:
    """Undo the blocks on both states and accumulate their gradients, back to the first that requires one."""
    blocks, quaternions = workspace.blocks, workspace.quaternions
    state = view_complexes(states.buffer, states.offset)
    adjoint = _view_component(states, 1 << workspace.order)
    scratch, sums = locate_quaternions(workspace, len(blocks)), locate_quaternions(workspace, len(blocks) + 1)
    start = blocks[subcircuit.block_start].rotation_start
    stop = blocks[subcircuit.block_stop - 1].rotation_stop
    first_rotation = find_first_rotation(workspace, requires_grad, start, stop)
    for k in range(subcircuit.block_stop - 1, subcircuit.block_start - 1, -1):
        block, offset = blocks[k], locate_quaternions(workspace, k)
        if block.rotation_stop <= first_rotation or control[CANCEL_FLAG]:
            return
        loop = create_pair_loop(block, tile.row_bits, workspace.order, states.stride)
        start = find_first_rotation(workspace, requires_grad, block.rotation_start, block.rotation_stop)
        clear_quaternions(workspace, sums)
        if block.term_start == block.term_stop:
            if start < block.rotation_stop:
                compute_generator_sums(adjoint, state, quaternions, sums, loop, block.axis)
            orient_quaternions(quaternions, scratch, offset, -1.0, loop)
            multiply_state(state, quaternions, scratch, workspace.block_masks[k], loop, block.axis)
            multiply_state(adjoint, quaternions, scratch, workspace.block_masks[k], loop, block.axis)
        else:
            _load_pauli_weights(workspace, scratch, block, terms, grad_outputs, tile)
            add_cross_product(workspace, sums, offset, scratch)
            rotate_bloch_vector(workspace, k, scratch, -1.0)
            add_pauli_sum(adjoint, state, quaternions, scratch, loop)
        accumulate_gradients(workspace, start, block.rotation_stop, sums)


@jit_internal
def _load_pauli_weights(
    workspace: TangentWorkspace,
    offset: int,
    block: Any,
    terms: np.ndarray,
    grad_outputs: np.ndarray,
    tile: Tile,
) -> None:
    """Set the slot at ``offset`` to the weights of X, Y and Z in a terminal block's terms."""
    clear_quaternions(workspace, offset)
    for term_index in range(block.term_start, block.term_stop):
        term = terms[term_index]
        for component in range(len(grad_outputs)):
            weight = gather_column(workspace.quaternions, grad_outputs[component], tile, term.column)
            workspace.quaternions[offset + 4 * component + _get_term_axis(term)] += weight * term.coefficient
