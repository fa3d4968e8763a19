"""The kernel that applies one stage to a statevector, or undoes it and computes its generator sums.

A block's matrix is the unit quaternion (w, x, y, z), which stands for w - i(xX + yY + zZ). Its *generator
sums* are Im⟨adjoint|σ|state⟩ for σ = X, Y, Z on its qubit. ``rounds.py`` describes the order of the work.
"""

# Triton gives annotations a meaning of its own, so only constants have one.
# mypy: allow-untyped-defs, disable-error-code=annotation-unchecked

import triton
import triton.language as tl

from qphn.simulation.cuda.tiles import (
    compute_sign,
    load_amplitudes,
    load_linear_map,
    locate_state,
    store_amplitudes,
)


@triton.jit
def _permute_tile(tile, sources):
    # Triton exchanges a tensor of rank 1 through shared memory. For a higher rank it emits warp shuffles,
    # whose number is quadratic in the registers of a thread.
    return tl.reshape(tl.gather(tl.reshape(tile, sources.shape), sources, 0), tile.shape)


@triton.jit
def _split_pairs(tile):
    """Return the halves of a tile in which the highest register bit is 0 and 1."""
    return tl.split(tl.permute(tl.reshape(tile, (2, tile.shape[0] // 2, tile.shape[1])), (1, 2, 0)))


@triton.jit
def _join_pairs(low, high):
    """Return the tile whose lowest register bit selects ``low`` or ``high``."""
    return tl.reshape(tl.permute(tl.join(low, high), (0, 2, 1)), (2 * low.shape[0], low.shape[1]))


@triton.jit
def _rotate_pairs(u_re, u_im, v_re, v_im, w, x, y, z):
    """Apply a quaternion to the pairs (u, v), and return the real and imaginary tiles."""
    re = _join_pairs(w * u_re + z * u_im - y * v_re + x * v_im, w * v_re - z * v_im + y * u_re + x * u_im)
    im = _join_pairs(w * u_im - z * u_re - y * v_im - x * v_re, w * v_im + z * v_re + y * u_im - x * u_re)
    return re, im


@triton.jit
def _store_partial_sums(pointers, values, ROWS: tl.constexpr, SUM_THREADS: tl.constexpr):
    """Store each row's sum over every ``SUM_THREADS`` threads. A sum across warps would need barriers."""
    THREADS: tl.constexpr = values.shape[0]
    grouped = tl.reshape(values, (THREADS // SUM_THREADS, SUM_THREADS // ROWS, ROWS))
    totals = tl.broadcast_to(tl.sum(grouped, 1)[:, None, :], grouped.shape)
    tl.store(pointers, tl.reshape(totals, (THREADS,)), tl.arange(0, THREADS) % SUM_THREADS < ROWS)


@triton.jit(do_not_specialize=["first_stage", "state_bits", "row_count", "sums_start"])
def run_stage(
    state,
    adjoint,
    quaternions,
    sums,
    stages,
    rounds,
    sign_masks,
    first_stage,
    state_bits,
    row_count,
    sums_start,
    REGISTERS: tl.constexpr,
    THREADS: tl.constexpr,
    SUM_THREADS: tl.constexpr,
    ROWS: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
):
    """Run a stage in place. Grid axis 0 counts tiles, and axis 1 the subcircuits of a batch.

    Args:
        state: Amplitudes, with shape ``(subcircuit_count, row_count / ROWS, 2 ** state_bits, 2)``.
        adjoint: Likewise, if ``IS_ADJOINT``.
        quaternions: The matrices, with shape ``(block_count, row_count, 4)``.
        sums: If ``IS_ADJOINT``, receives the generator sums of the blocks from ``sums_start``, with shape
            ``(block_count, 3, row_count, partial_count)``.
        stages: See ``PassTables``, as for ``rounds`` and ``sign_masks``.
        first_stage: The index in ``stages`` for the first subcircuit.
        row_count: A multiple of ``ROWS``.
    """
    dtype: tl.constexpr = state.dtype.element_ty
    MAP_SIZE: tl.constexpr = THREADS + REGISTERS
    stage = stages + (first_stage + tl.program_id(1)).to(tl.int64) * (MAP_SIZE + 8)
    header = stage + MAP_SIZE
    round_start, round_stop = tl.load(header).to(tl.int32), tl.load(header + 1).to(tl.int32)
    block, coset_bits = tl.load(header + 2).to(tl.int32), tl.load(header + 3).to(tl.int32)
    coset_mask, input_size = tl.load(header + 4), tl.load(header + 5)

    row_tile, coset = tl.program_id(0) >> coset_bits, tl.program_id(0) & ((1 << coset_bits) - 1)
    origin = coset_mask * 0
    for bit in range(coset_bits):  # deposit the bits of `coset` at the set bits of `coset_mask`
        origin |= tl.where((coset >> bit) & 1 == 1, coset_mask & -coset_mask, 0)
        coset_mask &= coset_mask - 1
    offset = locate_state(tl.program_id(1), row_tile, row_count // ROWS, state_bits)
    threads = tl.arange(0, THREADS)
    rows, global_threads = row_tile * ROWS + threads % ROWS, coset * THREADS + threads

    indices = load_linear_map(stage, REGISTERS, THREADS) ^ origin
    everywhere = tl.full(indices.shape, True, tl.int1)
    if IS_ADJOINT:
        re, im = load_amplitudes(state + offset, indices, everywhere, REGISTERS, THREADS)
        adjoint_re, adjoint_im = load_amplitudes(adjoint + offset, indices, everywhere, REGISTERS, THREADS)
        partial_count = (tl.full((), 1, tl.int64) << state_bits) // (REGISTERS * SUM_THREADS)
        sums_stride = row_count * partial_count
        sums += rows * partial_count + global_threads // SUM_THREADS
    else:
        re, im = load_amplitudes(state + offset, indices, indices < input_size, REGISTERS, THREADS)
        re = tl.where(tl.reshape(indices < ROWS, re.shape) & (input_size == 0), 1.0, re)

    for round_index in range(round_start, round_stop):
        record = rounds + tl.cast(round_index, tl.int64) * (MAP_SIZE + 4)
        sources = load_linear_map(record, REGISTERS, THREADS)
        block_count = tl.load(record + MAP_SIZE)
        re, im = _permute_tile(re, sources), _permute_tile(im, sources)
        if IS_ADJOINT:
            adjoint_re, adjoint_im = _permute_tile(adjoint_re, sources), _permute_tile(adjoint_im, sources)
        for _ in range(block_count):
            # Where the sign is -1, the thread holds the qubit's values 0 and 1 in the opposite order.
            sign = compute_sign(global_threads & tl.load(sign_masks + block), dtype)
            quaternion = quaternions + (block.to(tl.int64) * row_count + rows) * 4
            w, x = tl.load(quaternion)[None, :], tl.load(quaternion + 1)[None, :]
            y, z = (tl.load(quaternion + 2) * sign)[None, :], (tl.load(quaternion + 3) * sign)[None, :]
            u_re, v_re = _split_pairs(re)
            u_im, v_im = _split_pairs(im)
            if IS_ADJOINT:
                f_re, g_re = _split_pairs(adjoint_re)
                f_im, g_im = _split_pairs(adjoint_im)
                x_sum = tl.sum(f_re * v_im - f_im * v_re + g_re * u_im - g_im * u_re, 0)
                y_sum = tl.sum(g_re * u_re + g_im * u_im - f_re * v_re - f_im * v_im, 0)
                z_sum = tl.sum(f_re * u_im - f_im * u_re - g_re * v_im + g_im * v_re, 0)
                target = sums + (block - sums_start) * 3 * sums_stride
                _store_partial_sums(target, x_sum, ROWS, SUM_THREADS)
                _store_partial_sums(target + sums_stride, y_sum * sign, ROWS, SUM_THREADS)
                _store_partial_sums(target + 2 * sums_stride, z_sum * sign, ROWS, SUM_THREADS)
                w = -w  # the inverse, up to a sign that the state and the adjoint share
                adjoint_re, adjoint_im = _rotate_pairs(f_re, f_im, g_re, g_im, w, x, y, z)
            re, im = _rotate_pairs(u_re, u_im, v_re, v_im, w, x, y, z)
            block += -1 if IS_ADJOINT else 1

    indices = load_linear_map(stage, REGISTERS, THREADS) ^ origin  # reloaded, to free their registers
    if IS_ADJOINT:
        store_amplitudes(state + offset, indices, indices < input_size, re, im)
        store_amplitudes(adjoint + offset, indices, indices < input_size, adjoint_re, adjoint_im)
    else:
        store_amplitudes(state + offset, indices, everywhere, re, im)
