"""The base of games in which agents see nothing but what the others do."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from marl.errors import MarlError

ByAgent = dict[str, Any]


class StatelessGame(ParallelEnv):
    """Every agent acts at every step until `max_cycles`."""

    render_mode: str | None = None

    def __init__(self, agents: int, actions: int, max_cycles: int) -> None:
        if not (1 <= agents <= 1_000_000 and max_cycles >= 1):
            raise MarlError("this game takes 1 to 1,000,000 agents, and max_cycles of at least 1")
        self.possible_agents = [f"agent_{index}" for index in range(agents)]
        self.max_cycles = max_cycles
        self.agents: list[str] = []
        self.choices = np.zeros(agents, int)  # the latest actions
        self._spaces = Box(0.0, 1.0, (1,)), Discrete(actions)
        self._cycles = 0

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def infos(self) -> ByAgent:
        return {agent: {} for agent in self.possible_agents}

    def observation_space(self, agent: str) -> Box:
        return self._spaces[0]

    def action_space(self, agent: str) -> "Discrete[np.int64]":
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.agents, self._cycles = list(self.possible_agents), 0
        return self._to_all(np.ones(1, np.float32)), self.infos()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self.choices = np.array([actions[agent] for agent in self.possible_agents])
        rewards = dict(zip(self.agents, self.rewards(self.choices).tolist(), strict=True))
        self._cycles += 1
        if is_over := self._cycles >= self.max_cycles:
            self.agents = []
        seen = self._to_all(np.ones(1, np.float32))
        return seen, rewards, self._to_all(False), self._to_all(is_over), self.infos()

    def _to_all(self, value: Any) -> ByAgent:
        return dict.fromkeys(self.possible_agents, value)
