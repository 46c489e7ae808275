"""Process-wide settings, such as environment variables and output streams.

If marl owns the process, as on the command line, it may change them for good. Inside a user's
program it must leave them as it found them.
"""

import ctypes
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Self, TextIO

from marl.errors import MarlError

TF_ONEDNN, TF_THREADS = "TF_ENABLE_ONEDNN_OPTS", "MARL_TF_INTRA_OP_THREADS"
TF_DECIDES = "default"  # as TF_ONEDNN, it tells a helper process to leave that variable unset
# By the variable that a user would set: mallopt's number for it, and our value in bytes.
MALLOC_OPTIONS = {"MALLOC_TRIM_THRESHOLD_": (-1, 2**28), "MALLOC_MMAP_THRESHOLD_": (-3, 2**25)}
_is_owned = False


def own_process() -> None:
    """Declare that this process runs only marl, so process-wide settings may be changed for good.

    It also tunes malloc to keep freed memory, and silences TensorFlow's start-up messages. Call it
    before PyTorch or TensorFlow is loaded.
    """
    global _is_owned
    _is_owned = True
    # Otherwise glibc hands each update's buffers back to the system, and faults them in again.
    for variable, option in MALLOC_OPTIONS.items():
        if variable not in os.environ and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(*option)
    # Silence TensorFlow's start-up, unless the user chose a level.
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        os.environ.setdefault(TF_ONEDNN, "0")  # its notice ignores the level
        logging.getLogger("tensorflow").addFilter(_is_fatal)
    if os.environ.get(TF_ONEDNN) == TF_DECIDES:
        del os.environ[TF_ONEDNN]


def owns_process() -> bool:
    return _is_owned


def _is_fatal(record: logging.LogRecord) -> bool:
    return record.levelno > logging.ERROR


class Setting(NamedTuple):
    """A temporary change to a process-wide value, such as an environment variable.

    It holds functions that `read` and `write` the value, and the new `value`. Nothing changes until
    `with applied(setting):`, which sets the value and restores the old one on exit.
    """

    read: Callable[[], Any]
    write: Callable[[Any], object]
    value: Any

    @classmethod
    def attribute(cls, owner: object, name: str, value: Any) -> Self:
        return cls(lambda: getattr(owner, name), lambda new: setattr(owner, name, new), value)

    @classmethod
    def entry(cls, entries: MutableMapping[str, Any], name: str, value: Any) -> Self:
        """Describe a temporary change that sets `entries[name]` to `value`, without making it yet.

        When the change is undone, an entry that was absent is left as None.
        """
        return cls(lambda: entries.get(name), lambda new: entries.update({name: new}), value)

    @classmethod
    def variable(cls, name: str, value: str | None) -> Self:
        """A `Setting` that, when applied, sets the environment variable `name` to `value`.

        A `value` of None unsets the variable.
        """

        def write(new: str | None) -> None:
            if new is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = new

        return cls(lambda: os.environ.get(name), write, value)


@contextmanager
def applied(*settings: Setting) -> Iterator[None]:
    """Apply `settings` inside the block, and restore the previous values after it."""
    changed = []
    try:
        for read, write, value in settings:
            if (found := read()) != value:
                changed.append((write, found))
                write(value)
        yield
    finally:
        for write, found in reversed(changed):
            write(found)


def child_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The environment variables for a child Python process: this process's, plus `variables`.

    PYTHONPATH is set to this process's `sys.path`, so that the child can import the same modules.
    """
    return {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(sys.path)}


class _Guarded:
    def __init__(self, stream: TextIO, is_forgiving: bool) -> None:
        self._stream, self._is_forgiving = stream, is_forgiving

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            if self._is_forgiving:
                return
            if isinstance(error, BrokenPipeError):
                raise
            raise MarlError(f"cannot write to standard output: {error.strerror}") from error


def guarded_output(is_forgiving: bool) -> AbstractContextManager[None]:
    """A context that handles failed writes to stdout and stderr, as to a full disk or closed pipe.

    Failures on stderr are always ignored. Those on stdout are ignored if `is_forgiving`, and
    otherwise raise an error. This covers all Python code that prints, not only marl's.
    """
    streams = {"stdout": _Guarded(sys.stdout, is_forgiving), "stderr": _Guarded(sys.stderr, True)}
    return applied(*(Setting.attribute(sys, name, stream) for name, stream in streams.items()))
