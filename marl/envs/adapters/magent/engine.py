"""Recognises MAgent2 environments, and reads their C++ engine where their Python API falls short.

That API miscounts survivors, gives no positions, and has a `state()` that fails once a team is
empty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

_PACKAGE = "magent2.environments."
HEALTH = 2  # the channel of a view that shows the health of the observer's team


def is_magent(env: Any) -> bool:
    """Whether `env` is one of MAgent2's environments, and not a wrapper or subclass of one.

    A wrapper or subclass may change `step` and `reset`, which direct calls to the engine would
    bypass.
    """
    return type(env).__module__.startswith(_PACKAGE)


def has_engine(env: Any) -> bool:
    """Whether `env` is one of MAgent2's environments, or a subclass of one."""
    return any(base.__module__.startswith(_PACKAGE) for base in type(env).__mro__)


def headcount(env: Any) -> list[int]:
    """Return the number of living agents in each team of a MAgent2 game.

    The counts come from MAgent2's C++ engine. Its Python API cannot give them, since it marks the
    winners as terminated too when a team is wiped out.
    """
    return [env.env.get_num(handle) for handle in env.handles]


def mend_team_sizes(env: Any) -> None:
    """Work around a bug in MAgent2, whose `reset` leaves the `team_sizes` attribute at zero.

    This sets the true sizes, without which every team would be given the first team's actions. It
    looks through any wrappers, and does nothing if `env` is not a MAgent2 game.
    """
    if has_engine(core := getattr(env, "unwrapped", env)) and not any(core.team_sizes):
        core.team_sizes = headcount(core)


def positions(env: Any) -> dict[str, np.ndarray]:
    """Return the (x, y) of each living agent of a MAgent2 game, by agent name."""
    engine = env.env
    return {
        env.possible_agents[index]: position
        for handle in env.handles
        for index, position in zip(engine.get_agent_id(handle), engine.get_pos(handle), strict=True)
    }


def positions_of(env: Any, agents: Sequence[Any], given: list[Any]) -> list[Any]:
    """Return the agents' (x, y) positions, asking MAgent2's C++ engine if `env` is a MAgent2 game.

    `given` lists the positions that the environment itself reported in its `info` dicts, with None
    where it reported none. That list is returned unchanged for any other kind of game, and for a
    MAgent2 subclass that does report positions.
    """
    core = getattr(env, "unwrapped", env)
    if is_magent(core) or (has_engine(core) and all(position is None for position in given)):
        return list(map(positions(core).get, agents))
    return given


def state(env: Any) -> np.ndarray:
    """Return a MAgent2 game's global state: a map of all agents, as [x, y, 2 × teams].

    Each team has two planes. The first is 1 where the team has an agent, and the second has that
    agent's hit points. This replaces MAgent2's own `state()`, which raises once a team is empty.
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
    """Return `env.render()`, first clearing the stale frame that MAgent2's renderer caches.

    `env` may be a MAgent2 game inside a wrapper.
    """
    if is_magent(core := getattr(env, "unwrapped", env)) and core._renderer:
        # Otherwise the renderer shows the same positions three times, dead agents included.
        core._renderer.new_data = None
    return env.render()
