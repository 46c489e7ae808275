"""How arrays travel to a backend: nested dicts, sparse matrices, and their flat, packed form."""

import json
from collections import UserDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from marl.core.specs import STATISTICS
from marl.system.jit import jit

# Leaves are arrays with one row per example, compact rows, or scalars that hold for every row.
Batch = dict[str, Any]
MAX_GRAPHS = 32  # the most batch sizes for which one function is compiled or captured
ROUND_ROWS = 64  # rows are padded to a multiple of it, so that sizes recur


class OnDevice:
    """An array held on a device in a backend's `tensor`, with numpy's indexing and reshaping."""

    tensor: Any

    def beside(self, array: np.ndarray) -> Any:
        """Copy `array` to the device that this array is on."""
        raise NotImplementedError


def as_array(rows: Any) -> Any:
    """Convert `rows` with `np.asarray`, but return an `OnDevice` array as it is."""
    return rows if isinstance(rows, OnDevice) else np.asarray(rows)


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

    def compressed(self) -> Batch:
        """The matrix's arrays in CSR form: `offsets`, `columns` and `values`."""
        return {"offsets": self.offsets, "columns": self.columns, "values": self.values}

    def listed(self) -> Batch:
        """The matrix's arrays in COO form. `places`, [entries, 2], has their rows and columns."""
        places = _places(self.offsets, self.columns)
        return {"offsets": self.offsets, "places": places, "values": self.values}


SparseForm = Callable[[SparseRows], Batch]  # gives the arrays for a backend's sparse matmul


@dataclass(frozen=True)
class CodedRows:
    """Observations as a fixed number of small codes, which a device expands as palette[codes]."""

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
    """Split a batch evenly into `parts` shards, one per device. Only the first gets statistics."""
    if parts == 1:
        return [batch]
    bounds = [len(batch["weight"]) * part // parts for part in range(parts + 1)]
    rows = {name: child for name, child in batch.items() if name != STATISTICS}
    first, *rest = (_take(rows, slice(start, stop)) for start, stop in pairwise(bounds))
    return [batch | first, *rest]


def pad(inputs: Batch) -> tuple[Batch, int]:
    """Pad inputs to one of a few sizes by repeating the last row. Also returns the true count."""
    rows = len(next(iter(inputs.values())))
    grain = max(ROUND_ROWS, 2 ** (rows.bit_length() - 2))
    return _take(inputs, np.arange(-(-rows // grain) * grain).clip(max=rows - 1)), rows


def pad_sparse(inputs: Batch) -> tuple[Batch, int]:
    """Pad inputs that have a sparse observation with rows of zeros, up to a round batch size.

    Zero rows cost a sparse matrix nothing. Also returns the true number of rows.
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
    """The path, row shape and type of one array of a batch."""

    path: tuple[str, ...]
    shape: tuple[int, ...]  # -1 for the rows
    kind: Literal["float", "bool", "integer", "byte"]
    is_compact: bool  # a part of sparse or coded rows, which only a backend's own code reads


Layout = tuple[Leaf, ...]


class Packed(NamedTuple):
    """A batch as a list of arrays: of float32, int32, booleans, or the bytes of codes."""

    layout: str  # each array's `Leaf`, as JSON text, which is quick to send and to look up
    arrays: list[np.ndarray]

    def borrowed(self) -> list[np.ndarray]:
        """The batch's arrays, safe for tensors to share memory with.

        Any array that a user's code might change or keep is copied. Sparse and coded parts are not.
        """
        pairs = zip(leaves_of(self.layout), self.arrays, strict=True)
        return [array if leaf.is_compact else array.copy() for leaf, array in pairs]

    def words(self) -> tuple[np.ndarray, list[int]]:
        """Join the arrays into one float32 vector, which reaches a device in a single transfer.

        Also returns the length that each array takes in the vector: 0 for one that is already on
        the device. Integers and codes keep their bit patterns, and booleans become 0.0 and 1.0.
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
    """Flatten a nested batch into a list of arrays and a layout. `form` converts sparse rows."""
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
    """Parse a `Packed` batch's `layout` into one `Leaf` for each of its arrays."""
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
    """Rebuild the nested batch that `pack` flattened, from its `layout` and a backend's `tensors`.

    Coded observations are decoded by `look_up(palette, codes)`.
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
    """A network's inputs as a loss sees them: a dict that makes a sparse observation dense if read.

    The built-in network reads the underlying `data`, and so keeps its sparse speed under any loss.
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
    """Wrap each of a batch's input dicts that has a sparse observation in `Inputs`, for a loss."""
    return {
        name: Inputs(child, densify)
        if isinstance(child, dict) and isinstance(child.get("observation"), dict)
        else child
        for name, child in batch.items()
    }
