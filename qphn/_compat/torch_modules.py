"""Private attributes of ``torch.nn.Module``."""

from torch import nn


def has_forward_hooks(module: nn.Module) -> bool:
    """Return whether a forward hook or pre-hook is registered on the module itself."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def get_child_modules(module: nn.Module) -> dict[str, nn.Module]:
    """Return the children by name. Unlike ``named_children``, it repeats a child that is used twice."""
    return {name: child for name, child in module._modules.items() if child is not None}
