"""Gymnasium games with a tuple of spaces, one for each agent, such as foraging and RWARE."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from marl.errors import MarlError

ByAgent = dict[str, Any]


def make(name: str, /, **kwargs: Any) -> Any:
    """The game that Gymnasium knows as `PACKAGE:ID`."""
    try:
        # Gymnasium's checker expects one agent, and would warn of a list of rewards.
        return gymnasium.make(name, **{"disable_env_checker": True} | kwargs)
    except (gymnasium.error.UnregisteredEnv, ModuleNotFoundError) as error:
        raise MarlError(
            f"env.id: Gymnasium cannot make '{name}': {error} "
            "Write gymnasium:PACKAGE:ID, with the package installed"
        ) from error


class TupleEnv(ParallelEnv):
    """Such a game as a PettingZoo one, whose agents are agent_0, agent_1 and so on.

    A reward or a flag that is one value is given to each agent.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        seen, moves = env.observation_space, env.action_space
        is_tuple = isinstance(seen, gymnasium.spaces.Tuple)
        if not (is_tuple and isinstance(moves, gymnasium.spaces.Tuple) and len(seen) == len(moves)):  # type: ignore[arg-type]
            raise MarlError(
                f"the factory returned a {type(env).__name__}, not a PettingZoo environment. A "
                "Gymnasium one needs Tuple spaces of observations and of actions, with one entry "
                f"for each agent, and this has a {type(seen).__name__} and a {type(moves).__name__}"
            )
        self._env, self.metadata = env, env.metadata
        self.possible_agents = [f"agent_{index}" for index in range(len(moves))]
        self.agents: list[str] = []
        self._observation_spaces = self._by_agent("observation spaces", seen.spaces)  # type: ignore[attr-defined]
        self._action_spaces = self._by_agent("action spaces", moves.spaces)
        self._latest: ByAgent = {}  # each agent's action, which is repeated once it is out

    def observation_space(self, agent: str) -> Any:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, info = self._env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return self._by_agent("observations", observations), self._infos(info)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self._latest |= actions
        observations, rewards, terminated, truncated, info = self._env.step(
            tuple(self._latest[agent] for agent in self.possible_agents)
        )
        ended, cut = (
            self._to_each("terminations", terminated),
            self._to_each("truncations", truncated),
        )
        self.agents = [agent for agent in self.agents if not (ended[agent] or cut[agent])]
        seen = self._by_agent("observations", observations)
        return seen, self._to_each("rewards", rewards), ended, cut, self._infos(info)

    def state(self) -> Any:
        own = getattr(self._env.unwrapped, "state", None)
        return own() if callable(own) else None

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _is_for_each(self, values: Any) -> bool:
        is_array = isinstance(values, np.ndarray) and values.ndim > 0
        is_sequence = is_array or isinstance(values, tuple | list)
        return is_sequence and len(values) == len(self.possible_agents)

    def _by_agent(self, what: str, values: Any) -> ByAgent:
        if not self._is_for_each(values):
            raise MarlError(
                f"the environment's {what} must have one entry for each of its "
                f"{len(self.possible_agents)} agents: {values!r:.80}"
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def _to_each(self, what: str, values: Any) -> ByAgent:
        if isinstance(values, tuple | list) or np.ndim(values):
            return self._by_agent(what, values)
        return dict.fromkeys(self.possible_agents, values)

    def _infos(self, info: Any) -> ByAgent:
        """An entry with a value for each agent goes to their infos, and the rest is the game's."""
        if self._is_for_each(info):
            return self._by_agent("infos", info)
        infos: ByAgent = {agent: {} for agent in self.possible_agents}
        for key, values in info.items() if isinstance(info, Mapping) else ():
            if self._is_for_each(values):
                for agent, own in self._by_agent(key, values).items():
                    infos[agent][key] = own
            else:
                infos[key] = values
        return infos
