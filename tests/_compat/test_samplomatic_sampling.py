import threading

import numpy as np
import samplomatic
from qiskit import QuantumCircuit

from qphn._compat.samplomatic_sampling import sample_inline


def test_sample_inline_matches_sample_and_starts_no_thread(monkeypatch):
    circuit = QuantumCircuit(2, 2)
    with circuit.box([samplomatic.Twirl()]):
        circuit.cx(0, 1)
    with circuit.box([samplomatic.Twirl()]):
        circuit.measure([0, 1], [0, 1])
    _, samplex = samplomatic.build(circuit)
    expected = samplex.sample(samplex.inputs(), 5, rng=0)
    monkeypatch.delattr(threading.Thread, "start")
    np.testing.assert_equal(dict(sample_inline(samplex, samplex.inputs(), 5, rng=0)), dict(expected))
