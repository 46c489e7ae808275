"""Checksums of code with no importable name, such as a lambda, and of the values that it uses.

They let a resumed run check that it was given the same code as before.
"""

import dis
import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
from gymnasium import Space

from marl.system.imports import name_of
from marl.system.secrets import is_secret_name

MAX_DEPTH, MAX_SHOWN = 5, 50
PLAIN = (bool, int, float, complex, str, bytes, type(None))
PRINTED = (PurePath, range, Enum, Space)  # whose repr says what they are


def fingerprint(code: Callable[..., Any]) -> str:
    """Return a string that identifies a callable, so that a resumed run can tell if it changed.

    An importable callable is identified by its `module:name`. Any other, such as a lambda, gets a
    label and a checksum, as in "Net(width=2) #1a2b3c4d". The checksum covers its bytecode and the
    values that it uses, except seeds and secrets, and is the same in every process of one Python
    version. Those values may be private, so the label shows only a `partial`'s numeric keyword
    arguments.
    """
    if "<" not in (name := name_of(code)):
        return name
    keywords = code.keywords if isinstance(code, partial) else {}
    numbers = {key: x for key, x in keywords.items() if isinstance(x, int | float)}
    held = ", ".join(f"{key}={x!r}" for key, x in numbers.items() if _is_setting(key))
    inner = code.func if isinstance(code, partial) else code
    words = f"{getattr(inner, '__name__', type(inner).__name__).strip('<>')}({held})"
    return f"{words[:MAX_SHOWN]} #{_checksum(code):08x}"


def checksum_in(fingerprint: str) -> str:
    """Extract the checksum from a string that identifies a callable, so that two can be compared.

    For "Net(width=2) #1a2b3c4d" it is "1a2b3c4d". The label before it is dropped because labels
    differ between versions of the run folder's format. A `module:name` string has no checksum, and
    is returned whole.
    """
    return fingerprint.rpartition(" #")[2]


def arguments_checksum(code: Callable[..., Any]) -> int:
    """A checksum of a partial's arguments, or of the numbers and text that a closure holds."""
    if isinstance(code, partial):
        return _checksum((code.args, code.keywords))
    names = code.__code__.co_freevars if isinstance(code, FunctionType) else ()
    held = read_by(code) if isinstance(code, FunctionType) else {}
    return _checksum({name: held[name] for name in names if isinstance(held.get(name), PLAIN)})


def _is_setting(name: object) -> bool:
    return "seed" not in str(name).lower() and not is_secret_name(str(name))


def _checksum(value: Any) -> int:
    return zlib.crc32(repr(_essence(value, MAX_DEPTH)).encode())


def _essence(value: Any, depth: int) -> Any:
    """Reduce `value` to plain data whose repr can be checksummed, the same in every process.

    Importable code becomes its name, and other code its bytecode and the values that it reads.
    Containers and objects are opened `depth` levels deep.
    """
    if isinstance(value, PLAIN + PRINTED):
        return value
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType) and "<" not in name_of(value):
        return name_of(value)
    if not depth:
        return None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, depth)
    inner = partial(_essence, depth=depth - 1)
    with suppress(Exception):  # a framework's tensor, unless it is on a device or has a gradient
        if hasattr(type(value), "__array__") and (array := np.asarray(value)).dtype != object:
            return array.shape, zlib.crc32(array.tobytes())
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(child)) for child in value)
    held = [(inner(key, depth=1), inner(child)) for key, child in _held(value)]
    return type(value).__qualname__, getattr(value, "__name__", None), sorted(held, key=repr)


def _held(value: Any) -> Iterator[tuple[Any, Any]]:
    """The (name, value) pairs that determine how `value` behaves, apart from seeds and secrets.

    Examples are a partial's function and arguments, a function's bytecode and the variables that it
    reads, and an object's attributes.
    """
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
        held = {"code": value.__code__, **read_by(value)}
    elif isinstance(value, type):
        held = {key: member for key, member in vars(value).items() if key != "__module__"}
        held["bases"] = value.__bases__
    else:
        held = dict(value if isinstance(value, Mapping) else getattr(value, "__dict__", {}))
    return ((key, child) for key, child in held.items() if _is_setting(key))


def read_by(function: FunctionType) -> dict[str, Any]:
    """A function's default arguments, and the globals and closure variables it reads, by name."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    found = {p.name: p.default for p in parameters if p.default is not p.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    shared = function.__globals__
    return found | {
        name: shared[name] for name in globals_read(function.__code__) if name in shared
    }


def globals_read(code: CodeType) -> Iterator[str]:
    """The global names that compiled code reads, in any function or class inside it too."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in loads)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from globals_read(inner)
