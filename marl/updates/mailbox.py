"""Trees of arrays between two processes of one machine: a line of JSON, and shared memory."""

import json
import mmap
import os
import select
import tempfile
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from marl.trees import extract_arrays, restore_arrays

SLOTS = 2  # so that one message can be written while the one before is in use
ALIGNMENT = 64


def anonymous_file() -> int:
    """A descriptor of a file with no name, which therefore goes when its processes do."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("marl")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Mailbox:
    """One direction. A message's arrays stay valid until the second message after it is sent.

    `wait(pipe, event)` is called before each use of the pipe, and may raise in place of blocking.
    """

    def __init__(
        self, pipe: int, files: Sequence[int], wait: Callable[[int, int], None] = lambda *_: None
    ) -> None:
        self._pipe, self._files, self._wait = pipe, cycle(files), wait
        self._unread = bytearray()
        self._memory = {file: np.empty(0, np.uint8) for file in files}

    def send(self, tree: Any) -> None:
        arrays: dict[str, np.ndarray] = {}
        skeleton, places, size = extract_arrays(tree, "", arrays), {}, ALIGNMENT
        for name, array in arrays.items():
            places[name] = array.shape, array.dtype.str, size
            size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        memory = self._next_slot(size)
        for name, (shape, dtype, offset) in places.items():
            np.ndarray(shape, dtype, memory, offset)[...] = arrays[name]
        line = json.dumps([skeleton, places, size]).encode() + b"\n"
        while line:
            self._wait(self._pipe, select.POLLOUT)
            line = line[os.write(self._pipe, line) :]

    def receive(self) -> Any:
        while b"\n" not in self._unread:
            self._wait(self._pipe, select.POLLIN)
            if not (part := os.read(self._pipe, 2**16)):
                raise EOFError
            self._unread += part
        line, _, self._unread = self._unread.partition(b"\n")
        skeleton, places, size = json.loads(line)
        memory = self._next_slot(size)
        arrays = {name: np.ndarray(s, d, memory, offset) for name, (s, d, offset) in places.items()}
        return restore_arrays(skeleton, arrays)

    def _next_slot(self, size: int) -> np.ndarray:
        file = next(self._files)
        if len(self._memory[file]) < size:
            if os.fstat(file).st_size < size:
                os.ftruncate(file, 2 * size)
            self._memory[file] = np.frombuffer(mmap.mmap(file, 0), np.uint8)
        return self._memory[file]
