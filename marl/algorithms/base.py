"""The base class of every algorithm."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from marl.algorithms.experience import Columns, Experience
from marl.algorithms.exploration import Exploration, chances, choose
from marl.algorithms.replay import Replay
from marl.algorithms.sub_networks import SubNetwork
from marl.config.schema import LearnerConfig
from marl.config.section import Section
from marl.core.actions import ActionSpace, Kind
from marl.core.interfaces import Loss
from marl.core.specs import Shapes
from marl.errors import MarlError


class Algorithm(Section):
    """Defines a learning algorithm: its network's outputs, loss, choice of actions and storage.

    A subclass must define `loss`, and the other members default to Q-learning's. Its annotated
    fields are its settings, which a config holds under `options`.
    """

    uses_mean_field: ClassVar[bool] = True
    """Whether the network gets the neighbours' mean action as an input."""
    is_stochastic: ClassVar[bool] = False
    """Whether the policy is action probabilities, and so by default samples in evaluation too."""
    experience: ClassVar[type[Experience]] = Replay
    """The class that stores transitions and makes training batches from them."""
    training_inputs: ClassVar[tuple[str, ...]] = ()
    """The inputs that batches hold and acting never sees: `global_state`, `joint_observation`."""
    for_crowds: ClassVar[str | None] = None
    """The algorithm to suggest when a team is too large for this one."""
    spaces: ClassVar[tuple[Kind, ...]] = ("Discrete",)
    """The kinds of action space that this algorithm supports."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Default values of config keys under this algorithm, by dotted key."""
    unread: ClassVar[tuple[str, ...]] = ()
    """Config keys and sections that this algorithm ignores. Setting one is an error."""
    _space: ActionSpace = PrivateAttr(default=ActionSpace())

    @property
    def space(self) -> ActionSpace:
        """The action space of the team that this algorithm controls.

        A loss finds it in `online.spec.action_space`.
        """
        return self._space

    def for_space(self, space: ActionSpace) -> Self:
        """A copy of this algorithm that controls a team with the action space `space`."""
        copy = self.model_copy()
        copy._space = space
        return copy

    def outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output of the network's main head, such as Q-values.

        `actions` is the number of actions, or the width of an action vector. This head sees the
        mean action.
        """
        return {"values": actions}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output of a separate actor head, such as logits."""
        return {}

    def actor_sees_mean_field(self) -> bool:
        """Whether the actor head gets the mean action as an input too."""
        return False

    def shared_outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output that is a learned vector, the same for every row.

        Such an output starts at zero. PPO's log standard deviation is an example.
        """
        return {}

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        """The inputs and outputs that the network scales by a running mean and standard deviation.

        The algorithm's batches must supply those statistics. `is_sparse` says that the observation
        is sparse, as MAgent's are: normalising it would make it dense, and slow.
        """
        return ()

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        """The networks to train beside the policy, such as a critic or a mixer, by name.

        `inputs` gives the shape of one row of each input that a batch has: the policy's, for one
        agent; the training-only ones; and `alive`, of (agents,), if rows are whole teams.
        """
        return {}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        """The loss function for "torch" or "tensorflow", given the config's `learner` section.

        It is called as `loss(online, target, batch)`, and returns each row's loss and error.
        """
        raise NotImplementedError("an algorithm must define loss(self, backend, settings)")

    def values(self, outputs: Columns) -> np.ndarray:
        """The Q-values in a network's outputs, for `policy.q_values`. [rows, actions]."""
        if "values" not in outputs:
            raise MarlError("this policy is an actor alone, so it has no Q-values")
        return outputs["values"]

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        """The scores from which `act` samples actions: by default Q-values. [rows, actions].

        `scale` is the training temperature, by which logits can be put on the scale of Q-values.
        """
        return self.values(outputs)

    def act(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration, rng: Generator
    ) -> np.ndarray:
        """Choose an action for each agent from the network's outputs, each of [rows, width].

        `legal` is a mask of [rows, actions], or None if every action is legal.
        """
        temperature, epsilon, scale, noise = exploration
        scores = self.scores(outputs, scale)
        scores = scores if noise is None else scores + noise
        return choose(scores, legal, rng, temperature=temperature, epsilon=epsilon)

    def probabilities(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration
    ) -> np.ndarray:
        """The probability with which `act` chooses each action. [rows, actions].

        A subclass that changes `act` must change this too, or its policy has no probabilities.
        """
        temperature, epsilon, scale, _ = exploration
        return chances(self.scores(outputs, scale), legal, temperature=temperature, epsilon=epsilon)
