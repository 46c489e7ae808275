"""The storage behind replay buffers: a ring buffer of named arrays, and a per-agent array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from marl.core.batches import as_array
from marl.core.interfaces import State


class Ring:
    """A ring buffer of transitions, which keeps one array ("column") per field, such as `reward`.

    Transitions are numbered in the order they are written. That id is the transition's "key", and
    its position ("slot") is the key modulo the buffer's capacity.

    Memory is allocated at the first write. To save memory in a short run, give the constructor the
    `expected` number of transitions: the arrays start at that size, and grow if needed.
    """

    def __init__(self, capacity: int, expected: int | None = None) -> None:
        if capacity < 1:
            raise ValueError(f"capacity must be at least 1, got {capacity}")
        self.capacity = capacity
        self._room = min(capacity, expected or capacity)
        self.written = 0
        self._accepted: Any = None  # the names, shapes and types that were last checked
        self.columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def check(self, rows: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Convert `rows`, a batch of transitions by field name, to arrays that `write` can store.

        Raises a ValueError if their lengths differ, or if their names, shapes or types do not match
        what is already stored.
        """
        arrays = {name: as_array(value) for name, value in rows.items()}
        form = [(name, array.shape, array.dtype) for name, array in arrays.items()]
        if form == self._accepted:
            return arrays
        lengths = {name: array.shape[:1] for name, array in arrays.items()}
        if len(set(lengths.values())) != 1 or () in lengths.values():
            raise ValueError(f"columns need a first axis of one length, got {lengths}")
        if self.columns and arrays.keys() != self.columns.keys():
            raise ValueError(f"expected the columns {list(self.columns)}, got {list(arrays)}")
        for name, column in self.columns.items():
            array = arrays[name]
            if array.shape[1:] != column.shape[1:] or not (
                array.dtype == column.dtype or np.can_cast(array.dtype, column.dtype, "same_kind")
            ):
                raise ValueError(
                    f"'{name}' holds {column.dtype} rows of shape {column.shape[1:]}, "
                    f"got {array.dtype} rows of shape {array.shape[1:]}"
                )
        self._accepted = form if self.columns else None
        return arrays

    def write(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Store a batch of transitions that has passed `check`, overwriting the oldest if full.

        Returns each transition's id ("key"), which is the number of transitions written before it.
        """
        count = len(next(iter(rows.values())))
        if count and not self.columns:
            self._allocate({name: array[:0] for name, array in rows.items()}, count)
        elif self._room < min(self.written + count, self.capacity):
            self._allocate(self.columns, self.written + count)
        start = self.written % self.capacity
        is_unbroken = start + count <= self.capacity
        for name, column in self.columns.items():
            if is_unbroken:
                column[start : start + count] = rows[name]
            else:
                self._write_around(column, rows[name])
        self.written += count
        return np.arange(self.written - count, self.written)

    def _write_around(self, column: np.ndarray, rows: np.ndarray) -> None:
        """Write `rows` that pass the end of `column`, and so carry on at its beginning."""
        kept = min(len(rows), self.capacity)
        newest, start = rows[len(rows) - kept :], (self.written + len(rows) - kept) % self.capacity
        head = min(kept, self.capacity - start)
        column[start : start + head] = newest[:head]
        if head < kept:
            column[: kept - head] = newest[head:]

    def read(self, name: str, keys: np.ndarray) -> np.ndarray:
        return self.columns[name].take(keys % self.capacity, axis=0)

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """Whether each transition whose id is in `keys` is written and not yet overwritten."""
        return (keys >= self.written - len(self)) & (keys < self.written)

    def keys_of(self, slots: np.ndarray) -> np.ndarray:
        """The id ("key") of the transition that is now at each of the buffer positions `slots`.

        A transition's id is the number of transitions written before it.
        """
        newest = self.written - 1
        return newest - (newest - slots) % self.capacity

    def _allocate(self, filled: Mapping[str, np.ndarray], needed: int) -> None:
        if needed > self._room:
            self._room = min(2 * needed, self.capacity)
        self.columns = {
            name: self._zeros(name, (self._room, *array.shape[1:]), array.dtype)
            for name, array in filled.items()
        }
        for name, column in self.columns.items():
            column[: len(self)] = filled[name][: len(self)]

    def _zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return np.zeros(shape, dtype)

    def get_state(self) -> State:
        filled = {name: np.asarray(column[: len(self)]) for name, column in self.columns.items()}
        return {"written": self.written, "columns": filled}

    def set_state(self, state: State) -> None:
        self.written, self._accepted = state["written"], None
        self._allocate(state["columns"], len(self))


class AgentTable:
    """An array with one entry per agent id, which grows when it is indexed past its end.

    New entries are copies of the constructor's `blank` argument.
    """

    def __init__(self, blank: np.ndarray) -> None:
        self._blank = blank
        self.values = np.empty((0, *blank.shape), blank.dtype)

    def __getitem__(self, agents: np.ndarray) -> np.ndarray:
        try:
            return self.values[agents]
        except IndexError:
            return self._fitted(agents)[agents]

    def __setitem__(self, agents: np.ndarray, values: np.ndarray | int) -> None:
        try:
            self.values[agents] = values
        except IndexError:
            self._fitted(agents)[agents] = values

    def _fitted(self, agents: np.ndarray) -> np.ndarray:
        shape = max(0, agents.max() + 1 - len(self.values)), *self._blank.shape
        self.values = np.concatenate([self.values, np.broadcast_to(self._blank, shape)])
        return self.values
