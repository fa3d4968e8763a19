"""The tensor-network kernels, with rows as lanes. The gradient of each contraction is two more contractions.

A thread's buffer holds its ``KernelWorkspace``, the tensors' values, and their gradients. A *matrix view* of
a tensor is (offset, mask of the row's index bits, mask of the column's index bits).
"""

from typing import Any

import numpy as np

from qphn.simulation.cpu.blocks import rotate_bloch_vector
from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.jit import jit_inline, jit_internal, jit_kernel
from qphn.simulation.cpu.rotations import (
    KernelWorkspace,
    accumulate_block_gradient,
    create_workspace,
    load_tile_matrices,
    reset_gradients,
    store_row_gradients,
    store_shared_gradients,
)
from qphn.simulation.cpu.simd import broadcast_like, make_complex, view_reals
from qphn.simulation.cpu.tiles import Tile, gather_column, scatter_column
from qphn.simulation.planning.tensor_network import CONSTANT_TENSORS, NetworkProgram

_BLOCH_AXES = np.eye(3)


@jit_kernel
def run_network_forward(
    control: np.ndarray,
    buffer: np.ndarray,
    program: NetworkProgram,
    angles: Any,
    row_bits: int,
    tape: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add the terms' values to ``outputs``. It does not use ``tape``."""
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles)
    values = view_reals(buffer, workspace.vector_count)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile = Tile(tile_index << row_bits, row_bits)
            load_tile_matrices(workspace, angles.per_row, tile)
            for k in range(len(program.subcircuits)):
                subcircuit = program.subcircuits[k]
                products = program.products[program.product_bounds[k] : program.product_bounds[k + 1]]
                _contract_network(control, values, workspace, subcircuit, products)
                for term_index in range(subcircuit.term_start, subcircuit.term_stop):
                    term = program.terms[term_index]
                    scatter_column(outputs, tile, term.column, values[term.x_mask] * term.coefficient)
            if control[CANCEL_FLAG]:
                return


@jit_kernel
def run_network_adjoint(
    control: np.ndarray,
    buffer: np.ndarray,
    program: NetworkProgram,
    angles: Any,
    row_bits: int,
    tape: np.ndarray,
    grad_outputs: np.ndarray,
    requires_grad: np.ndarray,
    row_gradients: np.ndarray,
    shared_gradients: np.ndarray,
) -> None:
    """Add the gradient of ``(grad_outputs * outputs).sum()`` to the arrays of gradients.

    ``shared_gradients`` has one row for each chunk. The values are recomputed, so it does not use ``tape``.
    """
    workspace = create_workspace(buffer, program.blocks, program.rotations, angles)
    values = view_reals(buffer, workspace.vector_count)
    zero = broadcast_like(buffer, 0.0)
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        reset_gradients(workspace, len(requires_grad))
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile = Tile(tile_index << row_bits, row_bits)
            load_tile_matrices(workspace, angles.per_row, tile)
            for k in range(len(program.subcircuits)):
                subcircuit = program.subcircuits[k]
                products = program.products[program.product_bounds[k] : program.product_bounds[k + 1]]
                value_count = _contract_network(control, values, workspace, subcircuit, products)
                gradients = view_reals(buffer, workspace.vector_count + value_count)
                for i in range(value_count):
                    gradients[i] = zero
                for term_index in range(subcircuit.term_start, subcircuit.term_stop):
                    term = program.terms[term_index]
                    grad_output = gather_column(zero, grad_outputs, tile, term.column)
                    gradients[term.x_mask] += grad_output * term.coefficient
                for product_index in range(len(products) - 1, -1, -1):
                    a, b, c = get_matrix_views(products[product_index])
                    add_product(control, gradients, a, gradients, c, values, transpose_view(b))
                    add_product(
                        control, gradients, b, gradients, transpose_view(c), values, transpose_view(a)
                    )
                _accumulate_block_gradients(values, gradients, workspace, subcircuit, requires_grad)
            if control[CANCEL_FLAG]:
                return
            store_row_gradients(workspace, row_gradients, tile)
        store_shared_gradients(workspace, angles.per_row.shape[1], shared_gradients, chunk)


@jit_internal
def _contract_network(
    control: np.ndarray, values: Any, workspace: KernelWorkspace, subcircuit: Any, products: np.ndarray
) -> int:
    """Compute all tensors of one subcircuit, and return the number of their values."""
    for i in range(products[0].c):
        values[i] = broadcast_like(values, CONSTANT_TENSORS[i] if i < len(CONSTANT_TENSORS) else 0.0)
    _load_block_tensors(values, workspace, subcircuit)
    value_count = 0
    for k in range(len(products)):
        a, b, c = get_matrix_views(products[k])
        value_count = c[0] + (c[1] | c[2]) + 1
        for i in range(c[0], value_count):
            values[i] = broadcast_like(values, 0.0)
        add_product(control, values, c, values, a, values, b)
    return value_count


@jit_inline
def get_matrix_views(p: Any) -> Any:
    return (p.a, p.a_m, p.a_k), (p.b, p.b_n, p.b_k), (p.c, p.c_m, p.c_n)


@jit_inline
def transpose_view(view: Any) -> Any:
    return view[0], view[2], view[1]


@jit_inline
def _increment_within(index: int, mask: int) -> int:
    """Return the next index that has only bits of ``mask``, or 0 after the last."""
    return (index - mask) & mask


@jit_inline
def _load_row(tensor: Any, index: int, stride: int) -> Any:
    return tensor[index], tensor[index + stride], tensor[index + 2 * stride], tensor[index + 3 * stride]


@jit_inline
def _store_row(tensor: Any, index: int, stride: int, row: Any) -> None:
    tensor[index], tensor[index + stride], tensor[index + 2 * stride], tensor[index + 3 * stride] = row


@jit_inline
def _add_scaled_row(total: Any, factor: Any, row: Any) -> Any:
    p, q, r, s = total
    return p + factor * row[0], q + factor * row[1], r + factor * row[2], s + factor * row[3]


@jit_internal
def add_product(control: np.ndarray, out: Any, c: Any, left: Any, a: Any, right: Any, b: Any) -> None:
    """Add a·bᵀ to c, two rows by four columns at a time. A single row or column repeats, with stride 0."""
    if not b[1]:
        c, left, a, right, b = transpose_view(c), right, b, left, a
    a_stride, b_stride = a[1] & -a[1], b[1] & -b[1]
    row_stride, column_stride = c[1] & -c[1], c[2] & -c[2]
    a_row = c_row = 0
    while not control[CANCEL_FLAG]:
        b_row = c_column = 0
        while True:
            i, a_column, b_column = c[0] + c_row + c_column, 0, 0
            upper, lower = _load_row(out, i, column_stride), _load_row(out, i + row_stride, column_stride)
            while True:
                j, row = a[0] + a_row + a_column, _load_row(right, b[0] + b_row + b_column, b_stride)
                upper = _add_scaled_row(upper, left[j], row)
                lower = _add_scaled_row(lower, left[j + a_stride], row)
                a_column, b_column = _increment_within(a_column, a[2]), _increment_within(b_column, b[2])
                if not a_column:
                    break
            _store_row(out, i, column_stride, upper)
            _store_row(out, i + row_stride, column_stride, lower)
            b_row = _increment_within(b_row, b[1] - 3 * b_stride)
            c_column = _increment_within(c_column, c[2] - 3 * column_stride)
            if not b_row:
                break
        a_row, c_row = _increment_within(a_row, a[1] - a_stride), _increment_within(c_row, c[1] - row_stride)
        if not a_row:
            break


@jit_inline
def _load_block_tensors(values: Any, workspace: KernelWorkspace, subcircuit: Any) -> None:
    """Write each block's Pauli transfer matrix, whose columns are the images of I, X, Y and Z."""
    zero = broadcast_like(values, 0.0)
    for k in range(subcircuit.block_start, subcircuit.block_stop):
        offset = len(CONSTANT_TENSORS) + 16 * (k - subcircuit.block_start)
        values[offset] = zero + 1.0
        for j in range(3):
            w, z = make_complex(zero + _BLOCH_AXES[j, 0], zero + _BLOCH_AXES[j, 1]), zero + _BLOCH_AXES[j, 2]
            w, z = rotate_bloch_vector(workspace.matrices[2 * k], workspace.matrices[2 * k + 1], w, z)
            values[offset + 5 + j], values[offset + 9 + j], values[offset + 13 + j] = w.re, w.im, z


@jit_inline
def _accumulate_block_gradients(
    values: Any, gradients: Any, workspace: KernelWorkspace, subcircuit: Any, requires_grad: np.ndarray
) -> None:
    """Accumulate each block's generator sums: the cross products of its columns with their gradients."""
    for k in range(subcircuit.block_start, subcircuit.block_stop):
        offset = len(CONSTANT_TENSORS) + 16 * (k - subcircuit.block_start)
        x = y = z = broadcast_like(values, 0.0)
        for i in range(offset + 5, offset + 8):
            x += values[i + 4] * gradients[i + 8] - values[i + 8] * gradients[i + 4]
            y += values[i + 8] * gradients[i] - values[i] * gradients[i + 8]
            z += values[i] * gradients[i + 4] - values[i + 4] * gradients[i]
        accumulate_block_gradient(workspace, requires_grad, k, x, y, z)
