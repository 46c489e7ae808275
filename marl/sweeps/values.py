"""Turns what a sweep's grid gives for one key into a list of plain Python values."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel

from marl.config.section import plain_word
from marl.errors import MarlError

MAX_RUNS = 10_000


def list_values(key: str, given: Any) -> list[Any]:
    """List the values that a sweep's grid gives `key`, with numpy numbers as Python numbers.

    `given` may be any iterable. A string, a dict or a scalar counts as one value.
    """
    is_matrix = getattr(given, "ndim", 0) > 1 and plain_word(key).startswith("env.kwargs.")
    if is_matrix or isinstance(given, str | bytes | Mapping | BaseModel):
        return [_plain(given)]
    try:
        items = iter(given)
    except TypeError:
        return [_plain(given)]
    values = [_plain(value) for value in islice(items, MAX_RUNS + 1)]  # it may have no end
    if not 1 <= len(values) <= MAX_RUNS:
        amount = "more values than that" if values else "no values"
        raise MarlError(f"a sweep has from 1 to {MAX_RUNS:,} runs, and '{key}' has {amount}")
    if not isinstance(given, set | frozenset):
        return values
    # A set's own order changes from one process to the next.
    return sorted(values, key=None if all(isinstance(x, int | float) for x in values) else str)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
