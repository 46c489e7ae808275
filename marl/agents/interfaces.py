"""Trained, frozen, random and scripted players are interchangeable."""

from typing import Protocol

import numpy as np

from marl.core.interfaces import State
from marl.envs.spec.teams import TeamView


class Policy(Protocol):
    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        """One action for each row of the view."""

    def get_state(self) -> State:
        """What it remembers of the episodes in progress."""

    def set_state(self, state: State) -> None: ...
