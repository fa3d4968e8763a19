import errno
import itertools
import os
import sys

import pytest

from qphn._utils.directories import replace_files

OLD = {"model": b"old", "periods": b"old", "report": b"old"}
NEW = dict.fromkeys(OLD, b"new")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(params=[{}, {"notes": b"unrelated"}], ids=["results only", "with other files"])
def other_files(request):
    return request.param


@pytest.fixture
def directory(tmp_path, other_files):
    (directory := tmp_path / "results").mkdir(mode=0o750)
    for name, data in (OLD | other_files).items():
        (directory / name).write_bytes(data)
    return directory


def test_replace_files_keeps_modes_and_other_files(directory, other_files):
    (directory / "model").chmod(0o600)
    replace_files(directory, NEW)
    assert read_files(directory) == NEW | other_files
    assert [path.stat().st_mode & 0o777 for path in (directory, directory / "model")] == [0o750, 0o600]
    assert list(directory.parent.iterdir()) == [directory]


def test_replace_files_writes_through_symlink(directory, tmp_path):
    (directory / "model").rename(tmp_path / "target")
    (directory / "model").symlink_to(tmp_path / "target")
    replace_files(directory, NEW)
    assert (directory / "model").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"


@pytest.mark.parametrize("function_name", ["fsync", "replace"])
@pytest.mark.parametrize("failing_call", [0, 1, 2])
def test_replace_files_keeps_old_files_on_full_disk(
    directory, other_files, monkeypatch, function_name, failing_call
):
    function, call_indices = getattr(os, function_name), itertools.count()

    def fail_once(*arguments):
        if next(call_indices) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*arguments)

    monkeypatch.setattr(os, function_name, fail_once)
    with pytest.raises(OSError, match="No space"):
        replace_files(directory, NEW)
    assert read_files(directory) == OLD | other_files
    assert list(directory.parent.iterdir()) == [directory]


def test_replace_files_never_mixes_versions(directory, other_files, monkeypatch):
    """The state after each rename or deletion is what a killed process would leave."""
    states = []

    def record_state(function):
        def call_and_record(*arguments):
            function(*arguments)
            states.append({name: data for name, data in read_files(directory).items() if name in OLD})

        return call_and_record

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, record_state(getattr(os, name)))
    replace_files(directory, NEW)
    assert (states[0], states[-1]) == (OLD, NEW)
    assert all(len(set(state.values())) <= 1 for state in states)
    if not other_files and sys.platform == "linux":
        assert all(state in (OLD, NEW) for state in states)
