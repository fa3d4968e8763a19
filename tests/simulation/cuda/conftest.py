"""Fixtures that run the CUDA engine's kernels in Triton's interpreter and, if there is one, on a GPU."""

import functools

import pytest
import torch


@pytest.fixture
def cuda_device():
    pytest.importorskip("triton")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture
def interpreter_device(monkeypatch):
    """Interpret kernels on CPU tensors. TRITON_INTERPRET would do so for the whole process, from import."""
    jit_function = pytest.importorskip("triton").JITFunction
    interpret = functools.cache(pytest.importorskip("triton.runtime.interpreter").InterpretedFunction)
    monkeypatch.setattr(jit_function, "run", lambda self, *a, **k: interpret(self.fn).run(*a, **k))
    monkeypatch.setattr(jit_function, "__call__", lambda self, *a, **k: interpret(self.fn).rewrite()(*a, **k))
    return torch.device("cpu")


@pytest.fixture(params=["interpreter", "cuda"])
def device(request):
    return request.getfixturevalue(f"{request.param}_device")
