"""Finds the function or class that makes the environment, and prepares its keyword arguments.

It is named by the config's `env.id`, or passed by the caller as `env`.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from marl.config.built_ins import GAMES, MAGENT_GAMES, short_name
from marl.config.schema import EnvConfig
from marl.envs.adapters import vmas
from marl.envs.adapters.gymnasium import find_game
from marl.envs.spec.batched import BatchedEnv
from marl.envs.spec.conversion import as_whole
from marl.errors import MarlError, suggest
from marl.system.imports import import_named
from marl.system.sources import file_checksum, source_checksum
from marl.system.trust import UntrustedError, import_part

Factory = Callable[..., Any]
MAX_MAP_SIZE = 2000
_MAKERS = ("parallel_env", "env", "raw_env")  # what the module of a PettingZoo game offers


def find_factory(env: EnvConfig, given: Factory | None = None) -> Factory:
    """Return the function or class that makes the environment.

    It is `given` if that is not None. Otherwise it is imported from the name in the config's
    `env.id`. A scenario of the VMAS simulator is wrapped, so that calling it makes a `BatchedEnv`.
    """
    found: Any = given or _import_game(env)
    if isinstance(found, str) or vmas.is_scenario(found):
        # The run's own limit takes the place of the scenario's usual length.
        limit: dict[str, Any] = {"max_steps": None} if env.time_limit else {}
        return partial(vmas.Vmas, found, **limit)
    return found


def keywords_for(factory: Factory, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return `kwargs`, with whole floats such as 1e3 made ints where `factory` expects an int."""
    if not kwargs:
        return {}
    inner, counts = factory.func if isinstance(factory, partial) else factory, set[str]()
    makers = [base.__init__ for base in inner.__mro__] if isinstance(inner, type) else [inner]  # type: ignore[misc]
    for maker in makers:
        with suppress(TypeError, ValueError):  # some callables have no signature
            for name, parameter in inspect.signature(maker).parameters.items():
                declared, default = parameter.annotation, parameter.default
                is_silent = declared is parameter.empty
                if declared in (int, "int", int | None) or (is_silent and type(default) is int):
                    counts.add(name)
    return {name: as_whole(x) if name in counts else x for name, x in kwargs.items()}


def is_built_in(name: str | None) -> bool:
    """Whether `name`, a value of `env.id`, is one of the built-in games."""
    return short_name(str(name), GAMES) in GAMES


def game_source(name: str | None, given: Factory | None) -> str:
    """Return a checksum of a game's source code, so that a later edit can be detected.

    `given` is the function or class that makes the game. If it is None, the game is found from
    `name`, the config's `env.id`. The result is "" for a built-in game.
    """
    library, _, game = (name or "").partition(":")
    if given or not name or is_built_in(name):
        return source_checksum(given) if given else ""
    if library == "vmas" and game.endswith(".py"):
        return file_checksum(Path(game).expanduser())
    if library in ("vmas", "gymnasium") and game:
        user_code = game if library == "vmas" else game.rpartition(":")[0]
        return source_checksum(user_code) if ":" in game else ""
    return source_checksum(name if game else f"{name}:parallel_env") or source_checksum(name)


def is_batched(factory: Factory) -> bool:
    """Whether `factory` makes a `BatchedEnv`, judged by its class or its return annotation."""
    while isinstance(factory, partial):
        factory = factory.func
    made: Any = factory
    if not isinstance(factory, type):
        with suppress(TypeError, ValueError):  # some callables have no signature
            made = inspect.signature(factory).return_annotation
    if isinstance(made, str):  # an annotation that was left as text, such as "marl.BatchedEnv"
        first, *rest = made.strip("'\"").split(".")
        if [first, *rest][-1] == BatchedEnv.__name__:
            return True
        owner = getattr(factory, "__self__", None)
        made = getattr(inspect.unwrap(factory), "__globals__", {}).get(first, owner)
        for name in rest:
            made = getattr(made, name, None)
    return isinstance(made, type) and issubclass(made, BatchedEnv)


def _import_game(env: EnvConfig) -> Any:
    """Return what `env.id` names: a factory, a VMAS scenario's class, or a VMAS scenario's name."""
    if (name := env.id) is None:
        raise MarlError("env.id is not set; name an environment, or pass a factory as `env`")
    library, _, game = name.partition(":")
    if game and library == "vmas":
        return vmas.find_scenario(game)
    if game and library == "gymnasium":
        return find_game(game)
    path = GAMES.get(short_name(name, GAMES), name)
    if smallest := MAGENT_GAMES.get(path.partition(":")[0].removeprefix("magent2.environments.")):
        size = as_whole(env.kwargs.get("map_size", smallest))
        if not isinstance(size, int) or not smallest <= size <= MAX_MAP_SIZE:
            raise MarlError(
                f"{name}'s map_size must be from {smallest} to {MAX_MAP_SIZE}, "
                f"as a whole number, not {size!r}"
            )
    try:
        if is_built_in(name):
            found = import_named(path, "env.id")
        else:
            found = import_part(path, "env.id", partial(_is_game, path))
    except MarlError as error:
        word = path.removeprefix("marl.envs:")
        if word.isidentifier() and not isinstance(error, UntrustedError):
            hint = suggest(word.lower(), GAMES)
            raise MarlError(f"{error}. For a built-in one, {hint}") from error
        raise
    if isinstance(found, ModuleType):
        offered = (getattr(found, maker, None) for maker in ("parallel_env", "env", "Scenario"))
        found = next(filter(None, offered), None)
    if not callable(found):
        raise MarlError(f"env.id: '{name}' is no factory of environments; write module:function")
    return found


def _is_game(name: str, found: Any) -> bool:
    """Whether the object `found`, imported from the path `name`, clearly makes environments.

    It does if it is a PettingZoo module or one of its makers such as `parallel_env`, a PettingZoo
    or Gymnasium class, a VMAS scenario, or a factory of a `BatchedEnv`.
    """
    module, _, attribute = name.partition(":")
    is_game_module = any(
        hasattr(sys.modules[module], maker) for maker in ("parallel_env", "raw_env")
    )
    if is_game_module and attribute in ("", *_MAKERS):
        return True
    if isinstance(found, type) and issubclass(found, ParallelEnv | AECEnv | gymnasium.Env):
        return True
    return vmas.is_scenario(found) or (callable(found) and is_batched(found))
