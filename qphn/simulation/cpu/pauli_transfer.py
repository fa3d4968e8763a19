"""The Pauli-transfer kernel: the outputs of a contraction and their reverse sweep, with rows as lanes.

As a function of a shift δ of one angle, a value is A + B·cos δ + C·sin δ. The sweep gives A and C for every
angle: C is the derivative, and A ± C are the values at δ = ±π/2.
"""

from typing import Any, NamedTuple

import numpy as np

from qphn.simulation.cpu.control import CANCEL_FLAG, claim_chunk, get_tile_range
from qphn.simulation.cpu.jit import FALSE, TRUE, jit_inline, jit_internal, jit_kernel
from qphn.simulation.cpu.simd import (
    broadcast_float64,
    conj,
    get_lane_bits,
    make_complex,
    view_complexes,
    view_reals,
)
from qphn.simulation.cpu.tiles import (
    Tile,
    gather_column,
    load_row_phases,
    load_shared_phases,
    scatter_column,
)
from qphn.simulation.planning.pauli_transfer import APPLY_BLOCK, APPLY_SPARSE, PauliTransferProgram

_ZERO = np.int64(0)  # numba would compile a callee again for the literal
# For each axis, the offsets in a 4×4 matrix of the two rows that a rotation mixes, and of the third.
_ROW_OFFSETS = (8, 12, 4), (12, 4, 8), (4, 8, 12)


class Sweeps(NamedTuple):
    """The inputs and the results of the reverse sweeps.

    Attributes:
        sweep_count: Sweep k differentiates output k, unless ``grad_outputs`` is given.
        grad_outputs: The weight of each output in the only sweep, or an array without rows.
        angle_columns: For each angle of the circuit, its column of the results, or -1 to skip it.
        derivatives: Sweep k adds each angle's C to column ``sweep_count * angle_column + k``.
        midpoints: The same for A, or an array without rows.
    """

    sweep_count: int
    grad_outputs: np.ndarray
    angle_columns: np.ndarray
    derivatives: np.ndarray
    midpoints: np.ndarray


def count_buffer_vectors(program: PauliTransferProgram, value_count: int) -> int:
    """Return the size of the kernel's buffer: the program's part, the 4×4 matrices, and the phases."""
    return program.buffer_size + 16 * (program.max_factor_count + 2) + 2 * value_count


@jit_kernel
def run_pauli_transfer(
    control: np.ndarray,
    buffer: np.ndarray,
    program: PauliTransferProgram,
    angles: Any,
    outputs: np.ndarray,
    sweeps: Sweeps | None,
) -> None:
    """Add each row's outputs to ``outputs`` unless it has no rows, and run any ``sweeps``.

    Without them, numba compiles none of the reverse pass.
    """
    values, zero, row_bits = view_reals(buffer, 0), broadcast_float64(0.0), get_lane_bits(buffer)
    gradient, products = view_reals(buffer, program.buffer_size), view_reals(buffer, program.buffer_size + 16)
    phases = view_complexes(buffer, program.buffer_size + 16 * (program.max_factor_count + 2))
    load_shared_phases(phases, angles.per_row.shape[1], angles.shared)
    values[0], indices = zero + 1.0, angles.parameter_indices
    while True:
        chunk = claim_chunk(control)
        if chunk < 0:
            return
        for tile_index in get_tile_range(control, chunk, len(angles.per_row), row_bits):
            tile = Tile(tile_index << row_bits, row_bits)
            load_row_phases(phases, angles.per_row, tile)
            for sweep in range(1 if sweeps is None else sweeps.sweep_count):
                if sweeps is not None:
                    _seed_sweep(values, program, sweeps, sweep, tile)
                for k in range(program.sweep_start if sweep else 0, len(program.steps)):
                    if control[CANCEL_FLAG]:
                        return
                    step = program.steps[k]
                    source, target = view_reals(buffer, step.source), view_reals(buffer, step.target)
                    if step.kind == APPLY_SPARSE:
                        _apply_sparse(target, source, program.entries[step.start : step.stop], step)
                        continue
                    factors = program.factors[step.start : step.stop]
                    _multiply_factors(products, factors, indices, phases)
                    matrix = view_reals(buffer, program.buffer_size + 16 + 16 * len(factors))
                    if sweeps is not None and step.kind != APPLY_BLOCK:
                        first = _find_first_differentiated(factors, sweeps)
                        if first < len(factors):
                            _compute_outer_product(gradient, source, view_reals(buffer, step.tape), step)
                        for j in range(len(factors) - 1, first - 1, -1):
                            product = view_reals(buffer, program.buffer_size + 32 + 16 * j)
                            _store_coefficients(gradient, product, factors[j], sweeps, sweep, tile)
                            _apply_factor(gradient, _ZERO, _ZERO, factors[j], indices, phases, TRUE)
                        _transpose_matrix(matrix)
                    _apply_dense(target, source, matrix, step)
            for k in range(len(program.output_offsets)):
                scatter_column(outputs, tile, k, values[program.output_offsets[k]])


@jit_inline
def _seed_sweep(values: Any, program: PauliTransferProgram, sweeps: Sweeps, sweep: int, tile: Tile) -> None:
    """Write the gradient by each of the contraction's final values."""
    zero = broadcast_float64(0.0)
    for k in range(program.slice_count):
        values[1 + program.slice_count + k] = zero
    for k in range(len(program.output_offsets)):
        values[program.output_offsets[k] + program.slice_count] += (
            gather_column(zero, sweeps.grad_outputs, tile, k)
            if len(sweeps.grad_outputs)
            else zero + 1.0 * (k == sweep)
        )


@jit_inline
def _find_first_differentiated(factors: np.ndarray, sweeps: Sweeps) -> int:
    first = 0
    while first < len(factors) and _get_column(factors[first], sweeps) < 0:
        first += 1
    return first


@jit_inline
def _transpose_matrix(matrix: Any) -> None:
    for row in range(4):
        for column in range(row):
            i, j = 4 * row + column, 4 * column + row
            matrix[i], matrix[j] = matrix[j], matrix[i]


@jit_inline
def _get_column(factor: Any, sweeps: Sweeps) -> int:
    return -1 if factor.axis < 0 else sweeps.angle_columns[factor.angle_index]


@jit_inline
def _multiply_factors(products: Any, factors: np.ndarray, parameter_indices: np.ndarray, phases: Any) -> None:
    """Set the k-th 4×4 matrix of ``products`` to the product of the first k factors, for k ≥ 1."""
    start = 1 if factors[0].axis < 0 else 0
    for k in range(16):
        is_diagonal = k % 5 == 0
        products[16 * start + k] = broadcast_float64(
            factors[0].matrix[k // 4, k % 4] if start else 1.0 * is_diagonal
        )
    for k in range(start, len(factors)):
        _apply_factor(products, 16 * k, 16 * k + 16, factors[k], parameter_indices, phases, FALSE)


@jit_inline
def _apply_factor(
    matrices: Any,
    source: int,
    target: int,
    factor: Any,
    parameter_indices: np.ndarray,
    phases: Any,
    transpose: bool,
) -> None:
    """Set the matrix at ``target`` to ``factor``, or its transpose, times the matrix at ``source``."""
    if factor.axis < 0:
        for column in range(4):
            i = source + column
            values = matrices[i], matrices[i + 4], matrices[i + 8], matrices[i + 12]
            for row in range(4):
                total = broadcast_float64(0.0)
                for k in range(4):
                    total += values[k] * factor.matrix[(k, row) if transpose else (row, k)]
                matrices[target + 4 * row + column] = total
        return
    phase = phases[parameter_indices[factor.angle_index]]
    phase = make_complex(phase.re, phase.im * factor.sign)
    rotation = conj(phase * phase) if transpose else phase * phase
    p, q, r = _ROW_OFFSETS[factor.axis]
    for column in range(4):
        i, j = source + column, target + column
        rotated = rotation * make_complex(matrices[i + p], matrices[i + q])
        matrices[j], matrices[j + r] = matrices[i], matrices[i + r]
        matrices[j + p], matrices[j + q] = rotated.re, rotated.im


@jit_inline
def _store_coefficients(
    gradient: Any, product: Any, factor: Any, sweeps: Sweeps, sweep: int, tile: Tile
) -> None:
    """Store a rotation's A and C, given the ``product`` up to and including it, and the gradient by that."""
    if _get_column(factor, sweeps) < 0:
        return
    p, q, r = _ROW_OFFSETS[factor.axis]
    midpoint = derivative = broadcast_float64(0.0)
    for k in range(4):
        midpoint += gradient[k] * product[k] + gradient[r + k] * product[r + k]
        derivative += gradient[q + k] * product[p + k] - gradient[p + k] * product[q + k]
    column = sweeps.sweep_count * _get_column(factor, sweeps) + sweep
    scatter_column(sweeps.derivatives, tile, column, derivative * factor.sign)
    scatter_column(sweeps.midpoints, tile, column, midpoint)


@jit_inline
def _increment_outside(index: int, mask: int) -> int:
    """Return the next index that has none of the bits of ``mask``."""
    return ((index | mask) + 1) & ~mask


@jit_internal
def _apply_dense(target: Any, source: Any, matrix: Any, step: Any) -> None:
    stride, i = step.source_mask // 3, _ZERO
    for _ in range(step.count):
        a, b, c, d = source[i], source[i + stride], source[i + 2 * stride], source[i + 3 * stride]
        for row in range(4):
            k = 4 * row
            target[i + row * stride] = (
                matrix[k] * a + matrix[k + 1] * b + matrix[k + 2] * c + matrix[k + 3] * d
            )
        i = _increment_outside(i, 3 * stride)


@jit_internal
def _compute_outer_product(matrix: Any, left: Any, right: Any, step: Any) -> None:
    """Set ``matrix`` to the outer product on the step's leg, summed over the other legs."""
    stride, i = step.source_mask // 3, _ZERO
    for k in range(16):
        matrix[k] = broadcast_float64(0.0)
    for _ in range(step.count):
        a, b, c, d = right[i], right[i + stride], right[i + 2 * stride], right[i + 3 * stride]
        for row in range(4):
            k, weight = 4 * row, left[i + row * stride]
            matrix[k] += weight * a
            matrix[k + 1] += weight * b
            matrix[k + 2] += weight * c
            matrix[k + 3] += weight * d
        i = _increment_outside(i, 3 * stride)


@jit_internal
def _apply_sparse(target: Any, source: Any, entries: np.ndarray, step: Any) -> None:
    """Apply the entries at four indices at a time. The last group repeats indices if fewer remain."""
    zero, source_mask, target_mask = broadcast_float64(0.0), step.source_mask, step.target_mask
    i = j = _ZERO
    for remaining in range(step.count, 0, -4):
        i1, j1 = _advance_indices(i, j, source_mask, target_mask, remaining > 1)
        i2, j2 = _advance_indices(i1, j1, source_mask, target_mask, remaining > 2)
        i3, j3 = _advance_indices(i2, j2, source_mask, target_mask, remaining > 3)
        a = b = c = d = zero
        for k in range(len(entries)):
            offset, value = entries[k].source, entries[k].value
            a, b = a + source[i + offset] * value, b + source[i1 + offset] * value
            c, d = c + source[i2 + offset] * value, d + source[i3 + offset] * value
            offset = entries[k].target
            if offset >= 0:
                target[j + offset], target[j1 + offset], target[j2 + offset], target[j3 + offset] = a, b, c, d
                a = b = c = d = zero
        i, j = _increment_outside(i3, source_mask), _increment_outside(j3, target_mask)


@jit_inline
def _advance_indices(i: int, j: int, source_mask: int, target_mask: int, advance: bool) -> tuple[int, int]:
    return (_increment_outside(i, source_mask), _increment_outside(j, target_mask)) if advance else (i, j)
