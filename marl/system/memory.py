"""Checks that a run will fit in memory, before any work is done."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import psutil

from marl.errors import MarlError
from marl.system.machine import available_memory, process_memory

JOBS_ON_MACHINE = "MARL_JOBS_ON_MACHINE"  # set by a sweep: how many runs share the memory
SURE_BYTES = 10**6  # less than Python itself takes, and so not worth reading the limits for


def require_memory(needs: Mapping[str, float], advice: str = "") -> None:
    """Raise a MarlError if a run needs more memory than it may use.

    `needs` maps each use of memory, usually named by the config key that sizes it, to its bytes.
    The error message names the largest use, and ends with `advice`.
    """
    if not fits_in_memory(needs):
        largest, jobs = max(needs, key=needs.__getitem__), _jobs()
        each = f" for each of {jobs} jobs (see --jobs)" if jobs > 1 else ""
        ending = f". {advice}" if advice else ""
        raise MarlError(
            f"this run needs {sum(needs.values()) / 1e9:,.1f} GB of memory, and the machine has "
            f"{usable_bytes() / 1e9:.1f} GB{each}; the largest part is "
            f"{needs[largest] / 1e9:,.1f} GB for {largest}{ending}"
        )


def fits_in_memory(needs: Mapping[str, float]) -> bool:
    """Whether `require_memory` would accept `needs`, the bytes for each use of memory."""
    return (needed := sum(needs.values())) <= SURE_BYTES or needed <= usable_bytes()


@contextmanager
def allocation_limit() -> Iterator[None]:
    """A context in which allocating more than the memory raises MemoryError at once.

    Linux would otherwise grant the request, and kill the process once it had filled the memory.
    """
    if not hasattr(psutil, "RLIMIT_AS"):
        yield
        return
    process = psutil.Process()
    (_, most), held = (before := process.rlimit(psutil.RLIMIT_AS)), process.memory_info()
    limit = min(held.vms - held.rss + usable_bytes(), process_memory())
    process.rlimit(psutil.RLIMIT_AS, (int(limit), most))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def usable_bytes() -> float:
    """The memory that this run may use: its share of the machine's, within any `ulimit`."""
    return min(available_memory() // _jobs(), process_memory())


def _jobs() -> int:
    text = os.environ.get(JOBS_ON_MACHINE, "")
    return max(int(text), 1) if text.isdecimal() else 1
