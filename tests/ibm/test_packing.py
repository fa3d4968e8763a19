"""Copies of a circuit side by side on one device."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.transpiler import InstructionProperties

import qphn
from tests.loopback import DEVICE


def build_rotation_layer(backend=None):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x") + Parameter("w"), 0)
    return qphn.QuantumLayer(circuit, initial_weights=[0], backend=backend, dtype=torch.float64)


def build_device_with_readout_errors(errors):
    """Manila's qubits form a line, so its copies of one qubit are on 0, 2 and 4."""
    device = qphn.fake_device("fake_manila")
    for qubit, error in enumerate(errors):
        device.target.update_instruction_properties("measure", (qubit,), InstructionProperties(1e-6, error))
    return device


@pytest.mark.parametrize(("qubit_count", "minimum_ratio"), [(1, 40), (2, 20), (4, 10)])
def test_auto_selects_good_spaced_qubits_and_divides_price(qubit_count, minimum_ratio):
    layer = qphn.QuantumLayer(qphn.reuploading(qubit_count, 1, entanglement="linear"))
    device = qphn.fake_device("fake_kingston")
    plan = qphn.jobs.plan(layer, np.arange(2000), device, resilience=1, copies="auto")
    assert plan.unpacked.qpu_seconds > minimum_ratio * plan.qpu_seconds and len(plan.qubits) == plan.copies
    assert max(device.target["measure"][qubit,].error for layout in plan.qubits for qubit in layout) <= 0.03
    distances = device.coupling_map.distance_matrix
    assert min(distances[np.ix_(a, b)].min() for a, b in itertools.combinations(plan.qubits, 2)) >= 2


def test_default_plan_is_unpacked_and_shows_packed_price():
    default, packed = (
        qphn.jobs.plan(build_rotation_layer(), np.arange(100), "fake_manila", copies=n) for n in (1, "auto")
    )
    assert (default.copies, default.packed, default.unpacked) == (1, packed.packed, packed.unpacked)
    assert default.to_frame()["way"].tolist() == ["direct", "spectral", "direct, packed"]


def test_readout_and_error_bars_are_those_of_each_copy():
    flip_rates = np.array([0.01, 0.1, 0.2])
    device = build_device_with_readout_errors([0.01, 0.4, 0.1, 0.4, 0.2])
    x = 1e-9 * torch.arange(30, dtype=torch.float64)[:, None]
    raw, mitigated = (
        build_rotation_layer(qphn.Runtime(device, 20_000, resilience=n, copies=3, seed=0)) for n in (0, 1)
    )
    assert raw(x).detach().reshape(10, 3).mean(0) == pytest.approx(1 - 2 * flip_rates, abs=0.01)
    assert mitigated(x).detach().reshape(10, 3).mean(0) == pytest.approx(np.ones(3), abs=0.04)
    errors = qphn.standard_error(mitigated, x + math.pi / 2).reshape(10, 3)
    assert errors[0] == pytest.approx(1 / (1 - 2 * flip_rates) / 20_000**0.5, rel=0.01)


def test_both_shifts_of_an_angle_run_on_one_copy(server):
    server.at_once = True
    layer = build_rotation_layer(qphn.Runtime(DEVICE, 4000, 100, copies=2))
    x = torch.linspace(0, 3, 7, dtype=torch.float64)[:, None]
    layer(x).sum().backward()
    assert layer.weight.grad.item() == pytest.approx(-x.sin().sum().item(), abs=4 * (7 / 8000) ** 0.5)
    slots = server.jobs[1].program.items[0].samplex_arguments["parameter_values"]
    assert slots[::2] - slots[1::2] == pytest.approx(np.full((4, 2), math.pi))


def test_packed_circuit_with_several_bases_and_extrapolation_matches_exact_values(server):
    server.at_once, server.device_names = True, ["ibm_kingston"]
    exact = qphn.QuantumLayer(qphn.reuploading(2), ["XX", {"IZ": 0.5, "ZY": 0.5, "II": 1}])
    x = 6 * torch.rand(11, 2)
    backend = qphn.Runtime("ibm_kingston", 2048, 100, resilience=2, copies=4)
    assert torch.allclose(qphn.with_backend(exact, backend)(x), exact(x), atol=0.1)
    assert backend.usage == (11 * 3 * 3, (11 * 3 * 3 + 4) * 2048)


def test_unpacked_rows_detect_crosstalk(server):
    def run_with_crosstalk(serve):
        answer, program = serve(), server.jobs[0].program
        program.items[0].samplex_arguments["parameter_values"][:] += 0.3
        server.run_job(server.jobs[0], program)
        return answer

    server.add_fault("POST /jobs", run_with_crosstalk)
    with pytest.warns(RuntimeWarning, match="use fewer copies"):
        build_rotation_layer(qphn.Runtime(DEVICE, 4000, 100, copies=2))(1 + torch.rand(10, 1))


def test_journal_decodes_stored_packing_after_calibration_changes(tmp_path):
    x, outputs = torch.linspace(0, 3, 12, dtype=torch.float64)[:, None], []
    for errors in ([0.01, 0.4, 0.01, 0.4, 0.01], [0.4, 0.01, 0.4, 0.01, 0.4]):
        backend = qphn.Runtime(build_device_with_readout_errors(errors), copies="auto", journal=tmp_path)
        outputs.append(build_rotation_layer(backend)(x))
    assert torch.equal(*outputs) and torch.allclose(outputs[0], x.cos(), atol=0.1)
    (partition,) = json.loads((tmp_path / "journal.json").read_text())["partitions"].values()
    assert sorted(partition["qubits"]) == [[0], [2], [4]]
