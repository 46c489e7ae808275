"""Refuses, before any work is done, what cannot fit in memory."""

from marl.errors import MarlError
from marl.machine import available_memory


def require_memory(needed: int, what: str) -> None:
    if needed > (total := available_memory()):
        raise MarlError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:.1f} GB"
        )
