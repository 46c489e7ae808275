"""Decorators that say what may be done with a user's code: `capturable` and `separable`."""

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
    return all(_has_mark(code, "_capturable") for code in codes if code is not None)


def separable(loss: _Code) -> _Code:
    """Mark a loss as one that may be computed on parts of a batch, in several threads at once.

    The mark promises that each example's loss depends on that example alone, and not on a statistic
    of the batch, and that each metric is a mean over examples. On a CPU, an on-policy algorithm's
    large batch is then split into shards whose gradients are added. That takes effect only if the
    loss is also `capturable`, and the networks are built-in layers with no learned estimator. The
    shards depend on the batch's size alone, so the number of cores never changes a result.

    The mark does not pass to a wrapper or a `partial`: mark that too.
    """
    loss._separable = id(loss)  # type: ignore[attr-defined]
    return loss


def is_separable(loss: Any) -> bool:
    """Whether `loss` may be computed on parts of a batch, as the `separable` decorator says."""
    return _has_mark(loss, "_separable") and is_capturable(loss)


def _has_mark(code: Any, mark: str) -> bool:
    code = getattr(code, "__func__", code)
    return getattr(code, mark, None) in (id(code), id(type(code)))
