"""Temporary signal handlers, which are undone in any child process that an RL environment forks."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_DISPLACED: dict[int, Any] = {}  # the handlers that were there before marl's


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], object] | int) -> Iterator[None]:
    """Install a signal `handler` for the `with` block, and restore the old handlers afterwards.

    `numbers` are the signals to handle, such as `signal.SIGINT`.
    """
    before = {number: signal.signal(number, handler) for number in numbers}
    first = {number: found for number, found in before.items() if number not in _DISPLACED}
    _DISPLACED.update(first)
    try:
        yield
    finally:
        for number, found in before.items():
            signal.signal(number, found)
        for number in first:
            _DISPLACED.pop(number, None)


@contextmanager
def held_back(numbers: Iterable[int]) -> Iterator[None]:
    """Delay delivery of the signals `numbers` until the `with` block ends.

    A process started inside the block begins with those signals blocked too.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _restore_in_child() -> None:
    for number, handler in _DISPLACED.items():
        signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _DISPLACED)
    _DISPLACED.clear()


if hasattr(os, "register_at_fork"):
    # Held back over the fork, or a `terminate()` straight after it would still meet our handler.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _DISPLACED),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _DISPLACED),
        after_in_child=_restore_in_child,
    )


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in the yielded list, so that training can save before it stops.

    A second Ctrl-C stops at once.
    """
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    with handling((signal.SIGINT, signal.SIGTERM) if is_main else (), note):
        yield received
