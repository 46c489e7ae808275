"""The `capturable` decorator, which marks code as safe to compile into a graph and replay."""

from typing import Any, TypeVar

_Code = TypeVar("_Code")


def capturable(code: _Code) -> _Code:
    """Mark a loss, a network layer, or a module or its class, as safe to compile into a graph.

    The mark promises that the code reads no Python state that changes, samples no random numbers
    from a global generator, and never turns a tensor into a Python value. It may then be traced by
    TensorFlow, captured in a CUDA graph, and run in a background process that trains while the main
    one acts. Unmarked code runs as ordinary Python at every call, in the caller's process.

    The mark does not pass to a wrapper, a `partial` or a subclass: mark that too.
    """
    # By its id, since `functools.wraps` and inheritance both copy attributes.
    code._capturable = id(code)  # type: ignore[attr-defined]
    return code


def is_capturable(*codes: Any) -> bool:
    """Whether all `codes` (functions, modules or classes) are marked as safe to compile.

    The `capturable` decorator sets that mark, on the object or its class. Any None is skipped.
    """
    functions = (getattr(code, "__func__", code) for code in codes if code is not None)
    return all(getattr(x, "_capturable", None) in (id(x), id(type(x))) for x in functions)
