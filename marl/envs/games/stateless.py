"""Games in which agents see nothing but what the others do, in a batched and a dict form.

A game's rules are written once, over arrays of [..., agents], and serve both forms.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from marl.envs.spec.batched import BatchedEnv, Team
from marl.errors import MarlError

ByAgent = dict[str, Any]
MAX_AGENTS, MAX_NAMED_AGENTS = 100_000_000, 1_000_000


class Rules:
    """Every agent picks one of `actions` at every step, until `max_cycles`."""

    regulars: ClassVar[int] = 0  # the agents of a second team, `regular`
    render_mode: str | None = None
    choices: np.ndarray  # the latest actions

    def __init__(self, agents: int, actions: int, max_cycles: int) -> None:
        if not (1 <= agents <= MAX_AGENTS and max_cycles >= 1):
            raise MarlError(
                f"this game takes 1 to {MAX_AGENTS:,} agents, and max_cycles of at least 1"
            )
        self.max_cycles = max_cycles
        self._sizes = {"agent": agents} | ({"regular": self.regulars} if self.regulars else {})
        self._spaces = Box(0.0, 1.0, (1,)), Discrete(actions)

    def rewards(self, choices: np.ndarray) -> np.ndarray:
        """What each agent earns. Both are [agents], or [games, agents] in the batched form."""
        raise NotImplementedError


class BatchedStatelessGame(BatchedEnv, Rules):
    """The rules for that many games at once. `settings` are the game's own."""

    independent_games = True

    def __init__(self, games: int, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.teams = {name: Team(size, *self._spaces) for name, size in self._sizes.items()}
        self.choices = np.broadcast_to(0, (games, sum(self._sizes.values())))
        self._cycles = np.zeros(games, np.int64)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        self._cycles[games] = 0
        return self._observe(games)

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        self.choices = np.concatenate([actions[name] for name in self.teams], axis=1)
        rewards = np.split(self.rewards(self.choices), [self._sizes["agent"]], axis=1)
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
            name: {"observation": np.ones((len(games), size, 1), np.float32)}
            for name, size in self._sizes.items()
        }


class StatelessGame(Rules, ParallelEnv):
    """The rules as one PettingZoo game."""

    def __init__(self, agents: int, actions: int, max_cycles: int) -> None:
        if not (1 <= agents <= MAX_NAMED_AGENTS and max_cycles >= 1):
            raise MarlError("this game takes 1 to 1,000,000 agents, and max_cycles of at least 1")
        super().__init__(agents, actions, max_cycles)
        self.possible_agents = [f"{n}_{i}" for n, size in self._sizes.items() for i in range(size)]
        self.agents: list[str] = []
        self.choices = np.zeros(agents, int)
        self._cycles = 0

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
