"""The kernels that fuse rotations into blocks, and turn a block's generator sums into angle gradients.

``RotationTables`` describes their tables. No kernel uses atomics, so every sum has a fixed order.
"""

# Triton gives annotations a meaning of its own, so only constants have one.
# mypy: allow-untyped-defs, disable-error-code=annotation-unchecked

import triton
import triton.language as tl

from qphn.simulation.cuda.rotation_tables import ROW_SOURCE, SHARED_SOURCE

ROTATION_SIZE = tl.constexpr(4)
SHARED_ANGLE, ROW_ANGLE = tl.constexpr(SHARED_SOURCE), tl.constexpr(ROW_SOURCE)


@triton.jit
def _load_half_angle(rotation, fixed, shared, row_angles, row_mask):
    """Return the cosine and sine of half a rotation's angle, evaluated in the precision of the angle."""
    dtype: tl.constexpr = fixed.dtype.element_ty
    source, column = tl.load(rotation + 1), tl.load(rotation + 2)
    if source == ROW_ANGLE:
        halves = tl.load(row_angles + column, row_mask, 0.0) * 0.5
        cos, sin = tl.cos(halves).to(dtype), tl.sin(halves).to(dtype)
    else:
        if source == SHARED_ANGLE:
            half = tl.load(shared + column) * 0.5
            scalar_cos, scalar_sin = tl.cos(half).to(dtype), tl.sin(half).to(dtype)
        else:
            scalar_cos, scalar_sin = tl.load(fixed + 2 * column), tl.load(fixed + 2 * column + 1)
        cos, sin = tl.broadcast_to(scalar_cos, row_mask.shape), tl.broadcast_to(scalar_sin, row_mask.shape)
    return cos, sin


@triton.jit(
    do_not_specialize=["row_count", "valid_row_count", "row_width"],
    do_not_specialize_on_alignment=["per_row", "shared"],
)
def fuse_rotations(
    quaternions,
    per_row,
    shared,
    fixed,
    rotations,
    rotation_starts,
    row_count,
    valid_row_count,
    row_width,
    ROWS: tl.constexpr,
):
    """Write ``quaternions``, of shape ``(block_count, row_count, 4)``: the product of each block's rotations.

    ``per_row`` has shape ``(valid_row_count, row_width)``. The angles of further rows are 0.
    """
    row_tile_count = (row_count + ROWS - 1) // ROWS
    block = tl.program_id(0) // row_tile_count
    rows = (tl.program_id(0) % row_tile_count * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    zero = tl.full((ROWS,), 0, quaternions.dtype.element_ty)
    w, x, y, z = zero + 1, zero, zero, zero
    for index in range(tl.load(rotation_starts + block), tl.load(rotation_starts + block + 1)):
        rotation = rotations + index * ROTATION_SIZE
        c, s = _load_half_angle(rotation, fixed, shared, per_row + rows * row_width, rows < valid_row_count)
        axis = tl.load(rotation)
        if axis == 0:
            w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
        elif axis == 1:
            w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
        else:
            w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
    # Rounding errors in the norm would otherwise add up over the blocks of a deep circuit.
    scale = 1.5 - 0.5 * (w * w + x * x + y * y + z * z)
    packed = tl.reshape(tl.join(tl.join(w, y), tl.join(x, z)), (ROWS, 4)) * scale[:, None]
    targets = quaternions + (block.to(tl.int64) * row_count + rows)[:, None] * 4 + tl.arange(0, 4)[None, :]
    tl.store(targets, packed, (rows < row_count)[:, None])


@triton.jit(
    do_not_specialize=["partial_count", "row_count", "valid_row_count", "row_width", "store_rows"],
    do_not_specialize_on_alignment=["per_row", "shared"],
)
def differentiate_rotations(
    sums,
    row_gradients,
    shared_gradients,
    per_row,
    shared,
    fixed,
    rotations,
    rotation_starts,
    partial_count,
    row_count,
    valid_row_count,
    row_width,
    store_rows,
    ROWS: tl.constexpr,
):
    """Write the gradient by each rotation's angle, at the rotation's gradient index.

    Args:
        sums: The generator sums, with shape ``(block_count, 3, row_count, partial_count)``.
        row_gradients: Shape ``(rotation_count, valid_row_count)``; written only if ``store_rows`` is 1.
        shared_gradients: The sums over each ``ROWS`` rows, with shape ``(rotation_count, row_tile_count)``.
    """
    row_tile_count = (valid_row_count + ROWS - 1) // ROWS
    block, row_tile = tl.program_id(0) // row_tile_count, tl.program_id(0) % row_tile_count
    rows = (row_tile * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    row_mask, stride = rows < valid_row_count, row_count.to(tl.int64) * partial_count
    partials = sums + block * stride * 3 + rows * partial_count
    zero = tl.full((ROWS,), 0, sums.dtype.element_ty)
    x, y, z = zero, zero, zero
    for partial in range(partial_count):
        x += tl.load(partials + partial, row_mask, 0.0)
        y += tl.load(partials + stride + partial, row_mask, 0.0)
        z += tl.load(partials + 2 * stride + partial, row_mask, 0.0)
    start, stop = tl.load(rotation_starts + block), tl.load(rotation_starts + block + 1)
    for step in range(start, stop):  # the sums are a Bloch vector, which each rotation's inverse rotates
        rotation = rotations + (start + stop - 1 - step) * ROTATION_SIZE
        c, s = _load_half_angle(rotation, fixed, shared, per_row + rows * row_width, row_mask)
        c, s, axis = c * c - s * s, 2 * c * s, tl.load(rotation)
        if axis == 0:
            gradient, y, z = x, c * y + s * z, c * z - s * y
        elif axis == 1:
            gradient, z, x = y, c * z + s * x, c * x - s * z
        else:
            gradient, x, y = z, c * x + s * y, c * y - s * x
        source, target = tl.load(rotation + 1), tl.load(rotation + 3).to(tl.int64)
        if source == SHARED_ANGLE:
            tl.store(shared_gradients + target * row_tile_count + row_tile, tl.sum(gradient, 0))
        if (source == ROW_ANGLE) & (store_rows == 1):
            tl.store(row_gradients + target * valid_row_count + rows, gradient, row_mask)


@triton.jit(do_not_specialize=["row_tile_count"])
def sum_shared_gradients(totals, gradients, gradient_starts, row_tile_count, ROWS: tl.constexpr):
    """Write each shared value's gradient: the sum over its rotations and over all rows."""
    column = tl.program_id(0)
    start = tl.load(gradient_starts + column).to(tl.int64) * row_tile_count
    stop = tl.load(gradient_starts + column + 1).to(tl.int64) * row_tile_count
    total = tl.full((ROWS,), 0, totals.dtype.element_ty)
    for first in range(start, stop, ROWS):
        indices = first + tl.arange(0, ROWS)
        total += tl.load(gradients + indices, indices < stop, 0.0)
    tl.store(totals + column, tl.sum(total, 0))


@triton.jit(do_not_specialize=["row_count", "row_width"])
def sum_row_gradients(totals, gradients, gradient_starts, row_count, row_width, ROWS: tl.constexpr):
    """Write ``totals``, of shape ``(row_count, row_width)``: each value's sum over its rotations."""
    column = tl.program_id(0) % row_width
    rows = (tl.program_id(0) // row_width * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    total = tl.full((ROWS,), 0, totals.dtype.element_ty)
    for index in range(tl.load(gradient_starts + column), tl.load(gradient_starts + column + 1)):
        total += tl.load(gradients + tl.cast(index, tl.int64) * row_count + rows, rows < row_count, 0.0)
    tl.store(totals + rows * row_width + column, total, rows < row_count)
