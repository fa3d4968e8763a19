"""Graph capture of a whole PHN, against eager execution."""

import copy
import gc
import io
import weakref

import pytest
import torch
from qiskit.circuit import ParameterVector
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch import func, nn
from torch.fx.experimental.proxy_tensor import make_fx

import qphn
from qphn.gradients import operator
from tests.reference import build_circuit, build_layer

BATCH_DIMENSION = ({0: torch.export.Dim("row_count")},)


def make_model(backend=None, scaling="trainable"):
    layer = qphn.QuantumLayer(qphn.reuploading(2, scaling=scaling), ["ZI", "XZ"], backend=backend)
    return qphn.PHN(layer, nn.Linear(2, 2))


def compile_model(model, inputs=None):
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


def export_model(model, inputs):
    return torch.export.export(model, (inputs,), dynamic_shapes=BATCH_DIMENSION).module()


def trace_with_make_fx(model, inputs):
    return make_fx(model, tracing_mode="symbolic", _allow_non_fake_inputs=True)(inputs)


CAPTURES = [compile_model, export_model, trace_with_make_fx]


def compute_step(model, inputs):
    inputs = inputs.detach().requires_grad_()
    outputs = model(inputs)
    gradients = torch.autograd.grad(outputs.square().sum(), [inputs, *model.parameters()])
    return outputs, gradients[0], sorted(gradient.sum().item() for gradient in gradients)


@pytest.fixture(autouse=True)
def reset_compiler():
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("capture", CAPTURES)
def test_captured_model_has_eager_values_and_gradients_for_any_row_count(capture):
    model = make_model()
    captured = capture(model, torch.rand(5, 2))
    for row_count in (5, 9):
        inputs = torch.rand(row_count, 2)
        torch.testing.assert_close(compute_step(captured, inputs), compute_step(model, inputs))


class RepeatedCall(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, inputs):
        return torch.stack([self.layer(inputs), self.layer(inputs)])


@pytest.mark.parametrize("capture", CAPTURES)
def test_captured_calls_draw_new_samples_with_the_current_shots(capture):
    backend, inputs = qphn.Simulator(shots=100, seed=0), torch.rand(8, 2)
    model = RepeatedCall(make_model(backend).quantum)
    captured = capture(model, inputs)
    samples = torch.cat([captured(inputs), captured(inputs)])
    assert len(samples.unique(dim=0)) == 4
    backend.shots = None
    torch.testing.assert_close(captured(inputs), model(inputs))


def test_compiled_model_on_a_sampling_backend_has_the_eager_samples_and_usage():
    model, inputs = make_model(qphn.Simulator(shots=100, seed=0)), torch.rand(5, 2)
    eager_model = qphn.with_backend(model, qphn.Simulator(shots=100, seed=0))
    torch.testing.assert_close(compute_step(compile_model(model), inputs), compute_step(eager_model, inputs))
    assert model.quantum.backend.usage == eager_model.quantum.backend.usage


def test_layers_of_one_shape_share_a_compiled_graph_but_not_their_circuits():
    models = [qphn.QuantumLayer(qphn.reuploading(2, encoding=encoding)) for encoding in ("rx", "ry")]
    run_model, inputs = compile_model(lambda model, x: model(x)), torch.rand(3, 4, 2)
    torch.testing.assert_close(run_model(models[0], inputs), models[0](inputs))
    with torch.compiler.set_stance("fail_on_recompile"):
        for model in (models[1], copy.deepcopy(models[1])):
            torch.testing.assert_close(run_model(model, inputs), model(inputs))
        torch.testing.assert_close(run_model(models[0], torch.ones(5, 6, 2)), models[0](torch.ones(5, 6, 2)))


def compute_laplacian(model, inputs, outer_transform=func.jacrev):
    hessians = func.vmap(outer_transform(func.grad(lambda row: model(row[None]).sum())))(inputs)
    return hessians.diagonal(dim1=1, dim2=2).sum(1)


def test_exported_model_has_higher_derivatives():
    model, inputs = make_model(), torch.rand(5, 2)
    exported = export_model(model, inputs)
    torch.testing.assert_close(
        compute_laplacian(exported, inputs, func.jacfwd), compute_laplacian(model, inputs)
    )


@pytest.mark.parametrize("capture", [compile_model, trace_with_make_fx])
def test_capture_includes_higher_derivatives(capture):
    model, inputs = make_model(scaling="fixed"), torch.rand(5, 2)
    captured = capture(lambda x: compute_laplacian(model, x), torch.rand(5, 2))
    torch.testing.assert_close(captured(inputs), compute_laplacian(model, inputs))


@pytest.mark.parametrize("capture", CAPTURES)
def test_capture_of_amplitude_encoding_and_probabilities(capture):
    circuit = raw_feature_vector(4).compose(
        build_circuit(2, ("ry", ParameterVector("w", 1)[0], 0), ("cx", 0, 1))
    )
    model = nn.Sequential(build_layer(circuit, qphn.Probabilities(), input_params=circuit.parameters[1:]))
    captured, inputs = capture(model, torch.rand(5, 4).double()), torch.rand(5, 4).double()
    torch.testing.assert_close(compute_step(captured, inputs), compute_step(model, inputs))


def test_exported_program_outlives_its_model_but_is_refused_in_another_process(monkeypatch):
    model, inputs, file = make_model(), torch.rand(5, 2), io.BytesIO()
    expected = model(inputs)
    torch.export.save(torch.export.export(model, (inputs,)), file)
    del model
    gc.collect()
    file.seek(0)
    loaded = torch.export.load(file).module()
    torch.testing.assert_close(loaded(inputs), expected)
    monkeypatch.setattr(operator, "_networks", {})  # as in a new process
    with pytest.raises(RuntimeError, match=r"QuantumLayer\(qubits=2, inputs=2, weights=14, outputs=2\)"):
        loaded(inputs)


def test_operator_key_does_not_keep_an_untraced_network_alive():
    reference = weakref.ref(make_model().quantum.neural_network)
    gc.collect()
    assert reference() is None


def test_make_fx_refuses_the_backward_pass_of_an_eager_forward_pass():
    layer = make_model().quantum
    outputs = layer(torch.rand(5, 2))
    with pytest.raises(RuntimeError, match=r"QuantumLayer on Simulator\(\) cannot be traced"):
        make_fx(lambda weights: torch.autograd.grad(outputs, layer.weight, weights))(torch.ones(5, 2))


def test_exported_layer_draws_independent_samples_under_vmap():
    inputs = torch.rand(8, 2)
    exported = export_model(make_model(qphn.Simulator(shots=100, seed=0)).quantum, inputs)
    samples = func.vmap(lambda _: exported(inputs), randomness="different")(torch.empty(3))
    assert len(samples.unique(dim=0)) == 3
