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
    """The base class of RL algorithms, which define a loss, network outputs and a way to act.

    A subclass must define `loss`, and everything else defaults to Q-learning with a replay buffer.
    A subclass's annotated fields, such as `clip: float = 0.2`, are its hyperparameters, which a
    config sets under `options`.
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
    noise_defaults: ClassVar[Mapping[str, Any]] = {"mean_action.estimator": "distribution"}
    """Further defaults in a `CommonNoiseGame`, where a policy must read the crowd.

    They apply only if the algorithm `uses_mean_field`.
    """
    unread: ClassVar[tuple[str, ...]] = ()
    """Config keys and sections that this algorithm ignores. Setting one is an error."""
    _space: ActionSpace = PrivateAttr(default=ActionSpace())

    @property
    def space(self) -> ActionSpace:
        """The action space of the team that this algorithm controls.

        A loss function, which is not given the algorithm, can read the same space from its first
        argument, the model being trained, as `online.spec.action_space`.
        """
        # Acting reads this often, and pydantic takes microseconds to find `self._space`.
        private: Any = self.__pydantic_private__
        space: ActionSpace = private["_space"]
        return space

    def for_space(self, space: ActionSpace) -> Self:
        """A copy of this algorithm that controls a team with the action space `space`."""
        copy = self.model_copy()
        copy._space = space
        return copy

    def outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output of the network's value head: by default, Q-values.

        `actions` is the number of actions, or the width of an action vector. If the algorithm uses
        the neighbours' mean action, this head always gets it as an input.
        """
        return {"values": actions}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output of the actor head, such as `{"logits": actions}`.

        `actions` is the number of actions, or the width of an action vector. The default is empty,
        which means that the network has no actor head, as in Q-learning.
        """
        return {}

    def actor_sees_mean_field(self) -> bool:
        """Whether the actor, like the critic, gets the neighbours' mean action as an input."""
        return False

    def shared_outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output that is a learned vector, independent of the input.

        PPO's log standard deviation is an example. Such an output starts at zero. `actions` is the
        number of actions, or the width of an action vector.
        """
        return {}

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        """The names of the network's inputs and outputs to normalise, such as "observation".

        By default there are none. The network scales them by running statistics, which the built-in
        replay and rollout buffers keep up to date. Sets of entities are normalised if "observation"
        is. `is_sparse` is True if observations are sparse arrays, which normalising would make
        dense and slow.
        """
        return ()

    def inputs_for_training(self, has_sets: bool) -> tuple[str, ...]:
        """The inputs that batches hold and acting never sees: by default, `training_inputs`.

        `has_sets` is True if the policy reads sets of entities, and so can play any number of them.
        """
        return self.training_inputs

    def sub_networks(self, inputs: Shapes) -> dict[str, SubNetwork]:
        """Declare the networks to train beside the policy, such as a critic or a mixer, by name.

        By default there are none. `inputs` gives the shape, without the batch axis, of each input
        that they may read, such as one agent's "observation" or the "global_state". If the
        algorithm learns from whole teams, as QMIX does, there is also "alive", a mask with one
        entry per agent.
        """
        return {}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        """Return the loss function for `backend`, which is "torch" or "tensorflow".

        `settings` is the config's `learner` section. The function is called as
        `loss(online, target, batch)`, with the networks being trained and their target copies. It
        returns each sample's loss and its error, such as the TD error, which sets replay
        priorities.
        """
        raise NotImplementedError("an algorithm must define loss(self, backend, settings)")

    def values(self, outputs: Columns) -> np.ndarray:
        """Pick the Q-values, [agents, actions], out of a network's `outputs`, a dict of arrays.

        Raises a MarlError if there are none, because the network is an actor alone.
        """
        if "values" not in outputs:
            raise MarlError("this policy is an actor alone, so it has no Q-values")
        return outputs["values"]

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        """Return the action scores, [agents, actions], whose softmax or argmax picks the actions.

        By default they are the Q-values in the network's `outputs`. An actor-critic instead returns
        its logits times `scale`, the Boltzmann temperature used in training. That cancels the
        softmax's division by the temperature, so that actions follow the actor's own distribution.
        """
        return self.values(outputs)

    def act(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration, rng: Generator
    ) -> np.ndarray:
        """Choose an action for each agent: by default, Boltzmann and epsilon-greedy on Q-values.

        `outputs` holds the network's outputs by name, each [agents, width]. `legal` is a mask of
        [agents, actions], or None if every action is legal.
        """
        temperature, epsilon, scale, noise = exploration
        scores = self.scores(outputs, scale)
        scores = scores if noise is None else scores + noise
        return choose(scores, legal, rng, temperature=temperature, epsilon=epsilon)

    def probabilities(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration
    ) -> np.ndarray:
        """The probability with which `act` chooses each action, as [agents, actions].

        `outputs` holds the network's outputs by name, and `legal` masks the actions (None allows
        all). A subclass that overrides `act` must override this too, or asking its policy for
        probabilities raises an error.
        """
        temperature, epsilon, scale, _ = exploration
        return chances(self.scores(outputs, scale), legal, temperature=temperature, epsilon=epsilon)
