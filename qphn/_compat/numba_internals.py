"""The undocumented compiler options, dispatcher methods and code generation helpers of numba."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils

get_or_insert_function = cgutils.get_or_insert_function
pack_struct = cgutils.pack_struct
unpack_tuple = cgutils.unpack_tuple


def jit_without_runtime(*, is_internal: bool, **options: bool) -> Callable[..., Any]:
    """Return ``numba.njit`` without reference counting, so that the function cannot allocate.

    Args:
        is_internal: Whether only compiled code calls the function, so that it needs no Python wrapper.
        options: Documented options of ``numba.njit``.
    """
    return functools.partial(
        numba.njit,
        _nrt=False,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=is_internal,
        error_model="numpy",
        **options,
    )


def wrap_compilation(dispatcher: Any, decorator: Callable[..., Any]) -> None:
    """Apply ``decorator`` to the method by which ``dispatcher`` compiles a signature or loads it."""
    dispatcher.compile = decorator(dispatcher.compile)


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the machine code on disk under the function's qualified name, if any directory is writable."""
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the pointer to the first element of ``array``."""
    return context.make_array(array_type)(context, builder, array).data
