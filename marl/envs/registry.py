"""From `env.id`, or a factory, to games."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

from marl.config.schema import Config
from marl.envs.magent import MAgentGame, is_magent
from marl.envs.parallel import ParallelGame
from marl.envs.teams import Game, TeamSpec
from marl.errors import MarlError, blaming, suggest
from marl.imports import import_named

Factory = Callable[..., Any]

# Smallest maps. MAgent2 only asserts them, and past the assertion its engine aborts the process.
_MAGENT = {
    "battle_v4": 12,
    "battlefield_v5": 46,
    "adversarial_pursuit_v4": 7,
    "combined_arms_v6": 16,
    "gather_v5": 0,
    "tiger_deer_v4": 10,
}
MAX_MAP_SIZE = 2000
BUILT_IN = {
    **{name.rpartition("_")[0]: f"magent2.environments.{name}" for name in _MAGENT},
    **{name: f"magent2.environments.{name}" for name in _MAGENT},
    "ising": "marl.envs.ising:Ising",
    "squeeze": "marl.envs.squeeze:GaussianSqueeze",
}


def make_games(
    config: Config,
    count: int,
    factory: Factory | None = None,
    *,
    saved: Sequence[TeamSpec] = (),
    **changes: Any,
) -> list[Game]:
    """Games for the caller to close. `changes` are added to `env.kwargs`.

    Teams in `saved` keep their agents and their reading of observations, as their policies need.
    """
    kwargs = config.env.kwargs | changes
    factory = factory or _find_factory(config.env.id, kwargs)
    rosters = {name: team.agents for name, team in config.teams.items() if team.agents is not None}
    with blaming("making the environment"), ExitStack() as on_failure:
        envs: dict[int, Any] = {}
        for _ in range(count):
            if id(env := factory(**kwargs)) in envs:
                raise MarlError("the environment's factory must return a new one at each call")
            envs[id(env)] = env
            on_failure.callback(_abandon, env)
        games = [_adapt(env, rosters, saved) for env in envs.values()]
        on_failure.pop_all()
    return games


def _abandon(env: Any) -> None:
    with suppress(Exception):  # the failure that led here is the one to report
        env.close()


def _find_factory(name: str | None, kwargs: Mapping[str, Any]) -> Factory:
    if name is None:
        raise MarlError("env.id is not set; name an environment, or pass a factory as `env`")
    path = BUILT_IN.get(name.lower().replace("-", "_"), name)
    if smallest := _MAGENT.get(path.partition(":")[0].removeprefix("magent2.environments.")):
        size = kwargs.get("map_size", smallest)
        if not isinstance(size, int) or not smallest <= size <= MAX_MAP_SIZE:
            raise MarlError(f"{name}'s map_size must be from {smallest} to {MAX_MAP_SIZE}: {size}")
    try:
        found = import_named(path, "env.id")
    except MarlError as error:
        if path.isidentifier():
            raise MarlError(f"{error}. For a built-in one, {suggest(name, BUILT_IN)}") from error
        raise
    if isinstance(found, ModuleType):
        found = getattr(found, "parallel_env", None) or getattr(found, "env", None)
    if not callable(found):
        raise MarlError(f"env.id: '{name}' is no factory of environments; write module:function")
    factory: Factory = found
    return factory


def _adapt(env: Any, rosters: Mapping[str, Sequence[str]], saved: Sequence[TeamSpec]) -> Game:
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
    return ParallelGame(env, rosters, saved)
