"""The `capturable` mark, by which code promises that it is safe to trace once and then replay."""

from typing import Any, TypeVar

_Code = TypeVar("_Code")


def capturable(code: _Code) -> _Code:
    """Mark a loss, a layer, or a module or its class, as safe to run without its Python.

    The mark promises that the code reads no Python state that changes, samples no random numbers
    from a global generator, and never turns a tensor into a Python value. It may then be traced by
    TensorFlow, captured in a CUDA graph, and run in the process that makes overlapped updates.
    Unmarked code is called afresh, in the caller's process, every time.

    The mark does not pass to a wrapper, a `partial` or a subclass: mark that too.
    """
    # By its id, since `functools.wraps` and inheritance both copy attributes.
    code._capturable = id(code)  # type: ignore[attr-defined]
    return code


def is_capturable(*codes: Any) -> bool:
    """Whether each of `codes`, or its class, is marked `capturable`. Any None is skipped."""
    functions = (getattr(code, "__func__", code) for code in codes if code is not None)
    return all(getattr(x, "_capturable", None) in (id(x), id(type(x))) for x in functions)
