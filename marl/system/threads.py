"""Spreads work that releases the GIL over a few threads, and keeps numpy's own to one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from marl.process import Setting, applied

MAX_THREADS = 8  # more would only queue for the interpreter
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_on_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> list[_Result]:
    """Call `function` on each of `items`, on up to `threads` threads, and list the results.

    All the threads have ended when this returns, so the process can safely fork afterwards.
    """

    def work() -> None:
        for index in waiting:
            results[index] = function(items[index])

    results: dict[int, _Result] = {}
    waiting, helpers = iter(range(len(items))), min(threads, len(items), MAX_THREADS) - 1
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        shares = [pool.submit(work) for _ in range(helpers)]
        work()
    for share in shares:
        share.result()
    return [results[index] for index in range(len(items))]


def one_blas_thread() -> AbstractContextManager[None]:
    """A context in which numpy multiplies matrices on the calling thread alone.

    BLAS's own threads gain nothing on small matrices, and spin on cores that other processes need.
    """
    return applied(*_blas_settings())


@cache
def _blas_settings() -> list[Setting]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [Setting(blas.get_num_threads, blas.set_num_threads, 1) for blas in libraries]
