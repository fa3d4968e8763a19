"""The contract of the private torch APIs that the circuit functions and their operator rely on."""

import torch
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import Function, forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from qphn._compat import functorch
from qphn._compat.functorch import bind_eager_apply


class Sine(Function):
    """A function whose second forward derivative is right only if its ``jvp`` propagates outer tangents."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_forward(*inputs)

    @staticmethod
    def jvp(ctx, tangent):
        with functorch.enable_forward_ad():
            return functorch.get_primal(*ctx.saved_tensors).cos() * tangent


def call_inside(transform, predicate):
    """Return the result of ``predicate`` inside a function that ``transform`` wraps."""
    results = []
    transform(lambda x: (results.append(predicate()), x.sum())[1])(torch.ones(2))
    return results[0]


def test_is_transform_active_only_inside_a_transform():
    assert not functorch.is_transform_active()
    for transform in (func.grad, func.vmap, func.jacfwd):
        assert call_inside(transform, functorch.is_transform_active)


def test_is_forward_ad_active_only_inside_a_dual_level():
    with forward_ad.dual_level():
        assert functorch.is_forward_ad_active()
    assert not functorch.is_forward_ad_active()


def test_get_primal_removes_one_level_of_tangents():
    x, one = torch.tensor(0.7), torch.tensor(1.0)
    _, second = func.jvp(lambda x: func.jvp(Sine.apply, (x,), (one,))[1], (x,), (one,))
    torch.testing.assert_close(second, -x.sin())
    with forward_ad.dual_level():
        first = forward_ad.unpack_dual(Sine.apply(forward_ad.make_dual(x, one))).tangent
    torch.testing.assert_close(first, x.cos())


def test_batch_over_random_levels_batches_only_where_randomness_is_different():
    x = torch.tensor([1.0, 2.0])

    def get_unwrapped_shape():
        return func.debug_unwrap(functorch.batch_over_random_levels(x)).shape

    assert call_inside(func.vmap, get_unwrapped_shape) == (2,)
    assert call_inside(lambda f: func.vmap(f, randomness="different"), get_unwrapped_shape) == (2, 2)
    values = func.vmap(lambda _: functorch.batch_over_random_levels(x), randomness="different")(torch.ones(3))
    torch.testing.assert_close(values, x.expand(3, 2))


def test_is_tracing_under_tracers_but_not_under_other_dispatch_modes():
    assert not functorch.is_tracing()
    assert call_inside(make_fx, functorch.is_tracing)
    with FakeTensorMode():
        assert functorch.is_tracing()
    with FlopCounterMode(display=False):
        assert not functorch.is_tracing()


def test_dispatch_below_autograd_records_no_graph():
    x = torch.ones(2, requires_grad=True)
    with functorch.dispatch_below_autograd():
        assert (x * 2).grad_fn is None


def test_transform_dispatch_key_intercepts_an_operator_only_under_transforms():
    library = torch.library.Library("qphn_contract", "DEF")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: x * 2, "CompositeExplicitAutograd")
    library.impl("scale", lambda x: x * 3, functorch.TRANSFORM_DISPATCH_KEY)
    x = torch.tensor(1.0)
    assert torch.ops.qphn_contract.scale(x) == 2
    assert func.grad(torch.ops.qphn_contract.scale)(x) == 3


def test_bind_eager_apply_records_a_backward_pass():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad_output: 3 * grad_output)

    x = torch.ones(1, requires_grad=True)
    y = bind_eager_apply(Double)(x)
    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (2, 3)
