import pytest
from torch import nn

from qphn._compat.torch_modules import get_child_modules, has_forward_hooks


@pytest.mark.parametrize("register", [nn.Module.register_forward_hook, nn.Module.register_forward_pre_hook])
def test_has_forward_hooks_follows_registration(register):
    handle = register(module := nn.ReLU(), print)
    assert has_forward_hooks(module)
    handle.remove()
    assert not has_forward_hooks(module)


def test_get_child_modules_repeats_shared_child():
    child = nn.ReLU()
    assert get_child_modules(nn.Sequential(child, child)) == {"0": child, "1": child}
