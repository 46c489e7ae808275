"""Decides which code that a saved run's config names may be imported and called.

A run folder may come from a stranger, so opening one must not run arbitrary code. Unless the user
trusts it, it may name only marl's built-in components, the user's own code, and objects that
clearly suit their config key, such as a `Tracker` subclass for `trackers`.
"""

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from marl.errors import MarlError, say
from marl.system.imports import SHIPPED, import_named, is_installed_file, module_path
from marl.system.launch import is_first_process


class UntrustedError(MarlError):
    """Raised when a saved run's config names code that may not run without the user's `--trust`."""


class _Opened(NamedTuple):
    run: str = ""
    folders: tuple[Path, ...] = ()  # the run's folder, and those of the runs that led to it
    trust: bool = True


_OPENED = ContextVar("the run whose names are being imported", default=_Opened())  # noqa: B039


@contextmanager
def importing_for(run: str | os.PathLike[str], trust: bool) -> Iterator[None]:
    """Guard against importing unsafe code that a saved run's config names, inside a `with` block.

    Within the block, `import_part` raises UntrustedError for such code, unless `trust` is True.
    `run` is the path of a run folder, or of a checkpoint in one, such as its `best` folder.
    """
    path = Path(run).expanduser().resolve()
    folders = (folder for folder in (path, *path.parents[:3]) if (folder / "run.json").is_file())
    token = _OPENED.set(_Opened(str(run), (*_OPENED.get().folders, *folders), trust))
    try:
        yield
    finally:
        _OPENED.reset(token)


def import_part(name: str, setting: str, fits: Callable[[Any], bool] = lambda _: False) -> Any:
    """Import and return an object that a config names, unless it is untrusted code.

    `name` is the object's `module:attribute`, and `setting` is the config key that held it. The
    check applies only while a saved run is open that the user has not chosen to trust. Then the
    object must be the user's own code or pass the test `fits`, such as being a subclass of the
    expected class. Any other raises UntrustedError.
    """
    module, _, attribute = name.partition(":")
    if is_checked := not _OPENED.get().trust:
        steps = [*module.split(".")[1:], *attribute.split(".")]
        if any(step.startswith("__") for step in steps) or not _may_import(module):
            raise _refusal(name, setting)
    is_news = module not in sys.modules and not _is_shipped(module) and is_first_process()
    if _OPENED.get().run and is_news:
        say(f"marl: importing {name} for {_OPENED.get().run}")
    found = import_named(name, setting)
    # A module of the user's also holds whatever it has imported.
    origin = module if type(found) is partial and "." not in attribute else _defining_module(found)
    if is_checked and not (fits(found) or (_is_users_module(module) and _is_users_module(origin))):
        raise _refusal(name, setting)
    return found


def subclass_of(*bases: type) -> Callable[[Any], bool]:
    """Return a function that tests whether an object is a subclass of any of `bases`."""
    return lambda found: isinstance(found, type) and issubclass(found, bases)


def require_trusted_file(path: Path, name: str, setting: str) -> None:
    """Check that a Python file named by a saved run's config is safe to run.

    A downloaded run may name only the user's own files. It could have brought any file in its own
    folder, and could pick a harmful script from the standard library or an installed package. So
    those raise UntrustedError, unless the user passed `--trust`. For the message, `setting` is the
    config key that named the file, and `name` is its value.
    """
    if not _OPENED.get().trust and (
        _is_in_run(path) or _is_standard(path) or is_installed_file(path)
    ):
        raise _refusal(name, setting)


def _may_import(module: str) -> bool:
    """Whether `module` may be imported when a saved run that the user does not trust names it.

    Importing runs the module's code, so modules inside the run folder are refused. So is the
    standard library, which holds no environment, network or other component that a run could need.
    """
    if (path := module_path(module)) is None:
        return module.partition(".")[0] not in sys.stdlib_module_names
    return _is_shipped(module) or not (_is_standard(path) or _is_in_run(path))


def _is_users_module(module: str) -> bool:
    if _is_shipped(module) or module not in sys.modules or not _may_import(module):
        return False
    return (path := module_path(module)) is None or not is_installed_file(path)


def _defining_module(found: Any) -> str:
    return (
        found.__name__ if isinstance(found, ModuleType) else str(getattr(found, "__module__", ""))
    )


def _is_shipped(module: str) -> bool:
    return module.partition(".")[0] in SHIPPED


def _is_standard(path: Path) -> bool:
    library = Path(sysconfig.get_path("stdlib")).resolve()
    return path.resolve().is_relative_to(library) and not is_installed_file(path)


def _is_in_run(path: Path) -> bool:
    # A link in a run may lead out of it, and so each folder above the file is resolved too.
    places = [step.resolve() for step in (path.absolute(), *path.absolute().parents)]
    return any(place.is_relative_to(run) for run in _OPENED.get().folders for place in places)


def _refusal(name: str, setting: str) -> UntrustedError:
    return UntrustedError(
        f"{_OPENED.get().run} names '{name}' as its {setting}, which is not plainly a game, a part "
        "or your own code, so it was not called. If you trust the run, add --trust, or trust=True"
    )
