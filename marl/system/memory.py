"""Checks that a run will fit in memory, before any work is done."""

import os
from collections.abc import Mapping

from marl.errors import MarlError
from marl.system.machine import available_memory, process_memory

JOBS_ON_MACHINE = "MARL_JOBS_ON_MACHINE"  # set by a sweep: how many runs share the memory


def require_memory(needs: Mapping[str, float], advice: str = "") -> float:
    """Raise a MarlError if a run needs more memory than it may use, or return the bytes to spare.

    `needs` maps each use of memory, usually named by the config key that sizes it, to its bytes.
    The error message names the largest use, and ends with `advice`.
    """
    text = os.environ.get(JOBS_ON_MACHINE, "")
    jobs = max(int(text), 1) if text.isdecimal() else 1
    if (needed := sum(needs.values())) > (
        total := min(available_memory() // jobs, process_memory())
    ):
        largest = max(needs, key=needs.__getitem__)
        each = f" for each of {jobs} jobs (see --jobs)" if jobs > 1 else ""
        ending = f". {advice}" if advice else ""
        raise MarlError(
            f"this run needs {needed / 1e9:,.1f} GB of memory, and the machine has "
            f"{total / 1e9:.1f} GB{each}; the largest part is {needs[largest] / 1e9:,.1f} GB "
            f"for {largest}{ending}"
        )
    return total - needed
