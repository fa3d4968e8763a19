"""Triton helpers for a tile: the amplitudes that one thread block holds in its registers.

A tile is a tensor of shape ``(REGISTERS, THREADS)``. Its first axis lies within a thread, so operations
along it need no communication. Thread ``t`` belongs to row ``t % ROWS`` of the tile.
"""

# Triton gives annotations a meaning of its own, so only constants have one.
# mypy: allow-untyped-defs, disable-error-code=annotation-unchecked

import triton
import triton.language as tl


@triton.jit
def compute_sign(bits, dtype: tl.constexpr):
    """Return -1 where the parity of the int32 ``bits`` is odd, and 1 elsewhere."""
    bits ^= bits >> 16
    bits ^= bits >> 8
    bits ^= bits >> 4
    return tl.where((0x6996 >> (bits & 15)) & 1 == 1, -1.0, 1.0).to(dtype)  # the parities of 0 to 15


@triton.jit
def load_linear_map(table, REGISTERS: tl.constexpr, THREADS: tl.constexpr):
    """Return a GF(2)-linear function of the flat position, from its values on threads and on registers."""
    by_thread = tl.load(table + tl.arange(0, THREADS))
    by_register = tl.load(table + THREADS + tl.arange(0, REGISTERS))
    return tl.reshape(by_register[:, None] ^ by_thread[None, :], (REGISTERS * THREADS,))


@triton.jit
def locate_state(subcircuit, row_tile, row_tile_count, state_bits):
    """Return the offset of a state in a buffer of shape ``(..., row_tile_count, 2 ** state_bits, 2)``."""
    # The factor 2 stays outside the shift, so that the compiler can prove the alignment of an amplitude.
    return 2 * ((subcircuit.to(tl.int64) * row_tile_count + row_tile) << state_bits)


@triton.jit
def load_amplitudes(state, indices, mask, REGISTERS: tl.constexpr, THREADS: tl.constexpr):
    """Return the real and imaginary tiles at the flat ``indices``, with 0 where ``mask`` is false."""
    re, im = tl.split(tl.load(state + 2 * indices[:, None] + tl.arange(0, 2)[None, :], mask[:, None], 0.0))
    return tl.reshape(re, (REGISTERS, THREADS)), tl.reshape(im, (REGISTERS, THREADS))


@triton.jit
def store_amplitudes(state, indices, mask, re, im):
    """Write the amplitudes that ``load_amplitudes`` reads."""
    pairs = tl.join(tl.reshape(re, indices.shape), tl.reshape(im, indices.shape))
    tl.store(state + 2 * indices[:, None] + tl.arange(0, 2)[None, :], pairs, mask[:, None])
