"""Atomic file writes."""

import contextlib
import os
import stat
import uuid
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes) -> None:
    """Write ``data`` to a temporary file beside ``path``, flush it to disk, and rename it to ``path``.

    A symlink is followed and kept. An existing file keeps its mode and, where permitted, its owner and group.
    A pipe or a device, such as ``/dev/stdout``, cannot be replaced, so it is written directly.
    """
    try:
        existing = Path(path).stat()
    except FileNotFoundError:
        existing = None
    if existing is not None and not stat.S_ISREG(existing.st_mode):
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.touch(0o666 if existing is None else 0o600, exist_ok=False)
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if existing is not None:
            _copy_permissions(existing, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    if os.name == "posix":
        with contextlib.suppress(OSError):  # only root may change the owner, so the group is set first
            os.chown(path, -1, source.st_gid)
            os.chown(path, source.st_uid, -1)
    path.chmod(stat.S_IMODE(source.st_mode))
