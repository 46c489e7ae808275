"""Trees of arrays between two processes of one machine: a line of JSON, and shared memory."""

import json
import mmap
import os
import tempfile
from collections.abc import Sequence
from itertools import cycle
from typing import IO, Any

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
    """One direction. A message's arrays stay valid until the second message after it is sent."""

    def __init__(self, pipe: IO[bytes], files: Sequence[int]) -> None:
        self._pipe, self._files = pipe, cycle(files)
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
        self._pipe.write(json.dumps([skeleton, places, size]).encode() + b"\n")
        self._pipe.flush()

    def receive(self) -> Any:
        if not (line := self._pipe.readline()).endswith(b"\n"):
            raise EOFError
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
