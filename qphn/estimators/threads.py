"""The BLAS threads of a fit."""

import contextlib
import functools
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_get_controller = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread. A fit's matrices are narrow, and on two cores two threads took twice as long."""
    with _get_controller().limit(limits=1, user_api="blas"):
        yield
