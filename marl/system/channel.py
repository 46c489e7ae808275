"""Messages between two processes of one machine: a line of JSON, and arrays in shared memory."""

import errno
import json
import mmap
import os
import select
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from marl.errors import MarlError

SLOTS = 2  # so that one message can be written while the one before is in use
ALIGNMENT = 64
_SCALARS = (str, int, float)
_TYPE, _ARRAY = "\0type", "\0array"  # keys that no team or setting is named


@contextmanager
def within_limits() -> Iterator[None]:
    """In this block, turn an OSError into a MarlError that says which system limit to raise.

    It surrounds the creation of helper processes and shared memory, which `ulimit` may prevent.
    """
    try:
        yield
    except OSError as error:
        advice = {errno.EMFILE: "raise `ulimit -n`", errno.EFBIG: "raise `ulimit -f`"}
        raise MarlError(
            f"a helper process or its shared memory cannot be created ({error.strerror}): "
            f"{advice.get(error.errno or 0, 'free some memory')}, or use fewer, as with "
            "--jobs, env.workers and overlap=false"
        ) from error


def anonymous_file() -> int:
    """Open a nameless file to use as shared memory, and return its descriptor.

    The system deletes the file once no process has it open.
    """
    if hasattr(os, "memfd_create"):
        return os.memfd_create("marl")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    """A one-way channel between two processes: JSON goes over a pipe, and arrays in shared memory.

    A message may hold JSON values, arrays, and named tuples whose classes are listed in `types`.
    Two shared-memory files are used in turn, so sending message n + 2 overwrites the arrays of
    message n. The callback `wait(pipe, event)` runs whenever the channel might block, and may raise
    an exception to give up waiting.
    """

    def __init__(
        self,
        pipe: int,
        files: Sequence[int],
        types: Iterable[type],
        wait: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self._pipe, self._files, self._wait = pipe, deque(files), wait
        self._types = {kind.__name__: kind for kind in types}
        self._memory = {file: np.empty(0, np.uint8) for file in files}
        self._unread = bytearray()

    def send(self, message: Any) -> None:
        arrays: list[tuple[np.ndarray, int]] = []
        size = ALIGNMENT

        def encode(node: Any) -> Any:
            nonlocal size
            if isinstance(node, _SCALARS):
                return node
            if isinstance(node, np.ndarray):
                arrays.append((node, start := size))
                size += -(-node.nbytes // ALIGNMENT) * ALIGNMENT
                return {_ARRAY: [node.shape, node.dtype.str, start]}
            if isinstance(node, dict):
                return {key: encode(child) for key, child in node.items()}
            if hasattr(node, "_fields"):
                return {_TYPE: type(node).__name__, "fields": list(map(encode, node))}
            return list(map(encode, node)) if isinstance(node, list | tuple) else node

        text = json.dumps(encode(message))
        memory = self._next_slot(size)
        for array, start in arrays:
            np.ndarray(array.shape, array.dtype, memory, start)[...] = array
        line = f"{size} {text}\n".encode()
        while line:
            try:
                line = line[os.write(self._pipe, line) :]
            except BlockingIOError:
                self._wait(self._pipe, select.POLLOUT)

    def receive(self) -> Any:
        while b"\n" not in self._unread:
            self._wait(self._pipe, select.POLLIN)
            if not (part := os.read(self._pipe, 2**16)):
                raise EOFError
            self._unread += part
        line, _, self._unread = self._unread.partition(b"\n")
        size, _, text = line.partition(b" ")
        memory = self._next_slot(int(size))

        def decode(node: dict[str, Any]) -> Any:
            if _ARRAY in node:
                shape, dtype, start = node[_ARRAY]
                return np.ndarray(shape, dtype, memory, start)
            return self._types[node[_TYPE]](*node["fields"]) if _TYPE in node else node

        return json.loads(text, object_hook=decode)

    def _next_slot(self, size: int) -> np.ndarray:
        file = self._files[0]
        if len(self._memory[file]) < size:
            with within_limits():
                if os.fstat(file).st_size < size:
                    os.ftruncate(file, 2 * size)
                self._memory[file] = np.frombuffer(mmap.mmap(file, 0), np.uint8)
        self._files.rotate()  # only now, so that a message that did not fit takes no turn
        return self._memory[file]
