"""Writes that survive a crash, and the format version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from marl.errors import MarlError

FORMAT = 1
PARTIAL = ".partial"  # ends the name of whatever is still being written


def check_format(version: Any, path: Path) -> None:
    if version != FORMAT:
        raise MarlError(
            f"{path} has format version {version}, and this marl reads up to {FORMAT}: upgrade marl"
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise MarlError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def flush_to_disk(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(path: Path, text: str) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        partial.write_text(text, encoding="utf-8")
        flush_to_disk(partial)
        partial.replace(path)
