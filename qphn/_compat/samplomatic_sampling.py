"""``Samplex.sample`` without its thread pool.

It starts a pool in every call, and hands each small node to it. Local mode calls it once for each circuit, so
that took most of the time. This is the same code with the same random draws, given an executor that runs
tasks inline.
"""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from types import FunctionType
from typing import Any

from samplomatic.samplex import Samplex


class _InlineExecutor(Executor):
    def __init__(self, max_workers: int | None = None) -> None:
        pass

    def submit[Result](self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(function(*args, **kwargs))
        return future


sample_inline = FunctionType(
    Samplex.sample.__code__,
    Samplex.sample.__globals__ | {"ThreadPoolExecutor": _InlineExecutor, "wait_with_raise": list},
    argdefs=Samplex.sample.__defaults__,
    kwdefaults=Samplex.sample.__kwdefaults__,
)
