import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit

import qphn
from tests.reference import build_layer


@pytest.mark.parametrize(("amplitude", "phase"), [(1, 0), (0.4, 2.0), (0.05, -1.0)])
def test_reuploading_with_one_layer_fits_any_sine(amplitude, phase):
    layer, x = build_layer(qphn.reuploading(1)), np.linspace(-3, 3, 20)
    optimizer = torch.optim.LBFGS(layer.parameters(), line_search_fn="strong_wolfe", tolerance_change=0)
    assert qphn.fit(layer, x, amplitude * np.sin(x + phase), 10, optimizer=optimizer).loss[-1] < 1e-10


def list_encodings(circuit, gate="rx"):
    return [(circuit.find_bit(i.qubits[0]).index, str(i.params[0])) for i in circuit.data if i.name == gate]


def test_reuploading_chunks_or_repeats_features():
    assert list_encodings(qphn.reuploading(2, 3, layers=2)) == [(0, "x[0]"), (1, "x[1]"), (0, "x[2]")] * 2
    assert list_encodings(qphn.reuploading(3, 2)) == [(0, "x[0]"), (1, "x[1]"), (2, "x[0]")]


@pytest.mark.parametrize(
    ("options", "highest", "step"),
    [({}, 3, 1), ({"scaling": "exponential"}, 13, 1), ({"scale": 0.5}, 1.5, 0.5)],
)
def test_reuploading_scaling_sets_the_frequencies(options, highest, step):
    frequencies = qphn.spectrum(build_layer(qphn.reuploading(1, 1, 3, **options))).frequencies[:, 0]
    assert frequencies.tolist() == np.arange(-highest, highest + step, step).tolist()


def test_reuploading_adds_a_trainable_scale_for_each_encoding():
    circuit = qphn.reuploading(2, 2, 3, scaling="trainable")
    assert circuit.num_parameters == qphn.reuploading(2, 2, 3).num_parameters + 6


@pytest.mark.parametrize(("entanglement", "pairs"), [("ring", 4), ("linear", 3), ("full", 6)])
def test_reuploading_entangles_the_requested_pairs(entanglement, pairs):
    circuit = qphn.reuploading(4, entangler="cz", entanglement=entanglement, encoding="ry", barriers=True)
    assert type(circuit) is QuantumCircuit
    assert circuit.count_ops() == {"rz": 16, "ry": 12, "cz": pairs, "barrier": 2}
    assert "Ry(x[3])" in str(circuit.draw(fold=-1))


@pytest.mark.parametrize("option", [{"layers": 0}, {"encoding": "h"}, {"entangler": "x"}, {"scaling": "big"}])
def test_reuploading_names_invalid_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        qphn.reuploading(2, **option)
