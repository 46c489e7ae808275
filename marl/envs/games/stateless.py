"""The base class of small repeated games, such as the Ising model, whose observation is constant.

An agent's only information is the other agents' actions.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from marl.envs.spec.batched import BatchedEnv, Team
from marl.errors import MarlError

MAX_AGENTS = 100_000_000


class StatelessGame(BatchedEnv):
    """A repeated game with no state, in which every observation is the constant 1.

    A subclass defines `rewards`. The constructor's `actions` argument is the number of discrete
    actions, and `max_cycles` is the number of steps in an episode.
    """

    independent_games = True
    regulars: ClassVar[int] = 0  # the number of agents in a second team, `regular`
    render_mode: str | None = None
    choices: np.ndarray  # the latest actions, as [games, agents]

    def __init__(self, games: int, agents: int, actions: int, max_cycles: int) -> None:
        if not (1 <= agents <= MAX_AGENTS and max_cycles >= 1):
            raise MarlError(
                f"this game takes 1 to {MAX_AGENTS:,} agents, and max_cycles of at least 1"
            )
        self.max_cycles = max_cycles
        sizes = {"agent": agents} | ({"regular": self.regulars} if self.regulars else {})
        spaces = Box(0.0, 1.0, (1,)), Discrete(actions)
        self.teams = {name: Team(size, *spaces) for name, size in sizes.items()}
        self.choices = np.broadcast_to(0, (games, agents + self.regulars))
        self._cycles = np.zeros(games, np.int64)

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        """Return each agent's reward for the actions `choices`. Both are [games, agents]."""
        raise NotImplementedError

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._cycles[games] = 0
        return self._observe(games)

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        self.choices = np.concatenate([actions[name] for name in self.teams], axis=1)
        rewards = np.split(self.rewards(self.choices), [self.teams["agent"].agents], axis=1)
        self._cycles += 1
        is_over = self._cycles >= self.max_cycles
        flags = {"terminated": np.zeros_like(is_over), "truncated": is_over}
        seen = self._observe(np.arange(len(is_over)))
        return {
            name: seen[name] | flags | {"reward": r} for name, r in zip(seen, rewards, strict=False)
        }

    def get_state(self) -> dict[str, Any]:
        return {"cycles": self._cycles}

    def set_state(self, state: dict[str, Any]) -> None:
        self._cycles = state["cycles"]

    def _observe(self, games: np.ndarray) -> dict[str, dict[str, Any]]:
        return {
            name: {"observation": np.ones((len(games), team.agents, 1), np.float32)}
            for name, team in self.teams.items()
        }
