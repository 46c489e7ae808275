"""What an algorithm is."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from pydantic import PrivateAttr

from marl.algorithms.experience import Columns, Experience
from marl.algorithms.exploration import Exploration, choose
from marl.algorithms.replay import Replay
from marl.config.schema import LearnerConfig
from marl.config.section import Section
from marl.core.actions import ActionSpace, Kind
from marl.core.interfaces import Loss


class Algorithm(Section):
    """The outputs that a network needs, their loss, how they become actions, and what is kept.

    A subclass's annotated fields are its settings, which a config holds under `options`. Only
    `loss` must be written: the rest is Q-learning's.
    """

    uses_mean_field: ClassVar[bool] = True
    experience: ClassVar[type[Experience]] = Replay
    spaces: ClassVar[tuple[Kind, ...]] = ("Discrete",)
    """The kinds of action that it can take."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings by dotted key, in place of the config's own."""
    unread: ClassVar[tuple[str, ...]] = ()
    """Keys and sections, of which a change is refused."""
    _space: ActionSpace = PrivateAttr(default=ActionSpace())

    @property
    def space(self) -> ActionSpace:
        """That of the team that it plays. A loss finds it in `online.spec.action_space`."""
        return self._space

    def for_space(self, space: ActionSpace) -> Self:
        """A copy for a team with those actions."""
        copy = self.model_copy()
        copy._space = space
        return copy

    def outputs(self, actions: int) -> dict[str, int]:
        """The name and width of each output that may depend on the mean action."""
        return {"values": actions}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        """The outputs that the built-in network gives a head of their own, without it."""
        return {}

    def actor_sees_mean_field(self) -> bool:
        """Whether that head gets the mean action after all."""
        return False

    def shared_outputs(self, actions: int) -> dict[str, int]:
        """The outputs that are plain weights, from 0 and the same for every row."""
        return {}

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        """The inputs and outputs whose mean and deviation its batches set in the network.

        An observation that `is_sparse`, as MAgent's are, loses its speed if it is among them.
        """
        return ()

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        """The loss, written for "torch" or "tensorflow". `settings` are the config's `learner`."""
        raise NotImplementedError("an algorithm must define loss(self, backend, settings)")

    def values(self, outputs: Columns) -> np.ndarray:
        """The value of each action, as `policy.q_values` reports it. [rows, actions]."""
        return outputs["values"]

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        """What actions are chosen by. [rows, actions]."""
        return self.values(outputs)

    def act(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration, rng: Generator
    ) -> np.ndarray:
        """One legal action for each row."""
        temperature, epsilon, scale, noise = exploration
        scores = self.scores(outputs, scale)
        scores = scores if noise is None else scores + noise
        return choose(scores, legal, rng, temperature=temperature, epsilon=epsilon)
