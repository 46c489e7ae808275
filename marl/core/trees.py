"""Converts nested dicts and lists of arrays to JSON plus a flat dict of arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_ARRAY = "$array"


def extract_arrays(node: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return a copy of nested dicts and lists in which each array is replaced by a reference.

    `node` is the structure to copy. The arrays are added to the dict `arrays`, keyed by their paths
    in it, such as "NAME/weights/0", where NAME is `name`.
    """
    if isinstance(node, np.ndarray):
        while name in arrays:  # keys may hold slashes too
            name += "'"
        arrays[name] = np.asarray(node, order="C")
        return {_ARRAY: name}
    if isinstance(node, dict):
        return {key: extract_arrays(child, f"{name}/{key}", arrays) for key, child in node.items()}
    if isinstance(node, list):
        return [extract_arrays(child, f"{name}/{i}", arrays) for i, child in enumerate(node)]
    return node


def restore_arrays(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `extract_arrays`: replace each reference in the tree `node` by its array in `arrays`."""
    if isinstance(node, list):
        return [restore_arrays(child, arrays) for child in node]
    if not isinstance(node, dict):
        return node
    # A team or an option may be called "$array" too, but its value is then no array's name.
    if len(node) == 1 and isinstance(name := node.get(_ARRAY), str) and name in arrays:
        return arrays[name]
    return {key: restore_arrays(child, arrays) for key, child in node.items()}
