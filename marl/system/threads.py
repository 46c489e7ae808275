"""Spreads work that releases the GIL over a few threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

MAX_THREADS = 8  # more would only queue for the interpreter
_Item = TypeVar("_Item")


def for_each(function: Callable[[_Item], None], items: Sequence[_Item], threads: int) -> None:
    """Call `function` on each of `items`, in no set order, on up to `threads` threads.

    All the threads have ended when this returns, so the process can safely fork afterwards.
    """

    def work() -> None:
        for item in waiting:
            function(item)

    waiting, helpers = iter(items), min(threads, len(items), MAX_THREADS) - 1
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        shares = [pool.submit(work) for _ in range(helpers)]
        work()
    for share in shares:
        share.result()
