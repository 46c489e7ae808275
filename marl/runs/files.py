"""Helpers that write files safely against crashes, and check a run folder's format version."""

import csv
import errno
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from marl.errors import MarlError

FORMAT = 4
PARTIAL = ".partial"  # ends the name of whatever is still being written
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
# What a spreadsheet would run: a cell that starts with one of these signs, unless it is a number.
_FORMULA = re.compile(
    r"(?![-+]\d*\.?\d+([eE][-+]?\d+)?\Z)(\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r])"
)


def check_format(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise MarlError(
            f"{path} has format version {version}, and this marl reads up to {FORMAT}: upgrade marl"
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A context that turns a failure to write `path` into a MarlError that names it."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise MarlError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


@contextmanager
def where_supported() -> Iterator[None]:
    """A context that ignores "not supported" and permission errors from the file system.

    Use it for optional steps, such as fsync, that network file systems may refuse.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED and not isinstance(error, PermissionError):
            raise


def flush_to_disk(path: Path) -> None:
    with where_supported():  # Windows cannot even open a folder
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_text(path: Path, text: str) -> None:
    replace_bytes(path, text.encode())


def replace_bytes(path: Path, contents: bytes) -> None:
    """Atomically write `contents` to `path`, creating any missing parent folders.

    If the write fails, an existing file at `path` stays as it was.
    """
    with writing(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be replaced
            path.write_bytes(contents)
            return
        target = Path(os.path.realpath(path))  # so that a link stays a link
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(target.name + PARTIAL)
        try:
            partial.write_bytes(contents)
            flush_to_disk(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def save_table(rows: Iterable[Sequence[Any]], out: str | os.PathLike[str] | None) -> None:
    """Write `rows` to the CSV file `out`, or do nothing if that is None.

    Text that a spreadsheet would run as a formula, such as "=1+1", gets an apostrophe before it.
    """
    if out:
        table = io.StringIO()
        csv.writer(table).writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )
        replace_text(Path(out), table.getvalue())
