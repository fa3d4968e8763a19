"""The tensor-network kernel for higher derivatives: contractions and their gradient in hyper-dual numbers.

A thread's buffer holds its ``TangentWorkspace``, then all tensors' values once for each component, and then
their gradients in the same layout. Rows are the lanes.
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.jit import jit_inline, jit_internal, jit_kernel
from qphn.simulation.cpu.simd import broadcast_float64, view_reals
from qphn.simulation.cpu.tangent_rotations import (
    Directions,
    TangentWorkspace,
    accumulate_gradients,
    add_cross_product,
    clear_quaternions,
    create_workspace,
    get_previous_subset,
    load_row_values,
    locate_quaternions,
    rotate_bloch_vector,
    store_gradients,
)
from qphn.simulation.cpu.tensor_network import add_product, get_matrix_views, transpose_view
from qphn.simulation.cpu.tiles import Tile, gather_column, make_row_tile, scatter_column
from qphn.simulation.planning.tensor_network import CONSTANT_TENSORS, NetworkProgram


@jit_kernel
def run_network_tangents(
    control: np.ndarray,
    buffer: np.ndarray,
    program: NetworkProgram,
    angles: Any,
    directions: Directions,
    row_bits: int,
    outputs: np.ndarray,
    grad_outputs: np.ndarray,
    row_gradients: np.ndarray,
    shared_gradients: np.ndarray,
) -> None:
    """Do what ``run_tangents`` does, for tensor networks."""
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles, directions)
    values, component_count = view_reals(buffer, workspace.vector_count), 1 << workspace.order
    first_output = component_count - len(outputs)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile = Tile(tile_index << row_bits, row_bits)
            load_row_values(workspace, angles, directions, tile)
            for k in range(len(program.subcircuits)):
                subcircuit = program.subcircuits[k]
                products = program.products[program.product_bounds[k] : program.product_bounds[k + 1]]
                last = products[len(products) - 1]
                stride = last.c + (last.c_m | last.c_n) + 1
                gradients = view_reals(buffer, workspace.vector_count + component_count * stride)
                for i in range((2 if len(grad_outputs) else 1) * component_count * stride):
                    values[i] = broadcast_float64(0.0)
                _load_block_tensors(workspace, values, stride, subcircuit)
                for product_index in range(len(products)):
                    a, b, c = get_matrix_views(products[product_index])
                    _add_dual_product(control, component_count, stride, values, c, values, a, values, b)
                for term_index in range(subcircuit.term_start, subcircuit.term_stop):
                    term = program.terms[term_index]
                    for component in range(first_output, component_count):
                        value = values[component * stride + term.x_mask] * term.coefficient
                        scatter_column(outputs[component - first_output], tile, term.column, value)
                    for component in range(len(grad_outputs)):
                        weight = gather_column(values, grad_outputs[component], tile, term.column)
                        gradients[component * stride + term.x_mask] += weight * term.coefficient
                if len(grad_outputs):
                    _backpropagate_products(control, component_count, stride, values, gradients, products)
                    _accumulate_block_gradients(workspace, values, gradients, stride, subcircuit)
                if control[CANCEL_FLAG]:
                    return
            store_gradients(workspace, np.int64(0), row_gradients, tile)
        store_gradients(workspace, angles.per_row.shape[1], shared_gradients, make_row_tile(chunk))


@jit_inline
def _offset_view(view: Any, offset: int) -> Any:
    return view[0] + offset, view[1], view[2]


@jit_internal
def _add_dual_product(
    control: np.ndarray,
    component_count: int,
    stride: int,
    out: Any,
    c: Any,
    left: Any,
    a: Any,
    right: Any,
    b: Any,
) -> None:
    """Add a·bᵀ to c, for hyper-dual matrices whose components are ``stride`` values apart."""
    for component in range(component_count):
        subset = component
        while subset >= 0:
            a_view, b_view = _offset_view(a, subset * stride), _offset_view(b, (component - subset) * stride)
            add_product(control, out, _offset_view(c, component * stride), left, a_view, right, b_view)
            subset = get_previous_subset(subset, component)


@jit_inline
def _backpropagate_products(
    control: np.ndarray, component_count: int, stride: int, values: Any, gradients: Any, products: np.ndarray
) -> None:
    for product_index in range(len(products) - 1, -1, -1):
        a, b, c = get_matrix_views(products[product_index])
        a_t, b_t, c_t = transpose_view(a), transpose_view(b), transpose_view(c)
        _add_dual_product(control, component_count, stride, gradients, a, gradients, c, values, b_t)
        _add_dual_product(control, component_count, stride, gradients, b, gradients, c_t, values, a_t)


@jit_inline
def _load_block_tensors(workspace: TangentWorkspace, values: Any, stride: int, subcircuit: Any) -> None:
    """Write the constants, and each block's Pauli transfer matrix, into the zeroed ``values``."""
    for i in range(len(CONSTANT_TENSORS)):
        values[i] = broadcast_float64(CONSTANT_TENSORS[i])
    for k in range(subcircuit.block_start, subcircuit.block_stop):
        offset = len(CONSTANT_TENSORS) + 16 * (k - subcircuit.block_start)
        slot = locate_quaternions(workspace, k)
        values[offset] = broadcast_float64(1.0)
        for column in range(3):
            clear_quaternions(workspace, slot)
            workspace.quaternions[slot + column] = broadcast_float64(1.0)
            rotate_bloch_vector(workspace, k, slot, 1.0)
            for component in range(1 << workspace.order):
                for axis in range(3):
                    index = component * stride + offset + 5 + 4 * axis + column
                    values[index] = workspace.quaternions[slot + 4 * component + axis]


@jit_inline
def _accumulate_block_gradients(
    workspace: TangentWorkspace, values: Any, gradients: Any, stride: int, subcircuit: Any
) -> None:
    """Accumulate each block's generator sums: the cross products of its columns with their gradients."""
    left = locate_quaternions(workspace, len(workspace.blocks))
    right = locate_quaternions(workspace, len(workspace.blocks) + 1)
    for k in range(subcircuit.block_start, subcircuit.block_stop):
        offset = len(CONSTANT_TENSORS) + 16 * (k - subcircuit.block_start)
        sums = locate_quaternions(workspace, k)
        clear_quaternions(workspace, sums)
        for column in range(3):
            for component in range(1 << workspace.order):
                for axis in range(3):
                    index = component * stride + offset + 5 + 4 * axis + column
                    workspace.quaternions[left + 4 * component + axis] = values[index]
                    workspace.quaternions[right + 4 * component + axis] = gradients[index]
            add_cross_product(workspace, sums, left, right)
        block = workspace.blocks[k]
        accumulate_gradients(workspace, block.rotation_start, block.rotation_stop, sums)
