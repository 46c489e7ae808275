"""Batches as nested dicts of dense or sparse arrays, and their packing for transfer to a device."""

import json
from collections import UserDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from marl.system.jit import jit

# Leaves are arrays with one row per example, compact rows, or scalars that hold for every row.
Batch = dict[str, Any]
MAX_GRAPHS = 32  # the most batch sizes for which one function is compiled or captured
ROUND_ROWS = 64  # rows are padded to a multiple of it, so that sizes recur


class OnDevice:
    """The base class of wrappers that let a tensor on a device, such as a GPU, act as an array.

    A subclass gives it numpy's indexing and reshaping. The attribute `tensor` is the wrapped one.
    """

    tensor: Any

    def beside(self, array: np.ndarray) -> Any:
        """Copy `array` to the device that this array is on."""
        raise NotImplementedError


def as_array(rows: Any) -> Any:
    """Convert `rows` with `np.asarray`, unless it is an `OnDevice`, which stays on its device."""
    return rows if isinstance(rows, OnDevice) else np.asarray(rows)


@dataclass(frozen=True)
class SparseRows:
    """A sparse matrix in compressed sparse row (CSR) form, such as a batch of sparse observations.

    Row i's non-zero entries are `values[offsets[i]:offsets[i + 1]]`, and the same slice of
    `columns` gives their column indices. `width` is the number of columns.
    """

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

    def compressed(self) -> Batch:
        """The matrix's arrays in CSR form: `offsets`, `columns` and `values`."""
        return {"offsets": self.offsets, "columns": self.columns, "values": self.values}

    def listed(self) -> Batch:
        """The matrix's arrays in coordinate (COO) form, as a dict.

        "values" holds the stored entries, "places", [entries, 2], the row and column of each, and
        "offsets" the index at which each row's entries start.
        """
        places = _places(self.offsets, self.columns)
        return {"offsets": self.offsets, "places": places, "values": self.values}


SparseForm = Callable[[SparseRows], Batch]  # gives the arrays for a backend's sparse matmul


@dataclass(frozen=True)
class CodedRows:
    """A batch of observations, compressed as small integers that index a lookup table.

    `codes` holds the integers, and `palette` is the table. In a grid world, for example, each row
    of the table is one cell's feature vector. The observations are rebuilt on the GPU or other
    device as `palette[codes]`, so less data is sent to it.
    """

    codes: np.ndarray
    palette: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> "CodedRows":
        return CodedRows(self.codes[rows], self.palette)


@jit
def _transpose(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Indices are unsigned, so that none is tested for its sign.
    starts, places = np.zeros(width + 1, np.int32), columns.view(np.uint32)
    counts = starts[1:]
    for entry in range(len(places)):
        counts[places[entry]] += 1
    for column in range(width):
        starts[column + 1] += starts[column]
    # Zeroing the outputs brings them into the cache far sooner than scattered writes would.
    cursor, rows, moved = starts.astype(np.uint32), np.zeros_like(columns), np.zeros_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            place = cursor[places[entry]]
            rows[place], moved[place] = row, values[entry]
            cursor[places[entry]] = place + 1
    return starts, rows, moved


@jit
def _places(offsets: np.ndarray, columns: np.ndarray) -> np.ndarray:
    places = np.empty((len(columns), 2), np.int32)
    for row in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            places[entry, 0], places[entry, 1] = row, columns[entry]
    return places


def split(batch: Batch, parts: int) -> list[Batch]:
    """Split a batch's examples evenly into `parts` smaller batches, one per device."""
    if parts == 1:
        return [batch]
    bounds = [len(batch["weight"]) * part // parts for part in range(parts + 1)]
    return [_take(batch, slice(start, stop)) for start, stop in pairwise(bounds)]


def pad(inputs: Batch) -> tuple[Batch, int]:
    """Pad a batch of inputs to one of a few batch sizes, by repeating its last example.

    A graph compiled for one size can then be reused. Also returns the size before padding.
    """
    rows = len(next(iter(inputs.values())))
    grain = max(ROUND_ROWS, 2 ** (rows.bit_length() - 2))
    return _take(inputs, np.arange(-(-rows // grain) * grain).clip(max=rows - 1)), rows


def pad_sparse(inputs: Batch) -> tuple[Batch, int]:
    """Pad a batch of inputs with all-zero examples, when its observations are a sparse matrix.

    Returns the padded batch and its original size. The size is rounded up to a multiple of 64 (16
    for a small batch), so that few distinct sizes occur. Zeros cost a sparse matrix nothing.
    """
    matrix = inputs["observation"]
    rows = len(matrix)
    if not (missing := -rows % (ROUND_ROWS if rows > ROUND_ROWS else ROUND_ROWS // 4)):
        return inputs, rows
    offsets = np.concatenate([matrix.offsets, matrix.offsets[-1:].repeat(missing)])
    padded = {
        name: SparseRows(offsets, x.columns, x.values, x.width)
        if x is matrix
        else np.concatenate([x, np.zeros((missing, *x.shape[1:]), x.dtype)])
        for name, x in inputs.items()
    }
    return padded, rows


def _take(node: Any, rows: slice | np.ndarray) -> Any:
    if isinstance(node, dict):
        return {name: _take(child, rows) for name, child in node.items()}
    return node if np.isscalar(node) else node[rows]


class Leaf(NamedTuple):
    """Describes one array in a batch of nested dicts: its place, shape and element type.

    `path` is the dict keys that lead to it, such as ("now", "observation").
    """

    path: tuple[str, ...]
    shape: tuple[int, ...]  # -1 for the rows
    kind: Literal["float", "bool", "integer", "byte"]
    is_compact: bool  # a part of sparse or coded rows, which only a backend's own code reads


Layout = tuple[Leaf, ...]


class Packed(NamedTuple):
    """A batch of nested dicts, flattened to a list of arrays and the `layout` that rebuilds it.

    The arrays are float32, int32, boolean, or uint8 for compressed observations.
    """

    layout: str  # each array's `Leaf`, as JSON text, which is quick to send and to look up
    arrays: list[np.ndarray]

    def borrowed(self) -> list[np.ndarray]:
        """Return the batch's arrays in a form that is safe to wrap as tensors without another copy.

        Arrays that a user's loss or network will see are copied, since it might modify or keep
        them. Those of sparse or compressed observations are returned as they are, since only marl
        reads them.
        """
        pairs = zip(leaves_of(self.layout), self.arrays, strict=True)
        return [array if leaf.is_compact else array.copy() for leaf, array in pairs]

    def words(self) -> tuple[np.ndarray, list[int]]:
        """Join the arrays into one float32 vector, which reaches a device in a single transfer.

        Also returns the length that each array takes in the vector: 0 for one that is already on
        the device. Integers and bytes keep their bit patterns, and booleans become 0.0 and 1.0.
        """
        chunks = []
        for source in self.arrays:
            array = np.empty(0, np.float32) if isinstance(source, OnDevice) else source.ravel()
            words = array.astype(np.float32) if array.dtype == bool else array
            padded = np.pad(words, (0, -len(words) % 4)) if words.itemsize == 1 else words
            chunks.append(padded.view(np.float32))
        return np.concatenate(chunks), list(map(len, chunks))


_KINDS: dict[str, Any] = {"b": "bool", "i": "integer", "u": "integer"}
DTYPES = {"float": np.float32, "bool": bool, "integer": np.int32, "byte": np.uint8}


def pack(batch: Batch | Packed, form: SparseForm) -> Packed:
    """Flatten a batch of nested dicts into a list of arrays, with a record of how to rebuild it.

    `form` turns a sparse matrix into the arrays that the backend needs, in CSR or COO form. A batch
    that is already packed is returned as it is.
    """
    if isinstance(batch, Packed):
        return batch
    layout, arrays = [], []
    for path, array, is_compact in _leaves(batch, form, (), False):
        kind = _KINDS.get(array.dtype.kind, "float")
        kind = "byte" if is_compact and array.itemsize == 1 else kind
        layout.append((path, (-1, *array.shape[1:]) if array.ndim else (), kind, is_compact))
        arrays.append(array.astype(DTYPES[kind], copy=False))
    return Packed(_to_text(tuple(layout)), arrays)


_to_text = cache(json.dumps)


@cache
def leaves_of(layout: str) -> Layout:
    """Parse a `Packed` batch's JSON `layout` into the path, shape and type of each array."""
    return tuple(
        Leaf(tuple(path), tuple(shape), *more) for path, shape, *more in json.loads(layout)
    )


def _leaves(
    node: Batch, form: SparseForm, path: tuple[str, ...], is_compact: bool
) -> list[tuple[tuple[str, ...], np.ndarray, bool]]:
    leaves = []
    for name, child in node.items():
        if isinstance(child, SparseRows):
            # The inputs under "now" are differentiated, which is faster with the transpose.
            transposed = {"transposed": form(child.transposed())} if path == ("now",) else {}
            leaves += _leaves(form(child) | transposed, form, (*path, name), True)
        elif isinstance(child, CodedRows):
            leaves += _leaves(vars(child), form, (*path, name), True)
        elif isinstance(child, dict):
            leaves += _leaves(child, form, (*path, name), is_compact)
        else:
            leaves.append(((*path, name), as_array(child), is_compact))
    return leaves


def nest(
    layout: Iterable[Leaf], tensors: Iterable[Any], look_up: Callable[[Any, Any], Any]
) -> Batch:
    """Rebuild the nested dicts of a batch that `pack` flattened, with `tensors` for its arrays.

    `layout` gives each tensor's place. Observations that were compressed as integer indices into a
    lookup table are expanded by calling `look_up(table, indices)`.
    """
    batch: Batch = {}
    for leaf, tensor in zip(layout, tensors, strict=True):
        parent = node = batch
        for name in leaf.path[:-1]:
            parent, node = node, node.setdefault(name, {})
        node[leaf.path[-1]] = tensor
        if leaf.path[-2:] == ("observation", "palette"):
            parent["observation"] = look_up(tensor, node["codes"])
    return batch


class Inputs(UserDict[str, Any]):
    """A dict of network inputs that converts a sparse observation to a dense tensor when read.

    This spares a loss function from handling sparse matrices. marl's built-in network reads the
    unconverted inputs from the attribute `data`, and so still uses fast sparse multiplication.
    """

    def __init__(self, inputs: Any = (), densify: Callable[[Batch], Any] = dict) -> None:
        super().__init__(inputs)
        self._densify = densify

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        return self._densify(value) if name == "observation" and isinstance(value, dict) else value

    def __or__(self, other: Any) -> Any:
        return Inputs(self.data | dict(other), self._densify)


def hide_sparsity(batch: Batch, densify: Callable[[Batch], Any]) -> Batch:
    """Return `batch` with its sparse observations wrapped so that a loss reads them as dense.

    `densify` converts one sparse observation to a dense tensor, and is called only if it is read.
    """
    return {
        name: Inputs(child, densify)
        if isinstance(child, dict) and isinstance(child.get("observation"), dict)
        else child
        for name, child in batch.items()
    }
