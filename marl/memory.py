"""Refuses, before any work is done, what cannot fit in memory."""

from pathlib import Path

import psutil

from marl.errors import MarlError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(needed: int, what: str) -> None:
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).is_file()]
    total = min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])
    if needed > total:
        raise MarlError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:.1f} GB"
        )
