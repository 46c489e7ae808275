"""The interface that trained, frozen, random and scripted policies share."""

from typing import Protocol

import numpy as np

from marl.core.interfaces import State
from marl.envs.spec.teams import TeamView


class Policy(Protocol):
    """Anything that chooses actions for the agents of a team."""

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        """Choose an action for each of a team's living agents, whose observations are in `view`.

        The actions are in the same order as the observations.
        """

    def get_state(self) -> State:
        """What the policy remembers of the episodes in progress, to be saved in a checkpoint.

        Examples are each agent's recent observations and recurrent state. Weights are not included.
        """

    def set_state(self, state: State) -> None: ...
