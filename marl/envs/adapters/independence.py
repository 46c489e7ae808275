"""Tells whether an environment's episodes depend only on their own seeds and actions.

If so, its games can be stepped in separate processes, and replayed when a run resumes.
"""

from typing import Any

import gymnasium

from marl.envs.spec.batched import BatchedEnv, defines
from marl.system.variables import Checksums, checksums, game_variables

_LIBRARIES = ("marl", "magent2", "mpe2", "pettingzoo")  # each game follows from its seed alone


def is_independent(env: Any) -> bool:
    """Whether each episode of `env` depends only on that episode's seed and actions.

    That holds if `env` sets its `independent_games` attribute to True, or comes from a library
    known to behave so, such as PettingZoo. A subclass of a built-in game must set the attribute
    itself, since it may have added state.
    """
    for owner in (env, *type(env).__mro__):
        is_ours = isinstance(owner, type) and _package(owner) == "marl" != _package(type(env))
        if "independent_games" in getattr(owner, "__dict__", ()) and not is_ours:
            return bool(env.independent_games)
    if isinstance(env, gymnasium.Wrapper) and _package(type(env)) == "gymnasium":
        return is_independent(env.env)
    if isinstance(env, BatchedEnv) or _package(type(env)) not in _LIBRARIES:
        return False
    inner = vars(env).get("aec_env", vars(env).get("env", vars(env).get("_env")))
    return is_independent(inner) if hasattr(inner, "metadata") else True


def unsaved_variables(env: Any) -> Checksums:
    """Return checksums of the variables that `env` may carry from one episode to the next.

    They let a resumed run detect state that its checkpoint lacks. The result is empty if each
    episode is known to depend only on its own seed and actions.
    """
    if is_independent(env):
        return {}
    return checksums(game_variables(env), type(getattr(env, "unwrapped", env)).__module__)


def saves_all_state(env: BatchedEnv) -> bool:
    """Whether the user wrote `get_state` and `set_state` for `env`, so that they save all of it.

    A subclass of a built-in game inherits methods that omit any state that it has added.
    """
    has_both = defines(env, "get_state") and defines(env, "set_state")
    return has_both and not env.get_state.__module__.startswith("marl.")


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
