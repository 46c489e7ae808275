"""Checks what a user's network and loss return, with the same messages on both backends."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl.core.batches import Batch
from marl.core.specs import NetworkSpec
from marl.errors import MarlError

_MODULES = {"torch": "torch.nn.Module", "tensorflow": "keras.Model"}
RESERVED_METRICS = ("loss", "grad_norm")


def wrong_module(spec: NetworkSpec, made: Any, backend: str) -> MarlError:
    """The error for a user's network-building function that returned the wrong type of object.

    `spec` names the function, and `made` is what it returned in place of a `torch.nn.Module` or a
    `keras.Model`, whichever `backend` needs.
    """
    packages = {base.__module__.partition(".")[0] for base in type(made).__mro__}
    owner = "torch" if "torch" in packages else "tensorflow" if "keras" in packages else None
    found = f"a {type(made).__name__}"
    if owner not in (None, backend):
        found += f", which is a {_MODULES[str(owner)]}; set backend={owner}"
    return MarlError(
        f"on the {backend} backend the network {spec.factory} must return a "
        f"{_MODULES[backend]}, and it returned {found}"
    )


def shared_module(spec: NetworkSpec) -> MarlError:
    """The error for a user's network-building function that reuses weights between calls.

    `spec` names the function. The acting, online and target networks each need their own weights.
    """
    return MarlError(
        f"the network {spec.factory} must make new weights at each call, since acting, learning "
        "and the target each have a copy"
    )


def probe(spec: NetworkSpec) -> Batch:
    """A small batch of all-ones inputs on which to try out the network that `spec` describes.

    The batch size differs from the size of every output, so that swapped axes are noticed.
    """
    rows = next(n for n in range(2, 99) if n not in spec.all_outputs.values())
    return {
        name: np.ones((rows, *(size or 1 for size in shape)), np.float32)
        for name, shape in spec.all_inputs.items()
    }


def as_outputs(returned: Any) -> dict[str, Any]:
    return dict(returned) if isinstance(returned, Mapping) else {"values": returned}


def check_outputs(spec: NetworkSpec, inputs: Batch, outputs: Batch, tensor: type) -> None:
    """Raise a MarlError unless a network's `outputs` for `inputs` are what `spec` declares.

    Each declared output must be there with the shape [batch, declared size], and every output must
    be an instance of `tensor`, the framework's tensor class.
    """
    rows = len(next(iter(inputs.values())))
    culprit = f"the network {spec.factory}" if spec.factory else "a sub-network's function"
    for name, width in spec.all_outputs.items():
        if name not in outputs:
            raise MarlError(
                f"{culprit} must return a dict with {list(spec.all_outputs)}, "
                f"and it gave {list(outputs)}"
            )
        if (found := _describe(outputs[name], tensor)) != f"shape {(rows, width)}":
            raise MarlError(
                f"{culprit} must return '{name}' of shape (rows, {width}): "
                f"for {rows} rows {(rows, width)} was expected, and it gave {found}"
            )
    for name, output in outputs.items():
        if not isinstance(output, tensor):
            raise MarlError(f"{culprit} gave '{name}' as {_describe(output, tensor)}")


def read_loss(returned: Any, rows: int | None, tensor: type) -> tuple[Any, Any, dict[str, Any]]:
    """Check a loss function's return value, and unpack it as (losses, errors, metrics to log).

    The losses and the errors (such as TD errors) must be tensors with one value per example, and
    the metrics are optional. `tensor` is the framework's tensor class. `rows` is the batch size, or
    None if that is unknown because a graph is being traced.
    """
    is_pair = isinstance(returned, tuple | list) and len(returned) in (2, 3)
    if not is_pair or (len(returned) == 3 and not isinstance(returned[2], Mapping)):
        raise MarlError(
            "a loss must return (loss of each row, error of each row), and may add a dict of "
            f"metrics to log; it returned {_describe(returned, tensor)}"
        )
    for what, values in zip(("loss", "error"), returned, strict=False):
        shape = tuple(values.shape) if isinstance(values, tensor) else ()  # type: ignore[attr-defined]
        if len(shape) != 1 or (rows is not None and shape[0] not in (rows, None)):
            raise MarlError(
                f"a loss must return the {what} of each row, as a tensor of shape "
                f"({rows or 'rows'},); it returned {_describe(values, tensor)}"
            )
    metrics = dict(returned[2]) if len(returned) == 3 else {}
    if taken := [name for name in metrics if name in RESERVED_METRICS or not isinstance(name, str)]:
        raise MarlError(f"a loss's metric cannot be called {taken[0]!r}")
    return returned[0], returned[1], metrics


def _describe(value: Any, tensor: type) -> str:
    if isinstance(value, tensor):
        return f"shape {tuple(value.shape)}"  # type: ignore[attr-defined]
    return f"a {type(value).__module__.partition('.')[0]} {type(value).__name__}".replace(
        "builtins ", ""
    )
