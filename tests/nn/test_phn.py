import pytest
import torch
from qiskit_machine_learning.connectors import TorchConnector
from torch import func, nn

import qphn
from tests.reference import build_layer


@pytest.fixture
def model():
    model = qphn.PHN(build_layer(qphn.reuploading(2), ["IZ", "XX"]), qphn.mlp(2, [5], 2, dtype=torch.float64))
    model.quantum_weight.data[:], model.classical_weight.data[:] = torch.tensor([[2.0, -0.5], [1.0, 3.0]])
    return model


def test_phn_mixes_each_output_separately(model):
    x = torch.rand(30, 2).double()
    quantum, classical = model.quantum(x) * torch.tensor([2, -0.5]), model.classical(x) * torch.tensor([1, 3])
    torch.testing.assert_close(tuple(model.branches(x)), (quantum, classical))
    torch.testing.assert_close(model(x), quantum + classical)
    assert model.primacy.tolist() == [0.5, 6]
    share = quantum.var(0) / (quantum.var(0) + classical.var(0))
    torch.testing.assert_close(tuple(model.shares(x)), (share, 1 - share))


def test_phn_under_torch_func_matches_loops(model):
    x, weights = torch.rand(3, 2).double(), dict(model.named_parameters())
    row_gradients = func.vmap(func.grad(lambda w, row: func.functional_call(model, w, row).sum()), (None, 0))(
        weights, x
    )
    for k, row in enumerate(x):
        looped = torch.autograd.grad(model(row).sum(), list(weights.values()))
        torch.testing.assert_close([gradient[k] for gradient in row_gradients.values()], list(looped))
        torch.testing.assert_close(func.jacrev(model)(row), torch.autograd.functional.jacobian(model, row))


def test_phn_selects_columns_for_each_branch():
    connector = TorchConnector(qphn.QuantumLayer(qphn.reuploading(1)).neural_network)
    model = qphn.PHN(connector, nn.Linear(2, 1), quantum_features=[2], classical_features=[1, 0])
    x = torch.rand(4, 3)
    torch.testing.assert_close(model(x), connector(x[:, 2:]) + model.classical(x[:, [1, 0]]))
    with pytest.raises(ValueError, match="only 2"):
        model(x[:, :2])


def test_phn_rejects_mismatched_outputs():
    with pytest.raises(ValueError, match="same number of outputs"):
        qphn.PHN(qphn.QuantumLayer(qphn.reuploading(1)), qphn.mlp(1, [3], 2))
    with pytest.raises(ValueError, match="outputs="):
        qphn.PHN(nn.Identity(), nn.Identity())
    with pytest.raises(ValueError, match=r"\(4,\)"):
        qphn.PHN(nn.Identity(), nn.Flatten(0), outputs=1)(torch.rand(4, 1))


def test_mlp_builds_the_requested_layers():
    assert [type(layer) for layer in qphn.mlp(2, [3, 4], 1)] == [nn.Linear, nn.ReLU] * 2 + [nn.Linear]
    assert isinstance(qphn.mlp(1, 3, output="sigmoid")[-1], nn.Sigmoid)
    assert sum(weight.numel() for weight in qphn.mlp(1, [256], 1).parameters()) == 769
    with pytest.raises(ValueError, match="output must be"):
        qphn.mlp(1, [3], output="relu")
