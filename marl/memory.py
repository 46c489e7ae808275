"""Refuses, before any work is done, what cannot fit in memory."""

from collections.abc import Mapping

from marl.errors import MarlError
from marl.machine import available_memory


def require_memory(needs: Mapping[str, float]) -> None:
    """`needs` gives the bytes that each setting accounts for."""
    if (needed := sum(needs.values())) > (total := available_memory()):
        largest = max(needs, key=needs.__getitem__)
        raise MarlError(
            f"this run needs {needed / 1e9:,.1f} GB of memory, and the machine has "
            f"{total / 1e9:.1f} GB; the largest part is {needs[largest] / 1e9:,.1f} GB "
            f"for {largest}"
        )
