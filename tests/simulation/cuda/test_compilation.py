"""Every kernel compiles for the GPUs that it supports, through Triton's own dispatch. That needs no GPU."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

import qphn
from tests.simulation.cuda.kernel_backend import KernelBackend


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compile_steps(request, monkeypatch):
    """Return a function that compiles the launches of steps on CPU tensors, and runs none."""
    triton = pytest.importorskip("triton")
    target = triton.backends.compiler.GPUTarget("cuda", request.param, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: request.param,  # the key of Triton's cache
        get_current_stream=lambda _: 0,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    run_kernel, binaries = triton.JITFunction.run, defaultdict(dict)

    def compile_launch(kernel, *arguments, grid, warmup, **keywords):
        binary = run_kernel(kernel, *arguments, grid=grid, warmup=True, **keywords)
        binaries[binary.name][binary.hash] = binary

    def compile_steps(circuit, x):
        layer = qphn.QuantumLayer(circuit, backend=KernelBackend(x.device), dtype=x.dtype)
        values = layer(x.requires_grad_())
        values.backward(x.new_zeros(values.numel() + len(x))[len(x) :].view_as(values))
        return [binary for variants in binaries.values() for binary in variants.values()]

    monkeypatch.setattr(triton.JITFunction, "run", compile_launch)
    return compile_steps


@pytest.mark.parametrize(("num_qubits", "dtype"), [(4, torch.float64), (14, torch.float32)])
def test_every_kernel_compiles(compile_steps, num_qubits, dtype):
    binaries = compile_steps(qphn.reuploading(num_qubits, layers=2), torch.zeros(16, num_qubits, dtype=dtype))
    assert len(binaries) == 8
    for binary in binaries:
        ptx = binary.asm["ptx"]
        assert f".target sm_{binary.metadata.target.arch}" in ptx and binary.asm["cubin"]
        assert binary.metadata.shared <= 48 << 10
        assert "atom." not in ptx  # the order of a sum would change from run to run
        assert "sin.approx" not in ptx  # it is inaccurate for large angles
        assert ptx.count("shfl.") < 100  # a tile is permuted through shared memory


def test_other_circuits_row_counts_and_alignments_select_the_same_binaries(compile_steps):
    """``KernelLauncher`` relies on this."""
    first = compile_steps(qphn.reuploading(14, layers=2), torch.zeros(16, 14))
    unaligned = torch.zeros(2, 1)[1:]
    assert compile_steps(qphn.reuploading(16, 1, layers=5, entangler="cz"), unaligned) == first
