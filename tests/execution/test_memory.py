import psutil
import pytest

from qphn.execution import memory


@pytest.fixture(autouse=True)
def disable_limit_cache(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", memory.get_memory_limit.__wrapped__)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 2**30}),
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": 2**30}),
        ("5:cpu:/x\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": 2**30}),
    ],
    ids=["v2", "v2 ancestor", "v1"],
)
def test_check_memory_uses_the_cgroup_limit(membership, files, tmp_path, monkeypatch):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.get_memory_limit() == 2**29
    memory.check_memory(24, noisy=False)
    with pytest.raises(ValueError, match=r"25 qubits.*at most 24"):
        memory.check_memory(25, noisy=False)


def test_get_memory_limit_is_half_of_the_machine_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "missing")
    assert memory.get_memory_limit() == psutil.virtual_memory().total // 2
