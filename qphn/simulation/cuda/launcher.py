"""Launch Triton kernels without repeating Triton's dispatch, which inspects every argument of each call."""

from collections.abc import Hashable

from triton import JITFunction
from triton.compiler import CompiledKernel

from qphn.simulation.cuda.layout import TileLayout
from qphn.simulation.cuda.observable_kernels import apply_observable, compute_columns
from qphn.simulation.cuda.rotation_kernels import (
    differentiate_rotations,
    fuse_rotations,
    sum_row_gradients,
    sum_shared_gradients,
)
from qphn.simulation.cuda.stage_kernel import run_stage

ROWS_PER_PROGRAM = 128  # of the rotation kernels, four for each thread of one warp
_MAX_REGISTERS = 128  # for each thread, so that 512 threads run on each multiprocessor


class KernelLauncher:
    """A kernel with fixed constants and options, for one device.

    It reuses the binary that Triton selected for the first launch of each variant. So the kernel must not
    specialise on an integer argument, nor on the alignment of a tensor that the caller did not allocate.

    Args:
        kernel: A kernel whose constants follow its other parameters.
        options: The constants, and Triton's options.
    """

    def __init__(self, kernel: JITFunction, **options: object) -> None:
        self._kernel, self._options = kernel, options | {"enable_fp_fusion": True}
        self._constants = [options[name] for name in kernel.arg_names if name in options]
        self._binaries: dict[Hashable, CompiledKernel | None] = {}

    def __call__(self, grid: tuple[int, int], *arguments: object, variant: Hashable = None) -> None:
        """Launch on the current stream. ``variant`` must differ between calls whose dtypes differ."""
        if (binary := self._binaries.get(variant)) is None:
            self._binaries[variant] = self._kernel[grid](*arguments, **self._options)  # None if interpreted
        else:
            binary[*grid, 1](*arguments, *self._constants)


class KernelSet:
    """The launchers of all kernels, for one layout, one dtype of states and one device."""

    def __init__(self, layout: TileLayout) -> None:
        tile_options = {
            "REGISTERS": 1 << layout.register_bits,
            "THREADS": 1 << layout.thread_bits,
            "ROWS": 1 << layout.row_bits,
            "num_warps": 1 << (layout.thread_bits - layout.lane_bits),
        }
        stage_options = tile_options | {"SUM_THREADS": 1 << layout.sum_bits, "maxnreg": _MAX_REGISTERS}
        row_options = {"ROWS": ROWS_PER_PROGRAM, "num_warps": 1}
        self.fuse_rotations = KernelLauncher(fuse_rotations, **row_options)
        self.apply_stage = KernelLauncher(run_stage, IS_ADJOINT=False, **stage_options)
        self.compute_columns = KernelLauncher(compute_columns, **tile_options)
        self.apply_observable = KernelLauncher(apply_observable, **tile_options)
        self.undo_stage = KernelLauncher(run_stage, IS_ADJOINT=True, **stage_options)
        self.differentiate_rotations = KernelLauncher(differentiate_rotations, **row_options)
        self.sum_shared_gradients = KernelLauncher(sum_shared_gradients, **row_options)
        self.sum_row_gradients = KernelLauncher(sum_row_gradients, **row_options)
