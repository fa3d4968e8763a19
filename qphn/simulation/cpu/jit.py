"""The decorators that compile kernels. Each function compiles on its first call."""

import contextlib
import functools
import gc
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from qphn._compat.numba_internals import enable_disk_cache, jit_without_runtime, wrap_compilation

_SOURCE_ROOT = Path(__file__).parents[3]
_IMPORT_PATTERN = re.compile(
    rb"^(?:lazy )?(?:from|import) (qphn[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE
)

# Functions that only compiled code calls. `jit_inline` merges the function into each caller.
jit_internal: Callable[..., Any] = jit_without_runtime(is_internal=True)
jit_inline: Callable[..., Any] = jit_without_runtime(is_internal=True, forceinline=True)
# Constant flags. numba would compile a function once for each of the literals True and False.
TRUE: Any = np.True_
FALSE: Any = np.False_


def jit_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile an entry point that releases the GIL, and cache it on disk."""
    # numba invalidates its cache only when the entry point's own file changes.
    function.__qualname__ += f"_{compute_source_digest(Path(function.__code__.co_filename))}"
    dispatcher = jit_without_runtime(is_internal=False, nogil=True)(function)
    wrap_compilation(dispatcher, _disable_gc())
    enable_disk_cache(dispatcher)
    return dispatcher


def compute_source_digest(path: Path, source_root: Path = _SOURCE_ROOT) -> str:
    """Return a digest of the module at ``path`` and of the qphn modules that it imports, transitively."""
    digests: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        if (module_path := pending.pop()) not in digests:
            digests[module_path], imported_paths = _scan_module(module_path, source_root)
            pending += imported_paths
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()[:16]


@functools.cache
def _scan_module(path: Path, source_root: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of one module's source, and the paths of the qphn modules that it imports."""
    source, imported_paths = path.read_bytes(), []
    for module, names in _IMPORT_PATTERN.findall(source):
        stem = source_root.joinpath(*module.decode().split("."))
        if stem.is_dir():  # the imported names are modules of this package
            imported_paths += [stem / f"{name.decode()}.py" for name in re.findall(rb"\w+", names)]
        else:
            imported_paths.append(stem.with_suffix(".py"))
    return hashlib.sha256(source).digest(), [path for path in imported_paths if path.exists()]


@contextlib.contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable garbage collection. numba's allocations would trigger scans of all of torch's objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
