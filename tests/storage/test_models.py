import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, library
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch import nn

import qphn
from qphn._utils.archive import read_archive, write_archive
from tests.reference import build_layer
from tests.simulation.test_exact import LIBRARY_CIRCUITS


class Custom(nn.Linear):
    pass


def make_phn(classical=None, **options):
    layer = qphn.QuantumLayer(
        qphn.reuploading(2, scaling="trainable", **options), SparsePauliOp(["XZ", "YI"], [0.3, 2])
    )
    return qphn.PHN(layer, classical or qphn.mlp(2, [4], 1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.qphn"


def test_load_restores_model_on_exact_simulator(path):
    tied = nn.Linear(3, 3)
    classical = nn.Sequential(
        tied,
        nn.BatchNorm1d(3),
        nn.LeakyReLU(0.3),
        tied,
        nn.Dropout(),
        nn.LayerNorm(3),
        nn.Linear(3, 1, bias=False),
    )
    model = qphn.PHN(make_phn().quantum, classical, quantum_features=[2, 0]).double()
    x = torch.rand(9, 3).double()
    qphn.fit(model, x, x[:, 0], 3)
    model.eval().quantum_weight.requires_grad_(False)
    qphn.save(qphn.with_backend(model, qphn.Aer(shots=5)), path)
    state = torch.get_rng_state()
    loaded = qphn.load(path)
    assert torch.equal(loaded(x), model(x)) and torch.equal(torch.get_rng_state(), state)
    assert [(n, w.requires_grad) for n, w in loaded.named_parameters()] == [
        (n, w.requires_grad) for n, w in model.named_parameters()
    ]


@pytest.mark.parametrize("name", LIBRARY_CIRCUITS)
def test_load_restores_library_circuits(name, path):
    layer = build_layer(LIBRARY_CIRCUITS[name]())
    x = torch.rand(2, layer.neural_network.num_inputs).double()
    qphn.save(layer, path)
    torch.testing.assert_close(qphn.load(path)(x), layer(x), rtol=0, atol=1e-12)


def test_load_keeps_parameter_order(path):
    circuit = library.efficient_su2(2, reps=1)
    layer = build_layer(
        circuit, input_params=circuit.parameters[:2][::-1], weight_params=circuit.parameters[2:][::-1]
    )
    qphn.save(layer, path)
    x = torch.rand(3, 2)
    assert torch.equal(qphn.load(path)(x), layer(x))


def test_load_into_requires_matching_model(path):
    model, x = make_phn(Custom(2, 1)), torch.rand(3, 2)
    qphn.save(model, path)
    with pytest.raises(ValueError, match=r"Custom.*into="):
        qphn.load(path)
    assert torch.equal(qphn.load(path, into=make_phn(Custom(2, 1)))(x), model(x))
    for other in (make_phn(), make_phn(Custom(2, 1), encoding="ry")):
        before = other(x)
        with pytest.raises(ValueError, match="does not fit"):
            qphn.load(path, into=other)
        assert torch.equal(other(x), before)


def test_load_rejects_damaged_file(path):
    qphn.save(make_phn(), path)
    content = path.read_bytes()
    flipped = [
        content[:k] + bytes([content[k] ^ 4]) + content[k + 1 :]
        for k in np.linspace(0, len(content) - 1, 60, dtype=int)
    ]
    for damaged in (b"", b"not a model", content[:-10], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"is damaged|not a model file|newer format version"):
            qphn.load(path)


def test_load_rejects_newer_version_and_other_kind(path):
    write_archive(path, "model", 99, {})
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        qphn.load(path)
    write_archive(path, "checkpoint", 1, {})
    with pytest.raises(ValueError, match="checkpoint file"):
        qphn.load(path)


def test_save_failure_keeps_old_file(path, monkeypatch):
    qphn.save(make_phn(), path)
    before = path.read_bytes()

    def raise_disk_full(_):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        qphn.save(make_phn(), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "architecture",
    [
        {"type": "Linear", "options": {"in_features": 10**6, "out_features": 10**6, "bias": True}},
        {
            "type": "Linear",
            "options": {"in_features": 10**6, "out_features": 10**6, "bias": True, "device": "cpu"},
        },
        {
            "type": "PHN",
            "options": {"outputs": 10**12, "quantum_features": None, "classical_features": None},
            "children": {name: {"type": "Identity", "options": {}} for name in ("quantum", "classical")},
        },
    ],
)
def test_load_allocates_nothing_for_declared_sizes(path, architecture):
    model = nn.Linear(1, 1) if architecture["type"] == "Linear" else qphn.PHN(nn.Identity(), nn.Identity(), 1)
    qphn.save(model, path)
    content = read_archive(path, "model", 1)
    content["module"]["architecture"] = architecture  # 4 TB, which the allocator would refuse
    write_archive(path, "model", 1, content)
    with pytest.raises(ValueError, match=r"weights do not match.*size mismatch"):
        qphn.load(path)


def test_load_names_missing_and_unexpected_weights(path):
    qphn.save(nn.Sequential(qphn.QuantumLayer(qphn.reuploading(2))), path)
    content = read_archive(path, "model", 1)
    content["module"]["state"]["0.other"] = content["module"]["state"].pop("0.weight")
    write_archive(path, "model", 1, content)
    with pytest.raises(ValueError, match=r"weights do not match.*0\.weight, 0\.other"):
        qphn.load(path)


def test_load_keeps_repeated_layer_as_one_module(path):
    layer = qphn.QuantumLayer(qphn.reuploading(2), ["IZ", "ZI"])
    model, x = nn.Sequential(nn.Unflatten(1, (3, 2)), layer, layer), torch.rand(4, 6)
    qphn.save(model, path)
    loaded = qphn.load(path)
    assert loaded[1] is loaded[2] and torch.equal(loaded(x), model(x))


def test_load_keeps_input_gradients(path):
    qphn.save(qphn.QuantumLayer(qphn.reuploading(1), input_gradients=False), path)
    assert not qphn.load(path).neural_network.input_gradients


def test_load_keeps_cancelled_parameter_box_and_loop(path):
    circuit, x, w = QuantumCircuit(1), Parameter("x"), Parameter("w")
    with circuit.box():
        circuit.ry(0 * x + w, 0)
    with circuit.for_loop(range(3)) as index:
        circuit.ry(index * x, 0)
    qphn.save(qphn.QuantumLayer(circuit, initial_weights=[0.5]), path)
    assert qphn.load(path)(torch.tensor([[0.2]])).item() == pytest.approx(np.cos(0.5 + 3 * 0.2))


@pytest.mark.parametrize(
    "measurement",
    [
        qphn.Probabilities([1, 0]),
        qphn.Probabilities(interpret=lambda outcome: outcome.bit_count() % 2),
        qphn.Probabilities([0, 1], lambda outcome: divmod(outcome, 2), (2, 2)),
        SparseObservable("0" * 8),
    ],
)
def test_load_keeps_measurement(path, measurement):
    layer, x = qphn.QuantumLayer(qphn.reuploading(8, 1), measurement), torch.rand(3, 1)
    qphn.save(layer, path)
    assert torch.equal(qphn.load(path)(x), layer(x))


def test_load_keeps_amplitude_encoding(path):
    circuit = raw_feature_vector(4).compose(library.real_amplitudes(2))
    layer, x = qphn.QuantumLayer(circuit), torch.rand(3, 4)
    qphn.save(layer, path)
    torch.testing.assert_close(qphn.load(path)(x), layer(x))
