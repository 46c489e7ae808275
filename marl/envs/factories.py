"""From `env.id`, or a factory, to games."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from types import ModuleType
from typing import Any, Self

from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

from marl.config.built_ins import GAMES, MAGENT_GAMES, short_name
from marl.config.schema import EnvConfig, TeamConfig
from marl.envs.magent.engine import is_magent
from marl.envs.magent.game import MAgentGame
from marl.envs.pettingzoo.game import ParallelGame
from marl.envs.teams import Game, TeamSpec
from marl.errors import MarlError, blaming, suggest
from marl.system.fingerprints import Variables, variables_near
from marl.system.imports import import_named

Factory = Callable[..., Any]

MAX_MAP_SIZE = 2000


class Games:
    """Makes a config's games as they are needed, and closes each once.

    Teams in `saved` keep their agents and their reading of observations, as their policies need.
    """

    def __init__(
        self,
        env: EnvConfig,
        teams: Mapping[str, TeamConfig],
        factory: Factory | None = None,
        saved: Sequence[TeamSpec] = (),
    ) -> None:
        self._kwargs, self._channels_first, self._saved = env.kwargs, env.channels_first, saved
        loaded, self.factory = set(sys.modules), factory or _find_factory(env.id, env.kwargs)
        self._is_built_in = is_built_in(env.id)
        self.variables = self.read_variables()  # before any game is made, which may change them
        self.reachable = self.variables.keys() & loaded  # modules that a script may have changed
        self.rosters = {name: t.agents for name, t in teams.items() if t.agents is not None}
        self._games: list[Game] = []
        self._cores: dict[int, Any] = {}
        self._closers = ExitStack()

    def read_variables(self) -> Variables:
        """Those of the game's own modules, as they are now."""
        return {} if self._is_built_in else variables_near(self.factory)

    def take(self, count: int) -> list[Game]:
        """The first `count` games."""
        with blaming("making the environment"):
            while len(self._games) < count:
                env = self.factory(**self._kwargs)
                if id(core := getattr(env, "unwrapped", env)) in self._cores:
                    raise MarlError("the environment's factory must return a new one at each call")
                self._cores[id(core)] = core
                self._closers.push(partial(_close, env))
                self._games.append(
                    _adapt(env, self.rosters, self._saved, bool(self._channels_first))
                )
        return self._games[:count]

    def close(self) -> None:
        """Close those that have been made."""
        self._games, self._cores = [], {}
        self._closers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._closers.__exit__(*failure)


def _close(env: Any, failure: type[BaseException] | None, *_: object) -> None:
    # After a failure, that is the one to report.
    with suppress(Exception) if failure else blaming("closing the environment"):
        if hasattr(env, "close"):  # a duck-typed environment may have none
            env.close()


def is_built_in(name: str | None) -> bool:
    """Whether `env.id` names a game that ships."""
    return short_name(str(name), GAMES) in GAMES


def _find_factory(name: str | None, kwargs: Mapping[str, Any]) -> Factory:
    if name is None:
        raise MarlError("env.id is not set; name an environment, or pass a factory as `env`")
    path = GAMES.get(short_name(name, GAMES), name)
    if smallest := MAGENT_GAMES.get(path.partition(":")[0].removeprefix("magent2.environments.")):
        size = kwargs.get("map_size", smallest)
        if not isinstance(size, int) or not smallest <= size <= MAX_MAP_SIZE:
            raise MarlError(f"{name}'s map_size must be from {smallest} to {MAX_MAP_SIZE}: {size}")
    try:
        found = import_named(path, "env.id")
    except MarlError as error:
        if path.isidentifier():
            raise MarlError(f"{error}. For a built-in one, {suggest(name, GAMES)}") from error
        raise
    if isinstance(found, ModuleType):
        found = getattr(found, "parallel_env", None) or getattr(found, "env", None)
    if not callable(found):
        raise MarlError(f"env.id: '{name}' is no factory of environments; write module:function")
    factory: Factory = found
    return factory


def _adapt(
    env: Any, rosters: Mapping[str, Sequence[str]], saved: Sequence[TeamSpec], channels_first: bool
) -> Game:
    if isinstance(env, AECEnv):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise MarlError(
                "this environment is turn-based (its metadata does not say is_parallelizable), "
                "and mean-field learning needs agents who act at the same time"
            )
        env = aec_to_parallel(env)
    if not isinstance(env, ParallelEnv) and not hasattr(env, "possible_agents"):
        raise MarlError(
            f"the factory returned a {type(env).__name__}, not a PettingZoo environment"
        )
    if is_magent(env) and not rosters:
        return MAgentGame(env)
    return ParallelGame(env, rosters, saved, channels_first)
