"""How a statevector is divided among thread blocks, threads and registers."""

from typing import NamedTuple


class TileOptions(NamedTuple):
    """The tunable sizes of a tile, each as a number of index bits.

    Attributes:
        max_tile_bits: The amplitudes of a thread block. Larger tiles need fewer passes over the state.
        register_bits: The amplitudes of a thread, and also the most blocks in a round.
        contiguous_bits: The shortest run of amplitudes that is read from memory.
        lane_bits: The threads of a warp.
    """

    max_tile_bits: int
    register_bits: int
    contiguous_bits: int
    lane_bits: int = 5


class TileLayout(NamedTuple):
    """The layout of the states of one width.

    The bits of a position in a tile are, from the lowest, those of the thread and those of the register. If a
    row's state is too small to fill a tile, several rows are interleaved in the lowest bits of the index, and
    form one *state* on which every mask is shifted left by ``row_bits``.

    Attributes:
        state_bits: The index bits of a state, ``row_bits`` included.
    """

    state_bits: int
    row_bits: int
    thread_bits: int
    register_bits: int
    contiguous_bits: int
    lane_bits: int

    @classmethod
    def from_width(cls, num_qubits: int, options: TileOptions) -> TileLayout:
        """Return the layout for statevectors of ``num_qubits`` index bits."""
        register_bits = min(options.register_bits, num_qubits)
        # At least two warps: within one, Triton permutes a tile by a quadratic number of shuffles.
        tile_bits = max(min(num_qubits, options.max_tile_bits), register_bits + options.lane_bits + 1)
        state_bits = max(num_qubits, tile_bits)
        row_bits, thread_bits = state_bits - num_qubits, tile_bits - register_bits
        contiguous_bits = max(options.contiguous_bits, row_bits)
        return cls(state_bits, row_bits, thread_bits, register_bits, contiguous_bits, options.lane_bits)

    @property
    def tile_bits(self) -> int:
        """The index bits of a tile."""
        return self.thread_bits + self.register_bits

    @property
    def tile_count(self) -> int:
        """The number of tiles in a state."""
        return 1 << (self.state_bits - self.tile_bits)

    @property
    def sum_bits(self) -> int:
        """The thread bits over which a kernel adds each row's generator sums."""
        return max(self.lane_bits, self.row_bits)

    @property
    def partial_count(self) -> int:
        """The number of partial sums that remain for each row."""
        return 1 << (self.state_bits - self.register_bits - self.sum_bits)
