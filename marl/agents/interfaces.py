"""The interface that trained, frozen, random and scripted policies share."""

from typing import Protocol

import numpy as np

from marl.core.interfaces import State
from marl.envs.spec.teams import TeamView


class Policy(Protocol):
    """Anything that chooses actions for the agents of a team."""

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        """Choose one action for each agent in `view`, in the order of its rows."""

    def get_state(self) -> State:
        """The policy's memory of the episodes in progress, for a checkpoint."""

    def set_state(self, state: State) -> None: ...
