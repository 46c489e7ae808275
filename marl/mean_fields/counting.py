"""Sums the latest actions of each agent's living neighbours, leaving out the agent itself."""

from typing import Any, NamedTuple

import numpy as np

from marl.config.schema import MeanActionConfig
from marl.envs.spec.teams import NO_ACTION, Scene
from marl.errors import MarlError
from marl.system.jit import jit, jit_inline

_Crowd = tuple[Any, ...]  # the arrays that every neighbourhood needs, as `tally` packs them


class Groups(NamedTuple):
    """A division of the agents into groups, such as teams, whose actions are summed separately.

    Each agent gets one sum per group. Its sums start at the group that the field `origins` gives
    for that agent, and go on in cyclic order. For example, with three teams as the groups, an agent
    whose origin is its own team, 1, gets the sums over teams 1, 2 and 0.
    """

    of: np.ndarray  # the group of each agent in the scene
    origins: np.ndarray  # for each row, the group that goes in slot 0
    kinds: int  # the number of groups
    wanted: int  # how many slots to compute, from slot 0
    width: int  # the largest number of actions of any agent in those slots


def tally(config: MeanActionConfig, scene: Scene, rows: np.ndarray, groups: Groups) -> np.ndarray:
    """Sum the latest actions of each agent's neighbours, separately for each group of neighbours.

    `scene` describes all living agents, and `rows` indexes those to compute sums for. `config`
    defines who is a neighbour, and `groups` puts each agent in a group, such as its team.

    The result is [len(rows), groups, action width + 1]. Its last axis holds the sum of the actions
    (one-hot if discrete), followed by the number of neighbours that have acted. The time taken is
    linear in the numbers of agents and neighbours.
    """
    sums = np.zeros((len(rows), groups.wanted, groups.width + 1), np.float32)
    vectors = np.empty((0, 0), np.float32) if scene.vectors is None else scene.vectors
    crowd = (scene.games, scene.actions, vectors, rows, groups.of, groups.origins, groups.kinds)
    if config.neighbourhood == "team":
        _add_everyone(crowd, sums)
    elif config.neighbourhood == "radius":
        _add_nearby(crowd, sums, scene.positions(), config.radius)
    else:
        _add_linked(crowd, sums, edges_of(scene))
    return sums


def edges_of(scene: Scene) -> np.ndarray:
    """The environment's neighbour graph, as (agent, neighbour) index pairs of shape [2, edges].

    The indices refer to `scene`, the table of all living agents. Raises a MarlError if the
    environment does not report neighbours.
    """
    if (edges := scene.edges()) is None:
        raise MarlError(
            "mean_action.neighbourhood=graph needs each agent's infos['neighbours'], "
            "a list of agents that may be empty"
        )
    return edges


@jit_inline
def _add(
    sums: np.ndarray,
    row: int,
    slot: int,
    agent: int,
    actions: np.ndarray,
    vectors: np.ndarray,
    sign: int,
) -> None:
    if slot < sums.shape[1] and actions[agent] != NO_ACTION:
        sums[row, slot, -1] += sign
        if len(vectors):
            for column in range(min(sums.shape[2] - 1, vectors.shape[1])):
                sums[row, slot, column] += sign * vectors[agent, column]
        elif actions[agent] < sums.shape[2] - 1:
            sums[row, slot, actions[agent]] += sign


@jit_inline
def _wrapped(slot: int, count: int) -> int:
    """Compute `slot % count` for an index with -count <= slot < 2 * count, without dividing.

    This runs in the inner loop over agents, where a division would take most of the time.
    """
    return slot + count * (slot < 0) - count * (slot >= count)


@jit
def _add_everyone(crowd: _Crowd, sums: np.ndarray) -> None:
    games, actions, vectors, rows, groups, origins, count = crowd
    totals = np.zeros((games.max() + 1, count, sums.shape[2]))
    for other in range(len(actions)):
        _add(totals, games[other], groups[other], other, actions, vectors, 1)
    for index, row in enumerate(rows):
        for slot in range(sums.shape[1]):
            group = _wrapped(origins[index] + slot, count)
            for column in range(sums.shape[2]):
                sums[index, slot, column] = totals[games[row], group, column]
        self_slot = _wrapped(groups[row] - origins[index], count)
        _add(sums, index, self_slot, row, actions, vectors, -1)


@jit
def _add_nearby(crowd: _Crowd, sums: np.ndarray, positions: np.ndarray, radius: float) -> None:
    """Sum the latest actions of each agent's neighbours within `radius`, adding them to `sums`.

    `crowd` is a tuple of arrays that give every living agent's latest action and group (such as its
    team), and `positions` gives their coordinates. `sums` is [agents, groups, action width + 1],
    and its last column counts the neighbours. For speed, agents are hashed into grid squares one
    radius wide, so that each searches only nine squares.
    """
    games, actions, vectors, rows, groups, origins, count = crowd
    squares = np.floor(positions / radius).astype(np.int64)
    heads, links = np.full(2 * len(actions) + 1, -1), np.full(len(actions), -1)
    for other in range(len(actions)):
        if actions[other] != NO_ACTION:
            bucket = _hash(games[other], squares[other, 0], squares[other, 1]) % len(heads)
            links[other], heads[bucket] = heads[bucket], other
    for index, row in enumerate(rows):
        for x in range(squares[row, 0] - 1, squares[row, 0] + 2):
            for y in range(squares[row, 1] - 1, squares[row, 1] + 2):
                other = heads[_hash(games[row], x, y) % len(heads)]
                while other >= 0:
                    dx = positions[other, 0] - positions[row, 0]
                    dy = positions[other, 1] - positions[row, 1]
                    is_here = (squares[other, 0], squares[other, 1]) == (x, y)
                    is_near = games[other] == games[row] and dx * dx + dy * dy <= radius * radius
                    if is_here and is_near and other != row:
                        slot = _wrapped(groups[other] - origins[index], count)
                        _add(sums, index, slot, other, actions, vectors, 1)
                    other = links[other]


@jit
def _hash(game: int, x: int, y: int) -> int:
    return game * 83_492_791 + x * 73_856_093 + y * 19_349_663


@jit
def _add_linked(crowd: _Crowd, sums: np.ndarray, edges: np.ndarray) -> None:
    games, actions, vectors, rows, groups, origins, count = crowd
    indices = np.full(len(games), -1)
    indices[rows] = np.arange(len(rows))
    for edge in range(edges.shape[1]):
        row, other = edges[0, edge], edges[1, edge]
        index = indices[row]
        if index >= 0 and other != row:
            slot = _wrapped(groups[other] - origins[index], count)
            _add(sums, index, slot, other, actions, vectors, 1)
