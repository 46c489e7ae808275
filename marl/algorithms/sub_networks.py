"""Networks that an algorithm trains beside its policy, such as critics and mixers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from marl.core.specs import Shapes
from marl.errors import MarlError


@dataclass(frozen=True, kw_only=True)
class SubNetwork:
    """A network that only training uses. A loss calls it as `online.sub(name, inputs)`.

    By default it has the built-in layers that the config's `network` section describes. With
    `module` it is a module of your own, and with `function` a function of `weights`.
    """

    inputs: Shapes
    """The shape of one row of each input that the sub-network reads, by name."""
    outputs: dict[str, int]
    """The name and width of each of the sub-network's outputs."""
    module: Callable[[str], Any] | None = None
    """A factory that, given "torch" or "tensorflow", makes a module from inputs to outputs."""
    function: Callable[[str], Callable[..., Any]] | None = None
    """A factory that, given "torch" or "tensorflow", returns `(weights, inputs) -> outputs`."""
    weights: Shapes | None = None
    """The shape of each weight of `function`, by name. Vectors start at zero."""
    normalised: tuple[str, ...] = ()
    """The inputs and outputs that `Rollouts` scales by a running mean and standard deviation."""
    rate: float = 1.0
    """The sub-network's learning rate, as a multiple of `learner.learning_rate`."""
    max_grad_norm: float | None = None
    """The limit on the sub-network's gradient norm, by default `learner.max_grad_norm`."""

    def __post_init__(self) -> None:
        if self.module and self.function:
            raise MarlError("a SubNetwork takes a `module` or a `function`, and not both")
        if self.weights is not None and not self.function:
            raise MarlError("a SubNetwork's `weights` are for its `function`, and it has none")
        if not (self.inputs or self.function):
            raise MarlError("a SubNetwork needs `inputs`, unless it is a `function`")
        has_room = self.max_grad_norm is None or self.max_grad_norm > 0
        if not (0 <= self.rate < math.inf and has_room):
            raise MarlError("a SubNetwork needs a `rate` from 0 up, and a `max_grad_norm` above 0")
