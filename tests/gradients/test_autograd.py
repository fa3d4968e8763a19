"""Derivatives of every order and mode, by each method, against a closed form."""

import math

import pytest
import torch
from qiskit.circuit import Parameter, ParameterVector
from torch import func

import qphn
from qphn.execution.interface import Executable
from qphn.gradients import parameter_shift
from qphn.simulation.cpu.engine import ExactExpectations
from tests.reference import build_circuit, build_layer, make_tensor

x, w = ParameterVector("x", 2), ParameterVector("w", 3)
CIRCUIT = build_circuit(
    2, ("ry", w[0] * x[0] + w[1], 0), ("ry", x[1], 1), ("ry", w[2], 1), ("cx", 0, 1), ("ry", w[2], 0)
)


def compute_closed_form(weights, inputs):
    a, b, c = weights[0] * inputs[..., 0] + weights[1], inputs[..., 1] + weights[2], weights[2]
    return torch.stack([a.cos() * c.cos() - a.sin() * b.sin() * c.sin(), a.cos() * b.cos()], dim=-1)


@pytest.fixture(params=["tangents", "shifted VJP", "shifted values"])
def run_circuit(request, monkeypatch):
    if request.param == "shifted VJP":
        monkeypatch.setattr(ExactExpectations, "supports_tangents", Executable.supports_tangents)
    backend = qphn.Aer() if request.param == "shifted values" else qphn.Simulator()
    layer = build_layer(CIRCUIT, ["IZ", "ZI"], backend=backend)
    return lambda weights, inputs: func.functional_call(layer, {"weight": weights}, inputs)


def test_layer_passes_gradcheck_and_gradgradcheck(run_circuit):
    arguments = make_tensor([0.3, -0.8, 1.1], grad=True), make_tensor([[0.2, 0.9], [-1.0, 0.4]], grad=True)
    assert torch.autograd.gradcheck(run_circuit, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run_circuit, arguments, check_fwd_over_rev=True, fast_mode=True)


def _make_loss(f):
    return lambda weights, inputs: f(weights, inputs).square().sum()


TRANSFORMS = {
    "grad": lambda f: func.grad(_make_loss(f), (0, 1)),
    "jacrev": lambda f: func.jacrev(f, (0, 1)),
    "jacfwd": lambda f: func.jacfwd(f, (0, 1)),
    "hessian": lambda f: func.hessian(_make_loss(f), (0, 1)),
    "jacrev of jacrev": lambda f: func.jacrev(func.jacrev(f, 1), 0),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f, 1), 0),
    "jacfwd of jacfwd": lambda f: func.jacfwd(func.jacfwd(f, 1), 0),
    "third order": lambda f: func.jacfwd(func.jacfwd(func.grad(_make_loss(f), 1), 1), 1),
    "jacrev by both of jacfwd": lambda f: func.jacrev(func.jacfwd(func.grad(_make_loss(f)), 1), (0, 1)),
    "vmap over rows": lambda f: func.vmap(f, (None, 0)),
    "gradient of each row": lambda f: func.vmap(func.grad(_make_loss(f)), (None, 0)),
    "vmap over weights": lambda f: (
        lambda ws, xs: func.vmap(func.grad(_make_loss(f)), (1, None))(ws.outer(ws), xs)
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_matches_closed_form(run_circuit, name):
    arguments = make_tensor([0.3, -0.8, 1.1]), make_tensor([[0.2, 0.9], [-1.0, 0.4]])
    torch.testing.assert_close(
        TRANSFORMS[name](run_circuit)(*arguments), TRANSFORMS[name](compute_closed_form)(*arguments)
    )


def test_fourth_derivative_matches_closed_form_with_small_shift_batches(run_circuit, monkeypatch):
    monkeypatch.setattr(parameter_shift, "_MAX_BATCH_SIZE", 100)

    def compute_derivative(f):
        weights, inputs = make_tensor([0.3, -0.8, 1.1], grad=True), make_tensor([[0.2, 0.9]], grad=True)
        value = f(weights, inputs)
        for source in (inputs, inputs, weights, inputs):
            (value,) = torch.autograd.grad(value.sum(), source, create_graph=True)
        return value

    torch.testing.assert_close(compute_derivative(run_circuit), compute_derivative(compute_closed_form))


@pytest.mark.parametrize("backend", [qphn.Simulator, qphn.Aer])
def test_second_derivative_of_a_sum_includes_the_layer(backend):
    layer = build_layer(build_circuit(1, ("ry", Parameter("x"), 0)), backend=backend())
    inputs = make_tensor([0.5], grad=True)
    (first,) = torch.autograd.grad(layer(inputs) + inputs**2, inputs, create_graph=True)
    assert torch.autograd.grad(first, inputs)[0].item() == pytest.approx(2 - math.cos(0.5), abs=1e-12)


def test_backward_twice_gives_the_same_gradient():
    layer = build_layer(qphn.reuploading(3, layers=2))
    loss = layer(torch.rand(20, 3).double()).sum()
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, layer.weight, retain_graph=True) for _ in range(2))
    )


def test_changing_the_input_before_backward_is_an_error():
    layer, inputs = build_layer(qphn.reuploading(1)), torch.rand(4, 1).double()
    loss = layer(inputs).sum()
    inputs += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.parametrize(
    ("inputs_require_grad", "weights_require_grad", "angle_count"),
    [(False, True, 3), (True, False, 2), (True, True, 4)],
)
def test_shifts_run_only_for_angles_that_require_a_gradient(
    inputs_require_grad, weights_require_grad, angle_count
):
    layer = build_layer(CIRCUIT, ["IZ", "ZI"], backend=qphn.Simulator(shots=10)).requires_grad_(
        weights_require_grad
    )
    layer(torch.rand(5, 2).requires_grad_(inputs_require_grad)).sum().backward()
    circuit_count = 5 + 5 * 2 * angle_count
    assert layer.backend.usage == (circuit_count, 10 * circuit_count)


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
def test_rows_of_a_jacobian_share_their_shifted_circuits(transform):
    layer = build_layer(CIRCUIT, ["IZ", "ZI"], backend=qphn.Simulator(shots=10))
    transform(layer)(make_tensor([0.2, 0.9]))
    assert layer.backend.usage.circuit_count == 1 + 2 * 2


def test_vmap_with_different_randomness_draws_independent_samples():
    shots, sample_count = 100, 2000
    layer = build_layer(
        build_circuit(1, ("ry", Parameter("x"), 0)), backend=qphn.Simulator(shots=shots, seed=0)
    )
    inputs = make_tensor([1.0])
    samples = func.vmap(lambda _: layer(inputs), randomness="different")(torch.empty(sample_count))
    deviation = math.sin(1) / math.sqrt(shots)
    # Four standard errors of the mean, and of the standard deviation.
    assert samples.mean().item() == pytest.approx(math.cos(1), abs=4 * deviation / math.sqrt(sample_count))
    assert samples.std().item() == pytest.approx(deviation, rel=4 / math.sqrt(2 * sample_count))


def test_vmap_with_different_randomness_draws_independent_gradients():
    layer = build_layer(
        build_circuit(1, ("ry", Parameter("x"), 0)), backend=qphn.Simulator(shots=10**6, seed=0)
    )
    compute_gradient = func.grad(lambda inputs: layer(inputs).sum())
    gradients = func.vmap(lambda _: compute_gradient(make_tensor([1.0])), randomness="different")(
        torch.empty(3)
    )
    assert len(gradients.unique()) == 3
