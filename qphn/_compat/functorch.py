"""The private parts of ``torch.func``, forward-mode autograd and the dispatcher that circuits need."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import VmapInterpreter, retrieve_all_functorch_interpreters
from torch.autograd import Function, forward_ad

is_transform_active = torch._C._are_functorch_transforms_active
"""Return whether the caller runs inside a ``torch.func`` transform."""

dispatch_below_autograd = torch._C._AutoDispatchBelowAutograd
"""Return a context in which an operator skips its autograd kernel."""

TRANSFORM_DISPATCH_KEY = "FuncTorchDynamicLayerFrontMode"
"""The key of the kernel that an operator runs first under ``torch.func``, with its arguments as passed."""

_TRACING_MODES = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE


def bind_eager_apply(function: type[Function]) -> Callable[..., Tensor]:
    """Return ``function.apply`` without torch's Python wrapper, which only ``torch.func`` needs."""
    return super(Function, function).apply  # type: ignore[misc]


def is_forward_ad_active() -> bool:
    """Return whether the caller runs inside ``forward_ad.dual_level``."""
    return forward_ad._current_level >= 0


def enable_forward_ad() -> AbstractContextManager[object]:
    """Return a context that propagates tangents, which torch disables inside ``Function.jvp``."""
    return forward_ad._set_fwd_grad_enabled(True)


def get_primal(tensor: Tensor) -> Tensor:
    """Return a tensor that ``Function.jvp`` saved without its tangent, but with those of enclosing levels."""
    interpreter = _functorch.peek_interpreter_stack()
    if interpreter is not None and interpreter.key() == _functorch.TransformType.Jvp:
        return _functorch._unwrap_for_grad(tensor, interpreter.level())  # unpack_dual fails in torch.compile
    return forward_ad.unpack_dual(tensor).primal


def batch_over_random_levels(tensor: Tensor) -> Tensor:
    """Return ``tensor``, batched over every enclosing ``vmap`` that has ``randomness="different"``."""
    for interpreter in retrieve_all_functorch_interpreters():
        if isinstance(interpreter, VmapInterpreter) and interpreter.randomness() == "different":
            with torch._C._DisableFuncTorch():
                zeros = torch.zeros(interpreter.batch_size(), dtype=tensor.dtype, device=tensor.device)
            tensor = tensor + _functorch._add_batch_dim(zeros, 0, interpreter.level())
    return tensor


def is_tracing() -> bool:
    """Return whether a compiler or tracer is recording a graph, or tensors are fake and hold no data."""
    if torch.compiler.is_dynamo_compiling() or torch._C._is_tracing():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 and any(map(torch._C._get_dispatch_mode, _TRACING_MODES))
