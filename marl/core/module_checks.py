"""Finds state in a user's network that PyTorch or Keras has not registered as a weight or buffer.

The acting, online and target networks are separate copies of the user's module. Unregistered state,
such as a tensor in a plain list, would be neither trained nor copied between them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from marl.core.batches import Batch
from marl.core.checks import probe
from marl.core.specs import NetworkSpec, Weights
from marl.errors import MarlError

MAX_VISITS, MAX_NAMED = 20_000, 3
_FRAMEWORKS = ("torch", "tensorflow", "keras", "numpy", "builtins", "logging")
_HOLDERS = ("_modules", "_buffers", "_parameters")  # torch's dicts, which a user never names


class Unlisted(NamedTuple):
    """A number or array in a user's network that is not registered as a weight or buffer."""

    values: np.ndarray
    trainable: object = None  # the tensor itself, if it asks for a gradient


class ModuleCopy(Protocol):
    """The interface through which a user's PyTorch or Keras network is checked for untracked state.

    That is any number or array that is not registered as a weight or buffer. Each backend
    implements the interface, to expose the weights, outputs and other values of one instance.
    """

    parameters: dict[str, Any]

    def get_weights(self) -> Weights: ...

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None: ...

    def evaluate(self, inputs: Batch) -> Weights:
        """The module's outputs for `inputs` in evaluation mode (no dropout), as arrays by name."""

    def unlisted(self) -> dict[str, Unlisted]:
        """The module's numbers and arrays that are not registered as weights or buffers.

        They are keyed by attribute path, such as "blocks[0].w".
        """


def check_copies(spec: NetworkSpec, module: ModuleCopy, second: ModuleCopy, advice: str) -> None:
    """Raise a MarlError if a user's network keeps state that would not be copied or trained.

    `module` and `second` are two instances of the network that `spec` describes, built from
    different seeds. Their outputs must agree once they are given equal weights. `advice` ends the
    error message.
    """
    rng, saved = np.random.default_rng(0), module.get_weights()
    # With noise, so that a last layer of zeros hides nothing.
    weights = saved | {
        n: saved[n] + rng.normal(0, 0.1, saved[n].shape).astype(np.float32)
        for n in module.parameters
        if n in saved
    }
    inputs = dict(probe(spec))
    for name in sorted(inputs.keys() - {"present"}):  # a row of ones stays, for whole numbers
        inputs[name][1:] = rng.random(inputs[name][1:].shape, np.float32)
    outputs = []
    for copy in (module, module, second):
        copy.set_weights(weights)
        outputs.append(copy.evaluate(inputs))
    module.set_weights(saved)

    ours, theirs = module.unlisted(), second.unlisted()
    pairs = {name: (value, theirs[name]) for name, value in ours.items() if name in theirs}
    # What both copies share was made outside the factory, and is hidden on purpose.
    untrained = [n for n, (a, b) in pairs.items() if a.trainable is not b.trainable]
    if untrained:
        raise MarlError(
            f"the network {spec.factory} holds weights that would never be trained or saved, in "
            f"{_listed(untrained)}; {advice}"
        )
    if _agree(outputs[0], outputs[1]) and not _agree(outputs[0], outputs[2]):  # noise is no fault
        differing = [n for n, (a, b) in pairs.items() if a.values.tobytes() != b.values.tobytes()]
        arrays = [name for name in differing if ours[name].values.ndim]
        where = _listed(arrays or differing) or "a variable outside it"
        raise MarlError(
            f"each copy of the network {spec.factory} has other values in {where}, which is not "
            f"among its saved state, so it could not learn; {advice}"
        )


def find_unlisted(
    root: Any, layer: type, listed: Iterable[Any], read: Callable[[Any], Unlisted | None]
) -> dict[str, Unlisted]:
    """Find the numbers and arrays in a network that are not registered as weights or buffers.

    They are returned by attribute path, such as "blocks[0].w". `root` is the network, `listed` its
    registered tensors, and `layer` the framework's layer class, such as `torch.nn.Module`. `read`
    makes the record that is returned for a tensor, and gives None for any other object.
    """
    known, found = set(map(id, listed)), {}
    for path, value in _attributes(root, layer):
        if isinstance(value, np.ndarray | np.number | int | float):
            found[path] = Unlisted(np.asarray(value))
        elif id(value) not in known and (tensor := read(value)):
            found[path] = tensor
    return found


def _attributes(root: Any, layer: type) -> Iterator[tuple[str, Any]]:
    """Yield each value held in the network `root`, at any depth, with a path like "blocks[0].w".

    It searches containers, plain objects and instances of `layer`, the framework's layer class.
    """
    waiting, seen = deque([("", root)]), set[int]()
    while waiting and len(seen) < MAX_VISITS:
        path, value = waiting.popleft()
        if isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            children = [(f"{path}[{key!r}]", child) for key, child in items]
        elif isinstance(value, layer) or _is_plain_object(value):
            members = dict(vars(value))
            for holder in _HOLDERS:
                members |= members.pop(holder, {})
            children = [(f"{path}.{name}".lstrip("."), child) for name, child in members.items()]
        else:
            yield path, value
            continue
        if id(value) not in seen:
            seen.add(id(value))
            waiting += children


def _is_plain_object(value: Any) -> bool:
    is_foreign = type(value).__module__.partition(".")[0] in _FRAMEWORKS
    return hasattr(value, "__dict__") and not is_foreign and not hasattr(value, "shape")


def _agree(ours: Weights, theirs: Weights) -> bool:
    return all(np.allclose(ours[n], theirs[n], rtol=1e-4, atol=1e-6, equal_nan=True) for n in ours)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:MAX_NAMED]))
