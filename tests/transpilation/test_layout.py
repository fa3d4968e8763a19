import pytest
from qiskit import transpile

import qphn
from qphn.circuits.gates import list_gates
from qphn.circuits.lowering import lower_circuit
from qphn.transpilation.layout import transpile_for_target
from qphn.transpilation.scheduling import schedule_gates
from tests.reference import build_circuit


@pytest.fixture(scope="module", params=["fake_manila", "fake_sherbrooke", "fake_kingston"])
def target(request):
    return qphn.fake_device(request.param).target


def test_transpile_for_target_is_deterministic(target):
    circuit, _ = lower_circuit(qphn.reuploading(4, entanglement="full"))
    assert transpile_for_target(circuit, target) == transpile_for_target(circuit, target)


def test_transpile_for_target_keeps_swaps(target):
    circuit, _ = lower_circuit(build_circuit(2, ("ry", 1e-6, 0), ("swap", 0, 1)))
    assert transpile_for_target(circuit, target).circuit.num_nonlocal_gates() == 3


def test_schedule_gates_returns_the_duration_that_qiskit_estimates(target):
    circuit = transpile(qphn.reuploading(3), target=target, seed_transpiler=0)
    assert schedule_gates(list_gates(circuit), target)[1] == pytest.approx(
        circuit.estimate_duration(target), rel=1e-6
    )
