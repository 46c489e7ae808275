"""A policy that explores, and hands what comes of it to its networks' experience."""

from collections.abc import Sequence

import numpy as np

from marl.agents.policy import Columns, Decision, NetworkPolicy
from marl.algorithms import Experience, Exploration, Step
from marl.config.schema import ExplorationConfig
from marl.envs.teams import Outcome, TeamView
from marl.interfaces import State


class Agent:
    """`experiences` has one for each of the policy's networks."""

    def __init__(
        self,
        policy: NetworkPolicy,
        experiences: Sequence[Experience],
        exploration: ExplorationConfig,
        total_steps: int,
    ) -> None:
        self.policy, self.experiences = policy, experiences
        self._exploration, self._total_steps = exploration, total_steps
        self.steps = 0  # where its schedules stand
        self._acted: tuple[TeamView, Decision]

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        settings, now = self._exploration, (self.steps, self._total_steps)
        scale = settings.temperature.at(*now)
        temperature = scale if settings.strategy == "boltzmann" else 0.0
        exploration = Exploration(temperature, settings.epsilon.at(*now), scale)
        decision = self.policy.decide(view, rng, exploration, settings.herding.at(*now) * scale)
        self._acted = view, decision
        return decision.actions

    def observe(self, outcome: Outcome, rng: np.random.Generator) -> None:
        """Take in what came of the latest `act`."""
        view, decision = self._acted
        for index, rows in self.policy.shares(view):
            step = Step(
                agents=view.keys[rows],
                first=view.first[rows],
                frame=_take(decision.frame, rows),
                outputs=_take(decision.outputs, rows),
                action=decision.actions[rows],
                reward=outcome.rewards[rows],
                terminated=outcome.terminated[rows],
            )
            self.experiences[index].add(step)
        # A time limit is not a death, so the final observation is kept to bootstrap from.
        if len(truncated := outcome.truncated):
            final = self.policy.frame(truncated, rng)
            for index, rows in self.policy.shares(truncated):
                self.experiences[index].truncate(truncated.keys[rows], _take(final, rows))

    def get_state(self) -> State:
        experiences = [experience.get_state() for experience in self.experiences]
        return {"steps": self.steps, "policy": self.policy.get_state(), "experiences": experiences}

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        self.policy.set_state(state["policy"])
        for experience, saved in zip(self.experiences, state["experiences"], strict=True):
            experience.set_state(saved)


def _take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
