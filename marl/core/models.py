"""Describes and holds a "model": all the networks that are trained together on one loss."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from marl.core.batches import Batch, Inputs
from marl.core.specs import (
    ALIVE,
    STATISTICS,
    NetworkCode,
    NetworkSpec,
    Shapes,
    Weights,
    check_weights,
)
from marl.errors import MarlError, suggest

_Network = TypeVar("_Network", bound=Any)

TRAINING_INPUTS = ("global_state", "joint_observation")
SUB = "sub/"  # begins the names of a sub-network's weights


@dataclass(frozen=True, kw_only=True)
class SubSpec:
    """Describes a network that only training uses, such as a critic, and its optimiser settings."""

    network: NetworkSpec
    rate: float = 1.0  # multiplies the learning rate
    max_grad_norm: float | None = None  # None for the policy's limit


class Normalised(NamedTuple):
    """An input or an output that a network normalises, with statistics of `width` numbers each."""

    name: str
    width: int
    is_input: bool


@dataclass(frozen=True)
class ModelSpec:
    """Describes all the networks that are trained together on one loss.

    There are `members` policy networks with the architecture `policy`: one, or one per agent of a
    team. `subs` describes, by name, any networks that only training uses, such as a central critic.
    """

    policy: NetworkSpec
    members: int = 1
    team_size: int = 0  # the agents in a row, if a row of a batch is a whole team's step
    training_inputs: Shapes = field(default_factory=dict)
    subs: dict[str, SubSpec] = field(default_factory=dict)

    @property
    def available(self) -> Shapes:
        """The shape of each input that a training-only network, such as a critic, may read.

        These are the policy's inputs and any that only training has, such as the global state. A
        recurrent policy adds its hidden state, and a batch of whole teams adds the mask of living
        agents. Shapes have no batch axis.
        """
        memory = {"state": (self.policy.gru_units,)} if self.policy.gru_units else {}
        alive = {ALIVE: (self.team_size,)} if self.team_size else {}
        return self.policy.inputs | memory | self.training_inputs | alive

    @property
    def parts(self) -> dict[str, SubSpec]:
        """A dict that describes each network, keyed by the prefix of that network's weight names.

        Policy networks come first. A single one has the empty prefix, and several have "agent0/",
        "agent1/" and so on. Networks that only training uses, such as a critic, follow as
        "sub/NAME/".
        """
        prefixes = [f"agent{n}/" for n in range(self.members)] if self.members > 1 else [""]
        policies = dict.fromkeys(prefixes, SubSpec(network=self.policy))
        return policies | {f"{SUB}{name}/": sub for name, sub in self.subs.items()}

    @property
    def normalised(self) -> dict[str, Normalised]:
        """All that the networks normalise, keyed by the prefix of its statistics' weight names."""
        return {
            f"{prefix}{STATISTICS}/{name}": Normalised(
                name, part.network.statistics_width(name), name in part.network.normalised_inputs
            )
            for prefix, part in self.parts.items()
            for name in part.network.normalised
        }

    def split(self, weights: Weights) -> tuple[list[Weights], Weights]:
        """Split `weights` into a list with a dict per policy network, and one dict of the rest.

        The rest belong to the networks that only training uses, such as a critic.
        """
        subs = {n: x for n, x in weights.items() if self.subs and n.startswith(SUB)}
        rest = {name: x for name, x in weights.items() if name not in subs}
        return [under(prefix, rest) for prefix in list(self.parts)[: self.members]], subs


class ModelCode(NamedTuple):
    """The Python functions needed to build and run the networks that a `ModelSpec` describes.

    One example is a function that builds a user's own module. `policy` has the policy network's
    functions, and `subs` those of each training-only network, such as a critic, by name.
    """

    policy: NetworkCode = NetworkCode()
    subs: Mapping[str, NetworkCode] = {}


def under(prefix: str, weights: Mapping[str, np.ndarray]) -> Weights:
    """The weights whose names start with `prefix`, with that prefix removed."""
    return {n.removeprefix(prefix): x for n, x in weights.items() if n.startswith(prefix)}


class Networks(Generic[_Network]):
    """A container for all the networks that are trained together on one loss.

    Those are the policy networks and any that only training uses, such as a critic. This base class
    has the logic that PyTorch and TensorFlow share, and each has a subclass. The constructor's
    `make` is the function that builds one network in that framework.
    """

    def __init__(
        self,
        spec: ModelSpec,
        weights: Weights | np.random.Generator,
        code: ModelCode,
        make: Callable[[NetworkSpec, Any, NetworkCode], _Network],
    ) -> None:
        self.model_spec, self.spec = spec, spec.policy
        codes = [code.policy] * spec.members + [code.subs[name] for name in spec.subs]
        self.parts: dict[str, _Network] = {}
        for (prefix, part), part_code in zip(spec.parts.items(), codes, strict=True):
            part_weights: Any = weights
            if isinstance(weights, Mapping):
                part_weights = under(prefix, weights) if prefix else spec.split(weights)[0][0]
            self.parts[prefix] = make(part.network, part_weights, part_code)
        networks = list(self.parts.values())
        self.members = networks[: spec.members]
        self.subs = dict(zip(spec.subs, networks[spec.members :], strict=True))
        self.cluster = networks[0].cluster
        self.parameters = self._merged(lambda network: network.parameters)
        self.capturable = all(network.capturable for network in networks)
        self.may_sample = any(network.may_sample for network in networks)
        self._shapes = self._merged(lambda network: network.shapes)

    def get_weights(self) -> Weights:
        """Copies of all networks' weights, by name.

        Those of a network that only training uses, such as a critic, begin with "sub/NAME/".
        """
        return self._merged(lambda network: network.get_weights())

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Load all networks' weights, which must have the names and shapes of `get_weights`."""
        if len(self.parts) == 1:
            self.members[0].set_weights(weights)
            return
        check_weights(self._shapes, weights)
        for prefix, network in self.parts.items():
            network.set_weights({name: weights[prefix + name] for name in network.shapes})

    def follow(self, other: "Networks[_Network]", tau: Any) -> None:
        """Polyak update: move every weight a fraction `tau` of the way to its value in `other`."""
        for prefix, network in self.parts.items():
            network.follow(other.parts[prefix], tau)

    def _merged(self, read: Callable[[_Network], Mapping[str, Any]]) -> dict[str, Any]:
        return {
            p + name: x for p, network in self.parts.items() for name, x in read(network).items()
        }

    def _alone(self, inputs: Batch) -> _Network:
        """Return the single policy network, after checking that `inputs` has one agent per example.

        Raises a MarlError if each example is a whole team, or if there are several policy networks.
        """
        if len(self.members) > 1 or (self.model_spec.team_size and ALIVE in inputs):
            raise MarlError("this batch holds whole teams, so call `team(inputs)` on the network")
        return self.members[0]

    def _of_agents(self, inputs: Batch) -> Batch:
        """Return a team's `inputs` without the entries that an agent's policy network may not see.

        Those are the global state, the joint observation and the mask of living agents.
        """
        if not self.model_spec.team_size:
            raise MarlError("`team` needs batches of whole teams, as TeamReplay makes")
        return {n: x for n, x in inputs.items() if n not in (*TRAINING_INPUTS, ALIVE)}

    def _sub_inputs(self, name: str, inputs: Batch, estimate: Callable[[], Any]) -> Batch:
        """Return the entries of `inputs` that a training-only network, such as a critic, reads.

        `name` says which network. Shapes are checked, and an input that is a sequence for a
        recurrent policy is cut to its newest step. If the mean action is missing from `inputs` and
        the policy learns to predict it, `estimate()` supplies that prediction.
        """
        if name not in self.subs:
            hint = suggest(name, self.subs) if self.subs else "the algorithm has none"
            raise MarlError(f"there is no sub-network '{name}': {hint}")
        given, picked = inputs.data if isinstance(inputs, Inputs) else inputs, {}
        for key, shape in self.subs[name].spec.inputs.items():
            if key == "mean_action" and key not in given and self.spec.estimator_weights:
                picked[key] = estimate()
            elif key not in given:
                raise MarlError(f"the sub-network '{name}' was not given its input '{key}'")
            elif self.spec.gru_units and len(given[key].shape) == len(shape) + 2:
                picked[key] = (
                    given[key][:, :, -1] if self.model_spec.team_size else given[key][:, -1]
                )
            else:
                picked[key] = given[key]
            found = tuple(getattr(picked[key], "shape", [None, None]))[1:]  # sparse rows have none
            is_fixed = None not in found and self.spec.entity_axis(key) is None
            if is_fixed and math.prod(found) != math.prod(shape):
                hint = ""
                if self.model_spec.team_size:
                    hint = ". In a team's batch, an agent's inputs are [rows, agents, ...]"
                raise MarlError(
                    f"the sub-network '{name}' takes '{key}' in rows of {shape}, and was given "
                    f"rows of {found}{hint}"
                )
        return picked


class Target:
    """The target networks, as passed to a loss function: dropout is off, and no gradient flows."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, inputs: Batch) -> dict[str, Any]:
        """Run the target policy on `inputs`. Returns outputs by name, each [batch, size]."""
        return self._model.detached(lambda: self._model(inputs, training=False))

    def team(self, inputs: Batch) -> dict[str, Any]:
        """Run the target policy for every agent, on `inputs` in which each example is a whole team.

        Returns the outputs by name, each [batch, agents, size].
        """
        return self._model.detached(lambda: self._model.team(inputs, training=False))

    def sub(self, name: str, inputs: Batch) -> dict[str, Any]:
        """Run the target copy of the training-only network `name`, such as a critic, on `inputs`.

        Returns its outputs by name, each [batch, size].
        """
        return self._model.detached(lambda: self._model.sub(name, inputs, frozen=True))
