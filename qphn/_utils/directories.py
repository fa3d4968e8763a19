"""Replace several files of a directory together, so that old and new versions never stand side by side."""

import contextlib
import ctypes
import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

from qphn._utils.files import write_atomically

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # also the value of RENAME_SWAP on macOS


def replace_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write ``contents`` to files in ``directory``. After an exception, all of the old files are unchanged.

    A directory with no other entries is replaced in one system call, which also withstands ``SIGKILL``.
    Otherwise the old files are moved aside before the first new one is moved in: a process that is killed
    between those renames leaves some files under hidden names, but never a mix of versions.
    File modes and symbolic links are preserved.
    """
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    if not (_is_exchangeable(directory, contents) and _replace_directory(directory, contents)):
        _replace_each_file(directory, contents)


def _is_exchangeable(directory: Path, contents: Mapping[str, bytes]) -> bool:
    return (
        sys.platform in ("linux", "darwin")
        and all(path.name in contents and path.is_file(follow_symlinks=False) for path in directory.iterdir())
        and directory != Path.cwd()  # the user's shell would be left in a deleted directory
        and os.access(directory, os.W_OK)
        and os.access(directory.parent, os.W_OK)
    )


def _replace_directory(directory: Path, contents: Mapping[str, bytes]) -> bool:
    """Exchange ``directory`` with a new one. Return ``False`` if the file system cannot."""
    staging_directory = _make_temporary_path(directory)
    staging_directory.mkdir(mode=0o700)
    try:
        for name, data in contents.items():
            _stage_file(staging_directory / name, data, directory / name)
        shutil.copymode(directory, staging_directory)
        return _exchange_paths(staging_directory, directory)
    finally:
        for name in contents:
            (staging_directory / name).unlink(missing_ok=True)
        staging_directory.rmdir()


def _exchange_paths(first: Path, second: Path) -> bool:
    libc = ctypes.CDLL(None)
    try:
        exchange = libc.renameatx_np if sys.platform == "darwin" else libc.renameat2
    except AttributeError:
        return False
    return exchange(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _replace_each_file(directory: Path, contents: Mapping[str, bytes]) -> None:
    targets = {(directory / name).resolve(): data for name, data in contents.items()}
    staged_paths = {target: _make_temporary_path(target) for target in targets}
    backup_paths = {target: _make_temporary_path(target) for target in targets if target.is_file()}
    renames = [*backup_paths.items(), *((staged, target) for target, staged in staged_paths.items())]
    with contextlib.ExitStack() as rollback:
        for target, data in targets.items():
            rollback.callback(staged_paths[target].unlink, missing_ok=True)
            _stage_file(staged_paths[target], data, target)
        for source, destination in renames:
            source.replace(destination)
            rollback.callback(destination.replace, source)
        rollback.pop_all()
    for backup_path in backup_paths.values():
        backup_path.unlink()


def _stage_file(path: Path, data: bytes, target: Path) -> None:
    write_atomically(path, data)
    if target.is_file():
        shutil.copymode(target, path)


def _make_temporary_path(sibling: Path) -> Path:
    return sibling.with_name(f".{sibling.name[:100]}.{uuid.uuid4().hex}.tmp")
