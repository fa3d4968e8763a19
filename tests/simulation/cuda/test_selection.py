import pytest
import torch
from qiskit.quantum_info import SparsePauliOp

import qphn
from qphn.circuits.lowering import lower_circuit
from qphn.execution.estimate import ExecutionConfig
from qphn.simulation.cuda import selection

DEVICE = torch.device("cuda", 0)


def select_engine(num_qubits, layers, backend=None, device=DEVICE):
    backend, circuit = backend or qphn.Simulator(), qphn.reuploading(num_qubits, layers=layers)
    executable = backend.compile(lower_circuit(circuit)[0], [SparsePauliOp("Z" * num_qubits)])
    return type(executable.select_method(ExecutionConfig(backend.shots, device=device))).__name__


@pytest.mark.parametrize(
    ("num_qubits", "layers", "expected"),
    [
        (4, 3, "CudaExpectations"),
        (12, 1, "CudaExpectations"),  # the CPU would use a tensor network, which saves too little
        (28, 8, "CudaExpectations"),
        (24, 1, "ExactExpectations"),
        (60, 1, "ExactExpectations"),
    ],
)
def test_select_method_uses_the_gpu_unless_a_tensor_network_is_cheaper(
    monkeypatch, num_qubits, layers, expected
):
    pytest.importorskip("triton")
    monkeypatch.setattr(selection, "supports_triton", lambda _: True)
    monkeypatch.setattr("qphn.execution.memory.get_memory_limit", lambda: 1 << 36)
    assert select_engine(num_qubits, layers) == expected


def test_select_method_uses_the_cpu_for_shots_and_for_other_devices(monkeypatch):
    monkeypatch.setattr(selection, "supports_triton", lambda _: True)
    assert select_engine(3, 1, qphn.Simulator(shots=10)) != "CudaExpectations"
    assert select_engine(3, 1, device=torch.device("mps")) == "ExactExpectations"


def test_select_method_uses_the_cpu_without_triton(monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda _: None)
    monkeypatch.setattr(selection, "supports_triton", selection.supports_triton.__wrapped__)
    assert select_engine(3, 1) == "ExactExpectations"


def test_supports_triton_rejects_a_gpu_before_ampere(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert not selection.supports_triton.__wrapped__(DEVICE)
