"""The kernels that apply Pauli sums to the final state. ``ObservableTables`` describes their tables."""

# Triton gives annotations a meaning of its own, so only constants have one.
# mypy: allow-untyped-defs, disable-error-code=annotation-unchecked

import triton
import triton.language as tl

from qphn.simulation.cuda.tiles import compute_sign, load_amplitudes, locate_state, store_amplitudes

GROUP_SIZE = tl.constexpr(6)


@triton.jit
def _apply_group(
    state, group, sign_masks, coefficients, tile, REGISTERS: tl.constexpr, THREADS: tl.constexpr
):
    """Return the real and imaginary parts of one tile of the group's operator times ``state``."""
    dtype: tl.constexpr = state.dtype.element_ty
    x_mask, is_imaginary = tl.load(group + 2), tl.load(group + 3) == 1
    global_threads = tile * THREADS + tl.arange(0, THREADS)
    weights = tl.full((REGISTERS, THREADS), 0, dtype)
    for term in range(tl.load(group + 4), tl.load(group + 5)):
        by_thread = compute_sign(global_threads & tl.load(sign_masks + term), dtype)
        by_register = tl.load(coefficients + term * REGISTERS + tl.arange(0, REGISTERS))
        weights += by_register[:, None] * by_thread[None, :]
    re, im = _load_tile(state, tile, x_mask, REGISTERS, THREADS)
    return weights * tl.where(is_imaginary, -im, re), weights * tl.where(is_imaginary, re, im)


@triton.jit
def _load_tile(state, tile, x_mask, REGISTERS: tl.constexpr, THREADS: tl.constexpr):
    """Return the amplitudes at ``i ^ x_mask`` for the consecutive indices ``i`` of a tile."""
    SIZE: tl.constexpr = REGISTERS * THREADS
    indices = tl.arange(0, SIZE) ^ (x_mask & (SIZE - 1)).to(tl.int32)
    state += (tile ^ (x_mask // SIZE)) * (2 * SIZE)
    return load_amplitudes(state, indices, tl.full((SIZE,), True, tl.int1), REGISTERS, THREADS)


@triton.jit(do_not_specialize=["state_bits", "row_count", "column_count"])
def compute_columns(
    state,
    columns,
    groups,
    group_starts,
    sign_masks,
    coefficients,
    state_bits,
    row_count,
    column_count,
    REGISTERS: tl.constexpr,
    THREADS: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Write each tile's part of ``columns``, of shape ``(row_count, column_count, tiles_per_state)``."""
    tiles_per_state = ((tl.full((), 1, tl.int64) << state_bits) // (REGISTERS * THREADS)).to(tl.int32)
    column, tile = tl.program_id(0) % column_count, tl.program_id(0) // column_count % tiles_per_state
    row_tile = tl.program_id(0) // column_count // tiles_per_state
    totals = tl.full((THREADS,), 0, state.dtype.element_ty)
    for index in range(tl.load(group_starts + column), tl.load(group_starts + column + 1)):
        group = groups + index * GROUP_SIZE
        source = state + locate_state(tl.load(group), row_tile, row_count // ROWS, state_bits)
        image_re, image_im = _apply_group(source, group, sign_masks, coefficients, tile, REGISTERS, THREADS)
        re, im = _load_tile(source, tile, tl.full((), 0, tl.int64), REGISTERS, THREADS)
        totals += tl.sum(re * image_re + im * image_im, 0)
    rows = (row_tile * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    by_row = tl.sum(tl.reshape(totals, (THREADS // ROWS, ROWS)), 0)
    tl.store(columns + (rows * column_count + column) * tiles_per_state + tile, by_row)


@triton.jit(
    do_not_specialize=["state_bits", "row_count", "column_count", "valid_row_count"],
    do_not_specialize_on_alignment=["grad_columns"],
)
def apply_observable(
    state,
    adjoint,
    grad_columns,
    groups,
    group_starts,
    sign_masks,
    coefficients,
    state_bits,
    row_count,
    column_count,
    valid_row_count,
    REGISTERS: tl.constexpr,
    THREADS: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Write ``adjoint``: each column's observable times ``state``, weighted by ``grad_columns``.

    ``grad_columns`` has shape ``(valid_row_count, column_count)``. Grid axis 1 counts subcircuits.
    """
    SIZE: tl.constexpr = REGISTERS * THREADS
    tiles_per_state = ((tl.full((), 1, tl.int64) << state_bits) // SIZE).to(tl.int32)
    row_tile, tile = tl.program_id(0) // tiles_per_state, tl.program_id(0) % tiles_per_state
    offset = locate_state(tl.program_id(1), row_tile, row_count // ROWS, state_bits)
    rows = (row_tile * ROWS + tl.arange(0, THREADS) % ROWS).to(tl.int64)
    starts = group_starts + column_count + tl.program_id(1)
    re = tl.full((REGISTERS, THREADS), 0, state.dtype.element_ty)
    im = tl.full((REGISTERS, THREADS), 0, state.dtype.element_ty)
    for index in range(tl.load(starts), tl.load(starts + 1)):
        group = groups + index * GROUP_SIZE
        factors = tl.load(
            grad_columns + rows * column_count + tl.load(group + 1), rows < valid_row_count, 0.0
        )
        image_re, image_im = _apply_group(
            state + offset, group, sign_masks, coefficients, tile, REGISTERS, THREADS
        )
        re += factors[None, :] * image_re
        im += factors[None, :] * image_im
    target = adjoint + offset + tile.to(tl.int64) * (2 * SIZE)
    store_amplitudes(target, tl.arange(0, SIZE), tl.full((SIZE,), True, tl.int1), re, im)
