"""Pads observations and action masks with zeros, so agents of different sizes can share a policy.

The config's `env.pad` turns this on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.teams import Size, TeamSpec
from marl.errors import MarlError

UNLISTED = "agent"  # the name of the team of all agents that no roster lists


def with_unlisted(rosters: dict[str, list[str]], unlisted: list[str]) -> dict[str, list[str]]:
    """Return the teams' lists of agents, with an extra team for the agents that are in none.

    `rosters` maps each team's name to its agents' names, and `unlisted` names the remaining agents.
    Their team is called "agent", and is added only if it is not empty.
    """
    if unlisted and UNLISTED in rosters:
        raise MarlError(
            f"under env.pad, {unlisted[0]} and all others whom `teams` does not list form the team "
            f"'{UNLISTED}', so give the listed one another name"
        )
    return rosters | ({UNLISTED: unlisted} if unlisted else {})


def padded(name: str, agents: Sequence[str], kinds: Sequence[TeamSpec]) -> TeamSpec:
    """Return the description of a team whose agents' spaces are padded to one common size.

    The team takes the longest observation and the largest number of actions among its agents, so
    that they can share a policy. `name` is the team's name, `agents` are its agents' names, and
    `kinds[i]` describes the spaces of `agents[i]` before padding.
    """
    first = kinds[0]
    for agent, kind in zip(agents, kinds, strict=True):
        what = ""
        if kind.observation != first.observation and not _are_flat(
            kind.observation, first.observation
        ):
            what = "observations, and only flat Boxes can be padded"
        if (kind.space, kind.first_action) != (first.space, first.first_action):
            what = "actions, and only Discrete ones with the same start can be padded"
        if what:
            raise MarlError(f"env.pad: {agents[0]} and {agent} have different {what}")
    widest = max((kind.observation for kind in kinds), key=lambda spec: spec.view_size)
    if any(kind.observation.dtype != widest.dtype for kind in kinds):
        widest = replace(widest, dtype="float32")
    return replace(
        first,
        name=name,
        agents=tuple(agents),
        observation=widest,
        actions=max(kind.actions for kind in kinds),
        sizes=tuple(Size(kind.observation.view_size, kind.actions) for kind in kinds),
    )


def unpadded(team: TeamSpec, size: Size) -> TeamSpec:
    """Return a copy of a padded team's description, with one agent's original space sizes.

    In a padded team, every agent's observation and actions are extended to the largest size in the
    team. `size` is one agent's observation length and number of actions before that.
    """
    seen = team.observation
    if size.observation != seen.view_size:
        shape = (size.observation,)
        seen = replace(seen, view_shape=shape, parts=(replace(seen.parts[0], shape=shape),))
    return replace(team, observation=seen, actions=size.actions, sizes=())


def by_size(team: TeamSpec, agents: Sequence[Any]) -> Iterator[tuple[TeamSpec, list[int]]]:
    """Group the agents of a padded team by the original sizes of their spaces.

    The sizes are the observation length and the number of actions, before each was padded to the
    team's largest. Yields a pair for each group: a copy of `team` with the group's sizes, and the
    group's indices in `agents`.
    """
    rows: dict[Size, list[int]] = {}
    whole = Size(team.observation.view_size, team.actions)  # for an agent unseen in training
    for row, agent in enumerate(agents):
        rows.setdefault(team.unpadded.get(str(agent), whole), []).append(row)
    return ((unpadded(team, size), indices) for size, indices in rows.items())


def widened(array: np.ndarray, width: int) -> np.ndarray:
    """Pad the end of `array`'s last axis with zeros, to the length `width`."""
    more = width - array.shape[-1]
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, more)]) if more else array


def _are_flat(*specs: ObservationSpec) -> bool:
    parts = [part for spec in specs for part in spec.parts]
    is_flat = all(len(part.shape) == 1 and not part.categories for part in parts)
    return len(parts) == len(specs) and is_flat and len({part.path for part in parts}) == 1
