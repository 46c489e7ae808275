"""Networks that an algorithm trains beside its policy, such as critics and mixers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from marl.core.specs import Shapes
from marl.errors import MarlError


@dataclass(frozen=True, kw_only=True)
class SubNetwork:
    """Declares a network that only training uses, such as a centralised critic or a mixer.

    An algorithm returns these by name from `sub_networks`, and its loss runs one with
    `online.sub(name, inputs)`, where `online` is the model being trained. By default the network
    has the layers that the config's `network` section describes. Set the field `module` to use a
    PyTorch or Keras module instead, or `function` and `weights` to use a plain function of learned
    weights.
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
    """The inputs and outputs that the built-in buffers normalise by a running mean and scale."""
    pools_team: bool = False
    """Whether the sub-network reads a team as a set. Every input is then [agents, ...], and one
    is `alive`. The built-in layers encode each agent alike, and pool the codes of the living."""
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
        if self.pools_team and (
            not self.inputs.keys() >= {"observation", "alive"} or "mean_action" in self.inputs
        ):
            raise MarlError(
                "a SubNetwork that `pools_team` needs the inputs 'observation' and 'alive', "
                "and cannot read 'mean_action'"
            )
        has_room = self.max_grad_norm is None or self.max_grad_norm > 0
        if not (0 <= self.rate < math.inf and has_room):
            raise MarlError("a SubNetwork needs a `rate` from 0 up, and a `max_grad_norm` above 0")
