"""Adapts multi-agent Gymnasium games, whose Tuple spaces have one entry for each agent.

Examples are Level-Based Foraging and the robot warehouse, RWARE.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, EnumType
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration
from pettingzoo import ParallelEnv

from marl.config.section import plain_word
from marl.envs.spec.conversion import MASK_KEY
from marl.errors import MarlError, suggest
from marl.system.trust import UntrustedError, import_part

ByAgent = dict[str, Any]
_LIMIT = "max_episode_steps"


def find_game(name: str) -> Callable[..., Any]:
    """Return a function that makes the Gymnasium game `name`, written as `PACKAGE:ID` or `ID`.

    PACKAGE is imported first, so that it registers its games.
    """
    package, _, game = name.rpartition(":")
    try:
        if package:
            import_part(package, "env.id", lambda _: True)  # only what it registers is called
        namespace, stem, version = registration.parse_env_id(game)
        version = registration.find_highest_version(namespace, stem) if version is None else version
        return partial(_make, gymnasium.spec(registration.get_env_id(namespace, stem, version)))
    except UntrustedError:
        raise
    except (gymnasium.error.Error, MarlError) as error:
        raise MarlError(
            f"env.id: Gymnasium cannot make '{name}': {error} "
            "Write gymnasium:PACKAGE:ID, with the package installed"
        ) from error


def _make(spec: registration.EnvSpec, /, **kwargs: Any) -> Any:
    maker: Any = spec.entry_point
    maker = registration.load_env_creator(maker) if isinstance(maker, str) else maker
    parameters = inspect.signature(maker).parameters
    for key in kwargs.keys() & parameters.keys():
        usual = spec.kwargs.get(key, parameters[key].default)
        kwargs[key] = _as_member(key, kwargs[key], parameters[key].annotation, usual)
    # `make` keeps this one for its own wrapper, and the game would end at its old limit.
    if _LIMIT in kwargs and _LIMIT in parameters:
        spec = replace(spec, kwargs=spec.kwargs | {_LIMIT: kwargs[_LIMIT]})
    # Gymnasium's checker expects one agent, and would warn of a list of rewards.
    return gymnasium.make(spec, **{"disable_env_checker": True} | kwargs)


def _as_member(key: str, given: Any, declared: Any, usual: Any) -> Any:
    """Convert a config value to an enum member, if the game's parameter expects an enum.

    A config cannot hold enums, so `given` is a member's name or value. The enum class is taken from
    the parameter's annotation, `declared`. If that is no enum, it is taken from the default value,
    `usual`. If neither is one, `given` is returned unchanged. `key` is the parameter's name, for
    error messages.
    """
    if isinstance(given, list) and isinstance(usual, list) and usual:
        return [_as_member(key, child, None, usual[0]) for child in given]
    kind = declared if isinstance(declared, EnumType) else type(usual)
    if not issubclass(kind, Enum) or given is None:
        return given
    members = {name.lower(): member for name, member in kind.__members__.items()}
    word = plain_word(str(given).rpartition(".")[2])
    for name, member in members.items():
        if word == name or given == member.value:
            return member
    raise MarlError(f"env.kwargs.{key}: '{given}' is no {kind.__name__}: {suggest(word, members)}")


def by_agent(observations: Sequence[Any], info: Any) -> tuple[ByAgent, ByAgent]:
    """Convert a Gymnasium game's tuple of observations, and its info, to dicts by agent."""
    agents = _names(len(observations))
    return dict(zip(agents, observations, strict=True)), _split_info(agents, info)


class TupleEnv(ParallelEnv):
    """Wraps a Gymnasium game with Tuple spaces as a PettingZoo parallel environment.

    The agents are agent_0, agent_1 and so on. A reward or a flag that is one value is given to each
    agent.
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
        modes = env.metadata.get("render_modes", env.metadata.get("render.modes", ()))
        self._env, self.metadata = env, env.metadata | {"render_modes": modes}
        self.possible_agents = _names(len(moves))
        self.agents: list[str] = []
        self._observation_spaces = self._by_agent("observation spaces", seen.spaces)  # type: ignore[attr-defined]
        self._action_spaces = self._by_agent("action spaces", moves.spaces)
        self._latest: ByAgent = {}  # each agent's action, which is repeated once it is out
        self.shares_reward = False  # whether the latest reward was one number for the game
        core = env.unwrapped
        keeper: Any = _Foragers(core) if type(core).__module__.startswith("lbforaging.") else core
        for name in ("get_state", "set_state"):
            setattr(self, name, getattr(keeper, name, None))

    def observation_space(self, agent: str) -> Any:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, info = self._env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return self._by_agent("observations", observations), _split_info(self.possible_agents, info)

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
        self.shares_reward = not _is_for_each(self.possible_agents, rewards)
        return (
            seen,
            self._to_each("rewards", rewards),
            ended,
            cut,
            _split_info(self.possible_agents, info),
        )

    def state(self) -> Any:
        method = getattr(self._env.unwrapped, "state", None)
        return method() if callable(method) else None

    def render(self) -> Any:
        core: Any = self._env.unwrapped
        takes_mode = "mode" in inspect.signature(core.render).parameters  # as the old gym's did
        return core.render(mode="rgb_array") if takes_mode else self._env.render()

    def close(self) -> None:
        self._env.close()

    def _by_agent(self, what: str, values: Any) -> ByAgent:
        if not _is_for_each(self.possible_agents, values):
            raise MarlError(
                f"the environment's {what} must have one entry for each of its "
                f"{len(self.possible_agents)} agents: {values!r:.80}"
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def _to_each(self, what: str, values: Any) -> ByAgent:
        if isinstance(values, tuple | list) or np.ndim(values):
            return self._by_agent(what, values)
        return dict.fromkeys(self.possible_agents, values)


class _Foragers:
    """Saves and restores the players' positions in a Level-Based Foraging game, for checkpoints.

    The positions affect the next episode, since the game's `reset` avoids the cells where the
    players last stood.
    """

    def __init__(self, game: Any) -> None:
        self._players = game.players

    def get_state(self) -> list[Any]:
        return [player.position for player in self._players]

    def set_state(self, positions: list[Any]) -> None:
        for player, position in zip(self._players, positions, strict=True):
            player.position = position


def _names(count: int) -> list[str]:
    return [f"agent_{index}" for index in range(count)]


def _is_for_each(agents: Sequence[str], values: Any) -> bool:
    is_array = isinstance(values, np.ndarray) and values.ndim > 0
    return (is_array or isinstance(values, tuple | list)) and len(values) == len(agents)


def _split_info(agents: Sequence[str], info: Any) -> ByAgent:
    """Split a Gymnasium `info` into infos by agent.

    An entry with a value for each agent goes into the agents' infos. Any other stays at the top
    level, and is about the whole game.
    """
    if _is_for_each(agents, info):
        return dict(zip(agents, info, strict=True))
    infos: ByAgent = {agent: {} for agent in agents}
    if not isinstance(info, Mapping):
        return infos
    for key, values in info.items():
        # A mask that all agents share may happen to have as many entries as there are agents.
        if _is_for_each(agents, values) and not (key == MASK_KEY and np.isscalar(values[0])):
            for agent, value in zip(agents, values, strict=True):
                infos[agent][key] = value
        else:
            infos[key] = values
    return infos
