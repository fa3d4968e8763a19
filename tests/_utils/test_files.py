import os
import stat

import pytest

from qphn._utils.files import write_atomically


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_write_atomically_keeps_mode(tmp_path, mode):
    (path := tmp_path / "file").write_bytes(b"old")
    path.chmod(mode)
    write_atomically(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", mode)


def test_write_atomically_applies_umask_to_new_file(tmp_path):
    (tmp_path / "reference").write_bytes(b"")
    write_atomically(tmp_path / "directory" / "file", b"")
    assert (tmp_path / "directory" / "file").stat().st_mode == (tmp_path / "reference").stat().st_mode


@pytest.mark.parametrize("target_exists", [True, False])
def test_write_atomically_follows_symlink(tmp_path, target_exists):
    (tmp_path / "directory").mkdir()
    target, link = tmp_path / "directory" / "file", tmp_path / "link"
    if target_exists:
        target.write_bytes(b"old")
    link.symlink_to("directory/file")
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_write_atomically_writes_into_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(path, b"data")
        assert reader.read() == b"data" and path.is_fifo()
