"""Checksums of the user's code and the values that it reads, to tell when two of them differ."""

import dis
import inspect
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from gymnasium import Space

from marl.system.imports import name_of

MAX_DEPTH, MAX_SHOWN = 5, 50
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_PRINTED = (PurePath, range, Enum, Space)  # whose repr says what they are
_DATA = (*_PLAIN, *_PRINTED, list, tuple, set, frozenset, dict, SimpleNamespace, partial)
_CODE = (type, FunctionType, BuiltinFunctionType, np.ufunc)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

Variables = dict[str, dict[str, int]]  # checksums, by module and name


def fingerprint(code: Callable[..., Any]) -> str:
    """Identify code by its importable name, or by words such as "Net(width=2)" and a checksum.

    The checksum covers its instructions and the values that it holds or reads, apart from any whose
    name has "seed" in it. It is the same in every process of one version of Python.
    """
    if "<" not in (name := name_of(code)):
        return name
    plain = [(key, own) for key, own in _held(code, False) if isinstance(own, _PLAIN)]
    held = ", ".join(f"{key}={value!r}" for key, value in plain)
    inner = code.func if isinstance(code, partial) else code
    words = f"{getattr(inner, '__name__', type(inner).__name__).strip('<>')}({held})"
    return f"{words[:MAX_SHOWN]} #{_checksum(code, has_seeds=False):08x}"


def variables_near(code: Callable[..., Any]) -> Variables:
    """A checksum of each variable and class attribute that a script could set.

    The modules are that of `code`, and those of the user's own that it leads to.
    """

    def summary(value: Any) -> Any:
        """A library's code and objects go by name: a logger, say, differs between processes."""
        is_data = isinstance(value, _DATA) or hasattr(type(value), "__array__")
        if is_data or _is_users(_home(value), code):
            return value
        return _home(value), value.__name__ if isinstance(value, _CODE) else type(value).__name__

    return {
        module: {key: _checksum(summary(value)) for key, value in values.items()}
        for module, values in _values_near(code).items()
    }


def changed(before: Variables, after: Variables) -> list[str]:
    """The dotted names that differ, in the modules that both have."""
    return [
        f"{module}.{name}"
        for module in sorted(before.keys() & after.keys())
        for name in before[module] | after[module]
        if before[module].get(name) != after[module].get(name)
    ]


def watch_generators(code: Callable[..., Any]) -> Callable[[], bool]:
    """A function that says whether any generator that the whole process shares has been used.

    They are the global ones of numpy and Python, and any in the variables near `code`.
    """
    near = [own for values in _values_near(code).values() for own in values.values()]
    shared: list[Any] = [random, np.random, *(x for x in near if isinstance(x, _GENERATORS))]

    def state(own: Any) -> Any:
        if isinstance(own, np.random.Generator):
            return _checksum(own.bit_generator.state)
        if isinstance(own, random.SystemRandom):
            return None
        return own.getstate() if hasattr(own, "getstate") else _checksum(own.get_state(False))

    before = list(map(state, shared))
    return lambda: list(map(state, shared)) != before


def _values_near(code: Callable[..., Any]) -> dict[str, dict[str, Any]]:
    waiting, found = [_module_of(code)], dict[str, dict[str, Any]]()
    while waiting:
        name = waiting.pop()
        if name in found or not _is_users(name, code):
            continue
        values = dict(vars(sys.modules[name]))
        for key, value in list(values.items()):
            waiting.append(_home(value))
            if isinstance(value, type) and _home(value) == name:
                values |= {f"{key}.{attribute}": own for attribute, own in vars(value).items()}
            elif isinstance(value, ModuleType) and value.__name__ == f"{name}.{key}":
                del values[key]  # a package gains these as they are imported
        found[name] = {key: value for key, value in values.items() if not key.endswith("__")}
    return found


def _module_of(code: Callable[..., Any]) -> str:
    return getattr(code, "__module__", None) or ""


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def _is_users(name: str, code: Callable[..., Any]) -> bool:
    """Whether a module is of the same package as `code`, or else of no library."""
    file, package = getattr(sys.modules.get(name), "__file__", None), name.partition(".")[0]
    if not file or package == "marl" or package in sys.stdlib_module_names:
        return False
    return package == _module_of(code).partition(".")[0] or "-packages" not in file


def _checksum(value: Any, has_seeds: bool = True) -> int:
    return zlib.crc32(repr(_essence(value, MAX_DEPTH, has_seeds)).encode())


def _essence(value: Any, depth: int, has_seeds: bool) -> Any:
    """Plain data that is equal for two values that would behave alike."""
    if isinstance(value, _PLAIN + _PRINTED):
        return value
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType) and "<" not in name_of(value):
        return name_of(value)
    if not depth:
        return None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, depth, has_seeds)
    inner = partial(_essence, depth=depth - 1, has_seeds=has_seeds)
    with suppress(Exception):  # a framework's tensor, unless it is on a device or has a gradient
        if hasattr(type(value), "__array__") and (array := np.asarray(value)).dtype != object:
            return array.shape, zlib.crc32(array.tobytes())
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(child)) for child in value)
    held = [(inner(key, depth=1), inner(child)) for key, child in _held(value, has_seeds)]
    return type(value).__qualname__, getattr(value, "__name__", None), sorted(held, key=repr)


def _held(value: Any, has_seeds: bool) -> Iterator[tuple[Any, Any]]:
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
    return ((key, own) for key, own in held.items() if has_seeds or "seed" not in str(key).lower())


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
