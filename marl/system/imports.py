"""Finds the user's own code by a name such as `my_package.my_module:function`."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

from marl.errors import MarlError
from marl.process import owns_process

SHIPPED = ("marl", "magent2")  # the packages that hold the built-in parts and games


def import_named(name: str, setting: str) -> Any:
    """Import and return the module or object that `name` gives, as `module` or `module:attribute`.

    `setting` is the config key that held the name, such as "env.id", for the error message. No
    safety check is made. A name read from a run folder may be a stranger's, so import it with
    `trust.import_part`, which refuses untrusted code.
    """
    path, _, attribute = name.partition(":")
    try:
        with _working_directory_on_path(path), _thread_count_kept():
            module = importlib.import_module(path)
            return reduce(getattr, filter(None, attribute.split(".")), module)
    except (Exception, SystemExit) as error:
        cause = f"it calls sys.exit({error})" if isinstance(error, SystemExit) else error
        raise MarlError(f"{setting}: cannot import '{name}': {cause}") from error


def module_path(module: str) -> Path | None:
    """The file that holds a module, or the folder of a namespace package. Nothing is imported."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file)
    package, *inner = module.split(".")
    with _working_directory_on_path(module, briefly=True), suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(package)
        if spec and spec.has_location and not inner:
            return Path(str(spec.origin))
        for folder in (spec and spec.submodule_search_locations) or ():
            base = Path(folder, *inner)
            for path in (base / "__init__.py", *base.parent.glob(f"{base.name}.*"), base):
                if path.exists():
                    return path
        # Its package may be a plain module, or may change where its modules are looked for.
        return module_path(module.rpartition(".")[0]) if inner else None
    return None


def is_installed_file(path: Path) -> bool:
    """Whether a file lies among the installed packages."""
    return bool({"site-packages", "dist-packages"}.intersection(path.parts))


def is_users(module: str, named: str) -> bool:
    """Whether `module` is the user's own code, and not marl's, Python's or an installed library's.

    `named` is a module that the user pointed to, such as their environment's. Its package counts as
    the user's even if it is installed.
    """
    package = module.partition(".")[0]
    if package in SHIPPED or package in sys.stdlib_module_names:
        return False
    if package in (named.partition(".")[0], "__main__"):
        return True
    return (path := module_path(module)) is not None and not is_installed_file(path)


def import_extra(module: str, extra: str) -> Any:
    """Import the optional dependency `module`, or raise a MarlError that says how to install it.

    `extra` is the pip extra that provides it, such as "onnx" in `pip install ".[onnx]"`.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f'In a checkout of this project, run: pip install ".[{extra}]"'
        raise MarlError(f"{module} cannot be imported ({error}). {advice}") from error


def name_of(code: Any) -> str:
    """Return the import path of a class or function, as `module:name`.

    If it cannot be imported, the name is put in angle brackets, as in `my_module:<lambda>`.
    """
    module = getattr(code, "__module__", "")
    qualname = getattr(code, "__qualname__", type(code).__name__)
    if loaded(name := f"{module}:{qualname}") is code:
        return name
    return f"{module}:<{qualname.rpartition('.')[2].strip('<>')}>"


def is_importable(name: str) -> bool:
    """Whether another process could import the object with this `module:name`.

    It could not if the module is `__main__`, or if the name has angle brackets, as `<lambda>` does.
    """
    return not name.startswith("__main__:") and "<" not in name


def loaded(name: str) -> Any:
    """The object that a module:attribute `name` refers to, or None. Nothing new is imported."""
    module, _, path = name.partition(":")
    return reduce(
        lambda at, step: getattr(at, step, None), path.split("."), sys.modules.get(module)
    )


@contextmanager
def _working_directory_on_path(module: str, briefly: bool = False) -> Iterator[None]:
    """Put the working directory on `sys.path` to import `module`, as `python -m marl` does.

    The directory is removed after the block if `briefly` is True, or if marl is being used as a
    library in someone else's program. Otherwise it stays.
    """
    folder = os.getcwd()
    is_needed = module.partition(".")[0] not in SHIPPED
    is_missing = is_needed and "" not in sys.path and folder not in sys.path
    if is_missing:
        sys.path.append(folder)
    try:
        yield
    finally:
        if is_missing and (briefly or not owns_process()) and folder in sys.path:
            sys.path.remove(folder)


@contextmanager
def _thread_count_kept() -> Iterator[None]:
    """Unset OMP_NUM_THREADS after the block if importing magent2 inside it set the variable.

    Left set, it halves the threads of every library that loads later.
    """
    is_at_risk = "OMP_NUM_THREADS" not in os.environ and "magent2" not in sys.modules
    try:
        yield
    finally:
        if is_at_risk and "magent2" in sys.modules:
            os.environ.pop("OMP_NUM_THREADS", None)
