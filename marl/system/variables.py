"""Checksums of the variables that a user's environment code reads, to tell when they change."""

import dis
import random
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from marl.system.fingerprints import PLAIN, PRINTED, read_by
from marl.system.imports import is_users, name_of

MAX_DEPTH = 5
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Their games, base classes and wrappers keep nothing from one episode to the next.
KNOWN_PACKAGES = ("marl", "magent2", "mpe2", "pettingzoo", "gymnasium", "supersuit", "vmas")
_WRAPPED = ("env", "aec_env", "_env", "scenario", "batched")  # where a wrapper keeps what it wraps
_APPENDS = ("append", "extend", "add", "write")

Checksums = dict[str, int]


def shared_variables(*roots: Any) -> dict[str, Any]:
    """The global variables and class attributes that the classes or functions in `roots` read.

    The user's own functions and classes that `roots` refer to are searched too, recursively.
    Returns each variable's value, keyed by `module:name`.
    """
    return _Reach(roots).variables()


def game_variables(env: Any) -> dict[str, Any]:
    """The variables read by the user's code in `env` and the environments it wraps, by name.

    They include globals, class attributes and instance attributes.
    """
    layers = list(_layers(env))
    reach = _Reach(map(type, layers))
    return reach.variables() | {
        f"{type(layer).__name__}.{name}": value
        for layer in layers
        for name, value in vars(layer).items()
        if name in reach.attributes and name not in _WRAPPED and reach.has(type(layer))
    }


def made_checksum(env: Any) -> int:
    """A checksum of a newly made `env`, to tell whether two factories make the same environment.

    It covers the classes and instance attributes of `env` and the environments that it wraps, which
    reflect the constructor's arguments, and the simple constants that its code reads.
    """
    made = [
        (name_of(type(layer)), {n: x for n, x in vars(layer).items() if n not in _WRAPPED})
        for layer in _layers(env)
    ]
    constants = {n: x for n, x in shared_variables(type(env)).items() if isinstance(x, PLAIN)}
    return zlib.crc32(repr(_essence([made, constants], MAX_DEPTH + 2, "", False)).encode())


def checksums(variables: Mapping[str, Any], module: str = "") -> Checksums:
    """A checksum of each value in `variables`, by name, to detect later changes to the values.

    Objects of the user's own classes are checksummed by their attributes, and most library objects
    only by their type. `module` names a module, such as the environment's, whose package counts as
    the user's even if it is installed. The default, "", adds no such package.
    """
    return {
        name: zlib.crc32(repr(_essence(value, MAX_DEPTH, module, True)).encode())
        for name, value in variables.items()
    }


def changed(before: Checksums, after: Checksums) -> list[str]:
    """The names whose checksums differ between `before` and `after`, or that only one has."""
    return [name for name in before | after if before.get(name) != after.get(name)]


class _Reach:
    """Finds the user's code that some classes or functions depend on, and the variables it reads.

    The search starts from the constructor's `roots` argument, and follows references recursively.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.attributes: set[str] = set()
        self._classes: list[type] = []
        self._outer: dict[str, Any] = {}
        self._seen: set[int] = set()
        for root in roots:
            self._visit(root, _module_of(root.func if isinstance(root, partial) else root))

    def has(self, kind: type) -> bool:
        return kind in self._classes

    def variables(self) -> dict[str, Any]:
        found = dict(self._outer)
        for name, value in self._outer.items():
            if isinstance(value, ModuleType) and is_users(value.__name__, ""):
                found |= {f"{name}.{n}": x for n, x in vars(value).items() if n in self.attributes}
        for kind in self._classes:
            prefix = f"{kind.__module__}:{kind.__qualname__}"
            for name, value in vars(kind).items():
                if name in self.attributes or isinstance(value, FunctionType):
                    found[f"{prefix}.{name}"] = value
        return found

    def _visit(self, code: Any, named: str) -> None:
        if id(code) in self._seen:
            return
        self._seen.add(id(code))
        is_inspected = _is_inspected(_module_of(code), named)
        if isinstance(code, type):
            self._classes += [code] if is_inspected else []
            for member in (*code.__bases__, *(vars(code).values() if is_inspected else ())):
                self._visit(member, named)
        elif isinstance(code, FunctionType) and is_inspected:
            attributes, names = _names_read(code.__code__)
            self.attributes |= attributes
            for name, value in read_by(code).items():
                if name in names:
                    self._outer[f"{code.__module__}:{name}"] = value
                    self._visit(value, named)
        elif callable(code) or hasattr(type(code), "__get__"):  # a partial, property or decorator
            for holder in ("func", "fget", "__func__", "__wrapped__"):
                if not isinstance(code, type) and (inner := getattr(code, holder, None)):
                    self._visit(inner, named)


@cache
def _names_read(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the names that compiled `code` reads, as two sets: attributes and variables.

    The variables are globals and those of enclosing functions. A name that is only updated in place
    or appended to, as in `self.resets += 1`, does not count as read.
    """
    attributes, names = set[str](), set[str]()
    steps = list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if before.opname == "COPY" or after.argval in _APPENDS:  # as in `self.resets += 1`
            continue
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            names.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            attributes |= _names_read(inner)[0]
            names |= _names_read(inner)[1]
        elif isinstance(inner, str):  # which `getattr` may be given
            attributes.add(inner)
    return frozenset(attributes), frozenset(names)


def _layers(env: Any) -> Iterator[Any]:
    if hasattr(env, "__dict__"):
        yield env
        for inner in (vars(env).get(name) for name in _WRAPPED):
            if inner is not env and (hasattr(inner, "step") or hasattr(inner, "reset_world_at")):
                yield from _layers(inner)


def _module_of(code: Any) -> str:
    # A module has none, and its own `__getattr__` may raise anything.
    return "" if isinstance(code, ModuleType) else str(getattr(code, "__module__", "") or "")


@cache
def _is_inspected(module: str, named: str) -> bool:
    return (
        bool(module) and module.partition(".")[0] not in KNOWN_PACKAGES and is_users(module, named)
    )


def _essence(value: Any, depth: int, named: str, has_generators: bool) -> Any:
    """Reduce `value` to plain data whose repr can be checksummed, equal for equal contents.

    Containers and the user's own objects are opened `depth` levels deep. The package of the module
    `named` counts as the user's even if installed. The state of a random generator is included only
    if `has_generators` is True.
    """
    inner = partial(_essence, depth=depth - 1, named=named, has_generators=has_generators)
    if isinstance(value, PLAIN + PRINTED):
        return value
    if isinstance(value, GENERATORS):
        return repr(generator_state(value)) if has_generators else None
    if isinstance(value, ModuleType):
        return value.__name__
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__
    with suppress(Exception):  # a framework's tensor, unless it is on a device or has a gradient
        if hasattr(type(value), "__array__") and (array := np.asarray(value)).dtype != object:
            return array.shape, zlib.crc32(array.tobytes())
    if depth and isinstance(value, Mapping):
        return sorted((repr(inner(key)), repr(inner(child))) for key, child in value.items())
    if depth and isinstance(value, set | frozenset):
        return sorted(repr(inner(child)) for child in value)
    if depth and isinstance(value, list | tuple | deque | np.ndarray):
        return list(map(inner, value.flat if isinstance(value, np.ndarray) else value))
    if depth and (type(value) is SimpleNamespace or _is_inspected(type(value).__module__, named)):
        return inner(getattr(value, "__dict__", {}), depth=depth)
    return type(value).__name__


def generator_state(generator: Any) -> Any:
    """The state of a random generator, as plain data that changes with every sample drawn.

    `generator` is a NumPy Generator or RandomState, a `random.Random`, or the module `random` or
    `np.random`. A `random.SystemRandom` has no state, and gives None.
    """
    if isinstance(generator, random.SystemRandom):
        return None
    if hasattr(generator, "getstate"):
        return generator.getstate()
    is_legacy = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    return _essence(state, MAX_DEPTH, "", False)
