"""Trained, frozen, random and scripted players are interchangeable."""

from typing import Protocol

import numpy as np

from marl.envs.teams import Outcome, TeamView
from marl.interfaces import State


class Policy(Protocol):
    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        """One action for each row of the view."""

    def get_state(self) -> State:
        """What it remembers of the episodes in progress."""

    def set_state(self, state: State) -> None: ...


class Agent(Policy, Protocol):
    """A policy that learns."""

    def observe(self, outcome: Outcome) -> None:
        """Take in what came of the latest `act`."""

    def learn(self, steps: int) -> None:
        """Order the updates that are due, `steps` into the run."""
