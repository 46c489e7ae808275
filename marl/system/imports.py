"""Finds the user's own code by a name such as `my_package.my_module:function`."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

from marl.errors import MarlError, say
from marl.process import owns_process

_NAMED_BY: ContextVar[str] = ContextVar("the run folder whose names are being imported", default="")


def import_named(name: str, setting: str) -> Any:
    path, _, attribute = name.partition(":")
    is_shipped = path.partition(".")[0] in ("marl", "magent2")
    if _NAMED_BY.get() and path not in sys.modules and not is_shipped:
        say(f"marl: importing {name} for {_NAMED_BY.get()}")
    try:
        with _working_directory_on_path(), _thread_count_kept():
            module = importlib.import_module(path)
            return reduce(getattr, filter(None, attribute.split(".")), module)
    except (Exception, SystemExit) as error:
        cause = f"it calls sys.exit({error})" if isinstance(error, SystemExit) else error
        raise MarlError(f"{setting}: cannot import '{name}': {cause}") from error


@contextmanager
def importing_for(run: object) -> Iterator[None]:
    """Announce each module that is imported by name inside, since the run may be a stranger's."""
    token = _NAMED_BY.set(str(run))
    try:
        yield
    finally:
        _NAMED_BY.reset(token)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f'In a checkout of this project, run: pip install ".[{extra}]"'
        raise MarlError(f"{module} cannot be imported ({error}). {advice}") from error


def name_of(code: Any) -> str:
    """The module:name that imports an object, or else a description of it in angle brackets."""
    module = getattr(code, "__module__", "")
    own = getattr(code, "__qualname__", type(code).__name__)
    if loaded(name := f"{module}:{own}") is code:
        return name
    return f"{module}:<{own.rpartition('.')[2].strip('<>')}>"


def is_importable(name: str) -> bool:
    """Whether another process could find what `name_of` named."""
    return not name.startswith("__main__:") and "<" not in name


def loaded(name: str) -> Any:
    """What that name stands for in a module that is already imported, if anything."""
    module, _, path = name.partition(":")
    return reduce(
        lambda at, step: getattr(at, step, None), path.split("."), sys.modules.get(module)
    )


@contextmanager
def _working_directory_on_path() -> Iterator[None]:
    """`python -m marl` can import from there, so every other way of starting marl should too."""
    folder = os.getcwd()
    is_missing = "" not in sys.path and folder not in sys.path
    if is_missing:
        sys.path.append(folder)
    try:
        yield
    finally:
        if is_missing and not owns_process() and folder in sys.path:
            sys.path.remove(folder)


@contextmanager
def _thread_count_kept() -> Iterator[None]:
    """Importing magent2 sets OMP_NUM_THREADS, which halves the threads of what loads after it."""
    is_at_risk = "OMP_NUM_THREADS" not in os.environ and "magent2" not in sys.modules
    try:
        yield
    finally:
        if is_at_risk and "magent2" in sys.modules:
            os.environ.pop("OMP_NUM_THREADS", None)
