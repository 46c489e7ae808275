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
    """Return `rosters` (agent names by team name), plus a team "agent" of the `unlisted` agents.

    `unlisted` are the agents that are in no roster. If there are none, no team is added.
    """
    if unlisted and UNLISTED in rosters:
        raise MarlError(
            f"under env.pad, {unlisted[0]} and all others whom `teams` does not list form the team "
            f"'{UNLISTED}', so give the listed one another name"
        )
    return rosters | ({UNLISTED: unlisted} if unlisted else {})


def padded(name: str, agents: Sequence[str], kinds: Sequence[TeamSpec]) -> TeamSpec:
    """Describe a team `name` of `agents`, padded to their widest observation and most actions.

    `kinds[i]` describes the observation and action spaces of `agents[i]` before padding.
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
    """Return the description of `team` with one agent's own sizes in place of the padded ones.

    `team` pads all its agents to the largest sizes. `size` is that agent's observation length and
    number of actions.
    """
    seen = team.observation
    if size.observation != seen.view_size:
        shape = (size.observation,)
        seen = replace(seen, view_shape=shape, parts=(replace(seen.parts[0], shape=shape),))
    return replace(team, observation=seen, actions=size.actions, sizes=())


def by_size(team: TeamSpec, agents: Sequence[Any]) -> Iterator[tuple[TeamSpec, list[int]]]:
    """Group `agents` by their observation length and number of actions before `team` padded them.

    Yields, for each group, the team's description with those sizes, and the group's indices in
    `agents`.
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
