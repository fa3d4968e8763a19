import copy
import io
import pickle

import numpy as np
import pytest
import torch
from qiskit import transpile
from qiskit.circuit import Parameter
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.algorithms import NeuralNetworkRegressor
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.gradients import (
    LinCombEstimatorGradient,
    ParamShiftEstimatorGradient,
    SPSAEstimatorGradient,
)
from qiskit_machine_learning.neural_networks import EffectiveDimension, EstimatorQNN
from qiskit_machine_learning.optimizers import L_BFGS_B

import qphn
from tests.reference import build_circuit, build_layer, compute_statevector_values, make_tensor

x, w = Parameter("x"), Parameter("w")


@pytest.fixture(params=[qphn.Simulator, qphn.Aer])
def layer(request):
    return build_layer(qphn.reuploading(2, scaling="trainable"), ["IZ", "XY", "ZZ"], backend=request.param())


def build_reference_qnn(circuit=None, **options):
    circuit = qphn.reuploading(2) if circuit is None else circuit
    inputs = [p for p in circuit.parameters if p.name.startswith("x")]
    weights = [p for p in circuit.parameters if p not in inputs]
    options = {"input_gradients": True} | options
    return EstimatorQNN(circuit=circuit, input_params=inputs, weight_params=weights, **options)


@pytest.mark.parametrize("shape", [(2, 3), (), (0,), (2, 0)])
def test_forward_accepts_any_batch_shape(layer, shape):
    inputs = torch.rand(*shape, 2, dtype=torch.float64, requires_grad=True)
    values = layer(inputs)
    assert values.shape == (*shape, 3)
    expected = compute_statevector_values(layer, inputs.detach().reshape(-1, 2))
    np.testing.assert_allclose(values.detach().flatten(), expected.ravel(), atol=1e-12)
    looped = sum(
        (layer(row[None]).square().sum() for row in inputs.reshape(-1, 2)),
        0 * (inputs.sum() + layer.weight.sum()),
    )
    torch.testing.assert_close(
        *(torch.autograd.grad(y, [inputs, layer.weight]) for y in (values.square().sum(), looped))
    )


def test_backward_reaches_a_preceding_linear_layer():
    model = torch.nn.Sequential(torch.nn.Linear(1, 1).double(), build_layer(build_circuit(1, ("ry", x, 0))))
    inputs = make_tensor([[0.5], [2.0]])
    gradient, expected = (
        torch.autograd.grad(y.sum(), model[0].weight) for y in (model(inputs), model[0](inputs).cos())
    )
    torch.testing.assert_close(gradient, expected)


def test_forward_is_deterministic_without_shots(layer):
    inputs = torch.rand(5, 2)
    assert torch.equal(layer(inputs), layer(inputs))


def test_forward_promotes_dtypes():
    layer, inputs = qphn.QuantumLayer(qphn.reuploading(1)), torch.rand(3, 1)
    assert (layer.weight.dtype, layer(inputs).dtype, layer(inputs.long()).dtype) == (torch.float32,) * 3
    np.testing.assert_allclose(
        layer(inputs.double()).detach(), compute_statevector_values(layer, inputs), atol=1e-14
    )
    assert layer.double().weight.dtype == layer(inputs).dtype == torch.float64
    layer.to(torch.bfloat16)(inputs.bfloat16()).sum().backward()
    assert layer.weight.grad.dtype == torch.bfloat16


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_results_return_on_the_device_of_the_input(layer):
    inputs = torch.rand(4, 2)
    torch.testing.assert_close(layer(inputs).cuda(), layer.cuda()(inputs.cuda()))


def test_columns_follow_input_params_and_not_names():
    names = [Parameter(f"x{k}") for k in range(12)]
    circuit = build_circuit(12, *[("ry", p, k) for k, p in enumerate(names)])
    observables = [("I" * k + "Z").ljust(12, "I")[::-1] for k in range(12)]
    inputs = torch.rand(2, 12).double()
    torch.testing.assert_close(build_layer(circuit, observables, input_params=names)(inputs), inputs.cos())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_params": [x], "weight_params": []}, "neither.*: w"),
        ({"input_params": [x, w], "weight_params": [w]}, "more than once.*: w"),
        ({"input_params": [x, Parameter("stray")]}, "not in the circuit: stray"),
        ({"observables": "ZZ"}, "2 qubits, but the circuit has 1"),
        ({"observables": "Q"}, "'Q' is not a Pauli"),
        ({"observables": SparsePauliOp("Z", 1j)}, "Hermitian"),
        ({"observables": []}, "empty"),
        ({"initial_weights": [1, 2]}, "1 finite numbers"),
    ],
)
def test_constructor_names_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        qphn.QuantumLayer(build_circuit(1, ("ry", x, 0), ("ry", w, 0)), **options)


def test_forward_names_a_wrong_feature_count(layer):
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\), got \(4, 3\)"):
        layer(torch.rand(4, 3))


def test_load_state_dict_rejects_another_circuit():
    source, same, other = (
        qphn.QuantumLayer(qphn.reuploading(1, encoding=gate)) for gate in ("rx", "rx", "ry")
    )
    file = io.BytesIO()
    torch.save(source.state_dict(), file)
    state, before = torch.load(io.BytesIO(file.getvalue())), other.weight.clone()
    assert list(state) == ["weight", "_extra_state"]
    same.load_state_dict(state)
    assert torch.equal(same.weight, source.weight)
    with pytest.raises(ValueError, match="another circuit"):
        other.load_state_dict(state)
    assert torch.equal(other.weight, before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_have_separate_weights(layer, duplicate):
    inputs = torch.rand(3, 2)
    expected, layer_copy = layer(inputs), duplicate(layer)
    layer.weight.data.zero_()
    assert torch.equal(layer_copy(inputs), expected)


def test_with_backend_shares_weights_and_leaves_the_original():
    model = qphn.PHN(qphn.QuantumLayer(qphn.reuploading(1)), qphn.mlp(1, [3], 1))
    noisy = qphn.with_backend(model, qphn.Simulator(shots=10))
    assert all(a is b for a, b in zip(model.parameters(), noisy.parameters(), strict=True))
    assert (model.quantum.backend.shots, noisy.quantum.backend.shots) == (None, 10)
    with pytest.raises(ValueError, match="from_qnn"):
        qphn.with_backend(TorchConnector(build_reference_qnn()), qphn.Aer())


def test_from_qnn_matches_reference_values_and_gradients():
    reference = build_reference_qnn(observables=[SparsePauliOp("XZ"), SparsePauliOp(["ZI", "IY"], [1, 2])])
    actual = qphn.QuantumLayer.from_qnn(reference).neural_network
    inputs = np.eye(2)
    weights = np.linspace(0, 2, 12)
    np.testing.assert_allclose(
        actual.forward(inputs, weights), reference.forward(inputs, weights), atol=1e-10
    )
    for gradient, expected in zip(
        actual.backward(inputs, weights), reference.backward(inputs, weights), strict=True
    ):
        np.testing.assert_allclose(gradient, expected, atol=1e-10)


def test_from_qnn_never_drops_noise_or_a_device():
    device = qphn.fake_device("fake_manila")
    noisy = EstimatorV2(options={"backend_options": {"noise_model": NoiseModel.from_backend(device)}})
    for estimator in (noisy, EstimatorV2.from_backend(device), BackendEstimatorV2(backend=device)):
        with pytest.raises(ValueError, match="backend="):
            qphn.QuantumLayer.from_qnn(build_reference_qnn(estimator=estimator))
    assert qphn.QuantumLayer.from_qnn(build_reference_qnn(estimator=EstimatorV2())).backend.shots is None
    shots = build_layer(qphn.reuploading(1), backend=qphn.Simulator(5))
    assert qphn.QuantumLayer.from_qnn(shots.neural_network).backend.shots == 5


def test_default_observable_follows_a_transpiled_layout():
    circuit = build_circuit(1, ("ry", w, 0))
    transpiled = transpile(circuit, qphn.fake_device("fake_manila"), initial_layout=[3])
    assert build_layer(transpiled, weights=[1])().item() == pytest.approx(np.cos(1))


def test_torch_connector_around_the_network_matches_the_layer(layer):
    assert isinstance(layer, TorchConnector) and isinstance(layer.neural_network, EstimatorQNN)
    reference = TorchConnector(layer.neural_network, layer.weight.tolist())
    inputs = torch.rand(4, 2, requires_grad=True)

    def compute_results(module):
        values = module(inputs)
        return [
            t.float() for t in (values, *torch.autograd.grad(values.square().sum(), [inputs, module.weight]))
        ]

    torch.testing.assert_close(compute_results(reference), compute_results(layer))


def test_qiskit_machine_learning_algorithms_run_on_the_network():
    qnn, inputs = qphn.QuantumLayer(qphn.reuploading(1)).neural_network, np.linspace(-3, 3, 20)[:, None]
    regressor = NeuralNetworkRegressor(qnn, optimizer=L_BFGS_B(), initial_point=np.linspace(0.1, 1, 6))
    assert (
        regressor.fit(inputs, 0.5 * np.sin(inputs[:, 0])).score(inputs, 0.5 * np.sin(inputs[:, 0])) > 0.9999
    )
    weights = np.random.default_rng(0).uniform(size=(2, 6))
    actual, reference = (
        EffectiveDimension(network, weights, inputs[:3]).get_effective_dimension(1000)
        for network in (qnn, build_reference_qnn(qphn.reuploading(1)))
    )
    assert actual == pytest.approx(reference, rel=1e-6)


@pytest.mark.parametrize("observables", ["ZI", {"IZ": 2.0}, ["IZ", "IZ"]])
def test_load_state_dict_rejects_other_observables(observables):
    source, target = (qphn.QuantumLayer(qphn.reuploading(2), o) for o in ("IZ", observables))
    before = target.weight.clone()
    with pytest.raises(ValueError, match="other observables"):
        target.load_state_dict(source.state_dict())
    assert torch.equal(target.weight, before)


@pytest.mark.parametrize(
    "average",
    [lambda t: sum(t) / 3, lambda t: torch.stack(t).mean(0), lambda t: sum(v / 3 for v in t).half()],
)
def test_load_state_dict_accepts_an_average_of_state_dicts(average):
    *sources, target = (qphn.QuantumLayer(qphn.reuploading(2)) for _ in range(4))
    states = [source.state_dict() for source in sources]
    target.load_state_dict({name: average([state[name] for state in states]) for name in states[0]})
    torch.testing.assert_close(target.weight, sum(source.weight for source in sources) / 3, rtol=0, atol=1e-3)


def test_load_state_dict_accepts_a_stock_connector_and_a_version_1_fingerprint():
    reference = torch.nn.Sequential(TorchConnector(build_reference_qnn()))
    model = torch.nn.Sequential(qphn.QuantumLayer(qphn.reuploading(2)))
    model.load_state_dict(reference.state_dict())
    assert torch.equal(model[0].weight, reference[0].weight)
    fingerprint = torch.tensor(list(model[0].neural_network.fingerprint), dtype=torch.uint8)
    model[0].load_state_dict({"weight": torch.ones(12), "_extra_state": fingerprint})
    assert model[0].weight.tolist() == [1] * 12


def test_from_qnn_honours_input_gradients():
    layer = qphn.QuantumLayer.from_qnn(build_reference_qnn(input_gradients=False))
    inputs = torch.rand(3, 2, requires_grad=True)
    layer(inputs).sum().backward()
    assert inputs.grad is None and layer.weight.grad.abs().max() > 0
    assert layer.neural_network.backward(np.eye(2), np.ones(12))[0] is None


def test_from_qnn_rejects_gradients_that_are_not_analytic_or_are_noisy():
    estimator = StatevectorEstimator()
    qphn.QuantumLayer.from_qnn(build_reference_qnn(gradient=LinCombEstimatorGradient(estimator)))
    with pytest.raises(ValueError, match="SPSAEstimatorGradient"):
        qphn.QuantumLayer.from_qnn(build_reference_qnn(gradient=SPSAEstimatorGradient(estimator, 0.01)))
    noisy = ParamShiftEstimatorGradient(BackendEstimatorV2(backend=qphn.fake_device("fake_manila")))
    with pytest.raises(ValueError, match="backend="):
        qphn.QuantumLayer.from_qnn(build_reference_qnn(gradient=noisy))
