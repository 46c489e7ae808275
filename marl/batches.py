"""How arrays travel to a backend: nested dicts, sparse matrices, and one packed vector."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from marl.jit import jit

# Leaves are arrays with one row per example, SparseRows, or scalars that hold for every row.
Batch = dict[str, Any]


@dataclass(frozen=True)
class SparseRows:
    """A matrix in CSR form: row i owns entries offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    width: int

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "SparseRows":
        offsets = self.offsets[rows.start : rows.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        return SparseRows(
            offsets - offsets[0], self.columns[entries], self.values[entries], self.width
        )

    def transposed(self) -> "SparseRows":
        offsets, columns, values = _transpose(self.offsets, self.columns, self.values, self.width)
        return SparseRows(offsets, columns, values, len(self))

    def arrays(self) -> Batch:
        rows = np.repeat(np.arange(len(self), dtype=np.int32), self.offsets[1:] - self.offsets[:-1])
        return {
            "offsets": self.offsets,
            "rows": rows,
            "columns": self.columns,
            "values": self.values,
        }


@jit
def _transpose(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(width + 1, np.int32)
    for column in columns:
        starts[column + 1] += 1
    for column in range(width):
        starts[column + 1] += starts[column]
    cursor, rows, moved = starts.copy(), np.empty_like(columns), np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            place = cursor[columns[entry]]
            rows[place], moved[place] = row, values[entry]
            cursor[columns[entry]] = place + 1
    return starts, rows, moved


def split(batch: Batch, parts: int) -> list[Batch]:
    """Consecutive shards whose sizes differ by one row at most."""
    if parts == 1:
        return [batch]
    bounds = [len(batch["weight"]) * part // parts for part in range(parts + 1)]
    return [_take(batch, slice(start, stop)) for start, stop in pairwise(bounds)]


def _take(node: Any, rows: slice) -> Any:
    if isinstance(node, dict):
        return {name: _take(child, rows) for name, child in node.items()}
    return node if np.isscalar(node) else node[rows]


class Leaf(NamedTuple):
    """What stays the same about an array from one batch to the next."""

    path: tuple[str, ...]
    shape: tuple[int, ...]  # -1 for the rows
    integer: bool


class Packed(NamedTuple):
    """A batch as one vector, which reaches a device in one transfer.

    Integers are int32 bit patterns inside `words`. Booleans become 0.0 and 1.0.
    """

    layout: tuple[Leaf, ...]
    sizes: list[int]
    words: np.ndarray


def pack(batch: Batch | Packed) -> Packed:
    if isinstance(batch, Packed):
        return batch
    layout, pieces = [], []
    for path, array in _leaves(batch, ()):
        integer = array.dtype.kind in "iu"
        layout.append(Leaf(path, (-1, *array.shape[1:]) if array.ndim else (), integer))
        words = array.astype(np.int32 if integer else np.float32, copy=False)
        pieces.append(words.ravel().view(np.float32))
    return Packed(tuple(layout), [len(piece) for piece in pieces], join(pieces))


def join(pieces: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]


def _leaves(node: Batch, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    for name, child in node.items():
        if isinstance(child, SparseRows):
            # Only the inputs under "now" are differentiated, which takes the transpose.
            transposed = {"transposed": child.transposed().arrays()} if path == ("now",) else {}
            child = child.arrays() | transposed
        if isinstance(child, dict):
            yield from _leaves(child, (*path, name))
        else:
            yield (*path, name), np.asarray(child)


def nest(layout: Iterable[Leaf], tensors: Iterable[Any]) -> Batch:
    """Put a backend's tensors back where `pack` found the arrays."""
    batch: Batch = {}
    for leaf, tensor in zip(layout, tensors, strict=True):
        node = batch
        for name in leaf.path[:-1]:
            node = node.setdefault(name, {})
        node[leaf.path[-1]] = tensor
    return batch
