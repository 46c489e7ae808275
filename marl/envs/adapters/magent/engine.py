"""Telling a MAgent2 environment, and asking its engine what the wrapper gets wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_PACKAGE = "magent2.environments."
HEALTH = 2  # the channel of a view that shows one's own team's


def is_magent(env: Any) -> bool:
    """True for MAgent2's own environments, and False for a wrapper or subclass.

    Those may change what `step` and `reset` do, which the array API would pass by.
    """
    return type(env).__module__.startswith(_PACKAGE)


def has_engine(env: Any) -> bool:
    """True for MAgent2's own environments and their subclasses."""
    return any(base.__module__.startswith(_PACKAGE) for base in type(env).__mro__)


def headcount(env: Any) -> list[int]:
    """From the engine: at a wipe-out the wrapper marks the winners terminated too."""
    return [env.env.get_num(handle) for handle in env.handles]


def mend_team_sizes(env: Any) -> None:
    """MAgent2's `reset` leaves these at zero, so every team would take the first team's actions.

    `env` may be wrapped, or no MAgent2 game at all.
    """
    if has_engine(core := getattr(env, "unwrapped", env)) and not any(core.team_sizes):
        core.team_sizes = headcount(core)


def positions(env: Any) -> dict[str, np.ndarray]:
    engine = env.env
    return {
        env.possible_agents[index]: position
        for handle in env.handles
        for index, position in zip(engine.get_agent_id(handle), engine.get_pos(handle), strict=True)
    }


def positions_of(env: Any, agents: Sequence[Any], given: list[Any]) -> list[Any]:
    """From the engine, if `env` has one, unless a subclass has `given` positions of its own."""
    core = getattr(env, "unwrapped", env)
    if is_magent(core) or (has_engine(core) and all(own is None for own in given)):
        return list(map(positions(core).get, agents))
    return given


def state(env: Any) -> np.ndarray:
    """The map as [x, y, 2 × teams]: each team's presence and health.

    The wrapper's own `state()` raises once a team is empty.
    """
    engine, size = env.env, env.map_size
    planes = np.zeros((size, size, 2 * len(env.handles)), np.float32)
    for index, handle in enumerate(env.handles):
        if engine.get_num(handle):
            view, (x, y) = engine.get_observation(handle)[0], engine.get_pos(handle).T
            planes[x, y, 2 * index] = 1
            planes[x, y, 2 * index + 1] = view[:, view.shape[1] // 2, view.shape[2] // 2, HEALTH]
    return planes


def render(env: Any) -> Any:
    """A picture of the game. `env` may be wrapped."""
    if is_magent(core := getattr(env, "unwrapped", env)) and core._renderer:
        # Left alone, it draws the same positions three times, those who have died included.
        core._renderer.new_data = None
    return env.render()
