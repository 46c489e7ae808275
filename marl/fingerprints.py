"""Checksums of the user's code and the values that it reads, to tell when two of them differ."""

import dis
import inspect
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from marl.imports import name_of

MAX_DEPTH, MAX_SHOWN = 5, 50
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_DATA = (*_PLAIN, list, tuple, set, dict, np.ndarray, np.generic, SimpleNamespace)


def fingerprint(code: Callable[..., Any]) -> str:
    """Its importable name, or else a few words such as "Net(width=2)" and a checksum.

    The checksum covers its instructions and the values that it holds or reads, apart from any whose
    name has "seed" in it. It is the same in every process of one version of Python.
    """
    if "<" not in (name := name_of(code)):
        return name
    held = ", ".join(f"{key}={value!r}" for key, value in _held(code) if isinstance(value, _PLAIN))
    inner = code.func if isinstance(code, partial) else code
    words = f"{getattr(inner, '__name__', type(inner).__name__).strip('<>')}({held})"
    return f"{words[:MAX_SHOWN]} #{_checksum(code):08x}"


def variables_near(code: Callable[..., Any]) -> dict[str, dict[str, int]]:
    """By module and name, a checksum of each variable and class attribute that a script could set.

    The modules are that of `code`, and those of the user's own that it leads to.
    """
    home, found = getattr(code, "__module__", None) or "", dict[str, dict[str, int]]()
    waiting = [home]
    while waiting:
        name = waiting.pop()
        if name in found or not _is_users(name, home):
            continue
        values = dict(vars(sys.modules[name]))
        for key, value in list(values.items()):
            waiting.append(_home(value))
            if isinstance(value, type) and _home(value) == name:
                values |= {f"{key}.{attribute}": own for attribute, own in vars(value).items()}
        found[name] = {
            key: _checksum(value)
            for key, value in values.items()
            if not key.endswith("__")
            and (isinstance(value, _DATA) or _is_users(_home(value), home))
        }
    return found


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def _is_users(name: str, home: str) -> bool:
    """Whether a module is of the same package as `home`, or else of no library."""
    file, package = getattr(sys.modules.get(name), "__file__", None), name.partition(".")[0]
    if not file or package == "marl" or package in sys.stdlib_module_names:
        return False
    return package == home.partition(".")[0] or "-packages" not in file


def _checksum(value: Any) -> int:
    return zlib.crc32(repr(_essence(value, MAX_DEPTH)).encode())


def _essence(value: Any, depth: int) -> Any:
    """Plain data that is equal for two values that would behave alike."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType) and "<" not in name_of(value):
        return name_of(value)
    if not depth:
        return None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, depth)
    with suppress(Exception):  # a framework's tensor, unless it is on a device or has a gradient
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
            return array.shape, zlib.crc32(array.tobytes())
    if isinstance(value, list | tuple):
        return [_essence(child, depth - 1) for child in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_essence(child, depth - 1)) for child in value)
    held = [(_essence(key, 1), _essence(child, depth - 1)) for key, child in _held(value)]
    return type(value).__qualname__, getattr(value, "__name__", None), sorted(held, key=repr)


def _held(value: Any) -> Iterator[tuple[Any, Any]]:
    """The names and values on which a callable's or an object's behaviour depends."""
    held: dict[Any, Any]
    if isinstance(value, partial):
        held = {
            "function": value.func,
            **{str(n): x for n, x in enumerate(value.args)},
            **value.keywords,
        }
    elif isinstance(value, MethodType):
        held = {"function": value.__func__, "self": value.__self__}
    elif isinstance(value, FunctionType):
        held = {"code": value.__code__, **_read_by(value)}
    elif isinstance(value, type):
        held = {key: own for key, own in vars(value).items() if key != "__module__"}
        held["bases"] = value.__bases__
    else:
        held = dict(value if isinstance(value, Mapping) else getattr(value, "__dict__", {}))
    return ((key, own) for key, own in held.items() if "seed" not in str(key).lower())


def _read_by(function: FunctionType) -> dict[str, Any]:
    """Its default arguments, and the variables outside it that it reads."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    found = {own.name: own.default for own in parameters if own.default is not own.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    shared = function.__globals__
    return found | {name: shared[name] for name in _globals(function.__code__) if name in shared}


def _globals(code: CodeType) -> Iterator[str]:
    yield from (own.argval for own in dis.get_instructions(code) if own.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _globals(inner) if isinstance(inner, CodeType) else ()
