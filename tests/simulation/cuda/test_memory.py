import pytest
import torch

from qphn.simulation.cuda import memory
from qphn.simulation.cuda.memory import ChunkPlan, RowCost, plan_chunks

MIB, DEVICE = 1 << 20, torch.device("cuda", 0)
COST = RowCost(row_count=2, tape_bytes=8 * MIB, total_bytes=16 * MIB)


def test_plan_chunks_for_a_small_job_does_not_read_the_free_memory(monkeypatch):
    monkeypatch.delattr(memory, "get_available_bytes")
    assert plan_chunks(31, COST, 19, DEVICE) == ChunkPlan(31, 1)


@pytest.mark.parametrize(
    ("available_mib", "expected"),
    [(16, ChunkPlan(2, 0)), (640, ChunkPlan(40, 1)), (4096, ChunkPlan(128, 3)), (65536, ChunkPlan(128, 63))],
)
def test_plan_chunks_keeps_chunks_and_tapes_within_the_available_memory(monkeypatch, available_mib, expected):
    monkeypatch.setattr(memory, "get_available_bytes", lambda _: available_mib * MIB)
    assert plan_chunks(100_000, COST, 19, DEVICE) == expected


def test_plan_chunks_refuses_a_state_that_does_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda _: 10 << 30)
    with pytest.raises(ValueError, match=r"30 qubits.* needs 16.0 GiB, but 10.0 GiB are free on cuda:0"):
        plan_chunks(1, RowCost(1, 8 << 30, 16 << 30), 30, DEVICE)
