"""Converts an environment's state to and from JSON values and arrays, to save it without pickle."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from marl.envs.spec.conversion import as_numbers
from marl.errors import MarlError


def to_plain(node: Any, path: str = "") -> Any:
    """Convert an environment's state to JSON values and numpy arrays, for a checkpoint.

    `node` is the state, or a nested part of it. Each container, array or tensor becomes a type tag
    and a copy of its contents, such as ["tuple", [1, 2]]. `path` locates `node` in the whole state,
    for error messages.
    """
    if isinstance(node, np.ndarray | np.generic) and node.dtype.kind in "biuf":
        return ["array" if isinstance(node, np.ndarray) else "scalar", np.array(node)]
    if node is None or isinstance(node, str | int | float):
        return node
    if isinstance(node, bytes):
        return ["bytes", np.frombuffer(node, np.uint8)]
    if isinstance(node, Mapping):
        pairs = [
            [to_plain(k, path), to_plain(child, f"{path}[{k!r}]")] for k, child in node.items()
        ]
        return ["dict", pairs]
    if isinstance(node, list | tuple):
        kind = "list" if isinstance(node, list) else "tuple"
        return [kind, [to_plain(child, f"{path}[{index}]") for index, child in enumerate(node)]]
    if hasattr(node, "numpy") and (array := as_numbers(node)) is not None:
        if hasattr(node, "detach"):
            dtype = str(node.dtype).removeprefix("torch.")
            return ["torch", [array.copy(), dtype, node.device.type]]
        return ["tensorflow", array.copy()]
    hint = "; return its bit_generator.state" if isinstance(node, np.random.Generator) else ""
    raise MarlError(
        f"the environment's get_state(){path} is a {type(node).__name__}, and a checkpoint holds "
        f"only dicts, lists, strings, numbers and arrays of numbers{hint}"
    )


def from_plain(node: Any) -> Any:
    """Rebuild an environment's state from `node`, the JSON values and arrays made by `to_plain`.

    Tensors are rebuilt with the PyTorch or TensorFlow that is already imported, as it must be by
    any environment whose state had them.
    """
    match node:
        case ["array", array]:
            return array.copy()
        case ["scalar", array]:
            return array[()]
        case ["bytes", array]:
            return array.tobytes()
        case ["dict", pairs]:
            return {from_plain(key): from_plain(child) for key, child in pairs}
        case ["list", children]:
            return list(map(from_plain, children))
        case ["tuple", children]:
            return tuple(map(from_plain, children))
        case ["torch", [array, dtype, device]]:
            torch = sys.modules["torch"]
            place = device if torch.cuda.is_available() else "cpu"
            return torch.from_numpy(array.copy()).to(place, getattr(torch, dtype))
        case ["tensorflow", array]:
            return sys.modules["tensorflow"].constant(array)
    return node
