"""Adds up the latest actions of an agent's living neighbours, itself left out."""

from typing import Any, NamedTuple

import numpy as np

from marl.config.schema import MeanActionConfig
from marl.envs.spec.teams import NO_ACTION, Scene
from marl.errors import MarlError
from marl.system.jit import jit, jit_inline

_Crowd = tuple[Any, ...]  # the arrays that every neighbourhood needs, as `tally` packs them


class Groups(NamedTuple):
    """A neighbour counts in the place (its group - the row's origin) modulo `kinds`."""

    of: np.ndarray  # each agent of the scene
    origins: np.ndarray  # of each row
    kinds: int
    wanted: int  # the first so many places
    width: int  # the most actions of those in them


def tally(config: MeanActionConfig, scene: Scene, rows: np.ndarray, groups: Groups) -> np.ndarray:
    """[rows, places, width + 1]: sums, and then heads. Time is linear in agents and neighbours."""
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
    place: int,
    agent: int,
    actions: np.ndarray,
    vectors: np.ndarray,
    sign: int,
) -> None:
    if place < sums.shape[1] and actions[agent] != NO_ACTION:
        sums[row, place, -1] += sign
        if len(vectors):
            for column in range(min(sums.shape[2] - 1, vectors.shape[1])):
                sums[row, place, column] += sign * vectors[agent, column]
        elif actions[agent] < sums.shape[2] - 1:
            sums[row, place, actions[agent]] += sign


@jit_inline
def _wrapped(place: int, count: int) -> int:
    """`place % count`, from -count to twice count. A division would be most of an agent's cost."""
    return place + count * (place < 0) - count * (place >= count)


@jit
def _add_everyone(crowd: _Crowd, sums: np.ndarray) -> None:
    games, actions, vectors, rows, groups, origins, count = crowd
    totals = np.zeros((games.max() + 1, count, sums.shape[2]))
    for other in range(len(actions)):
        _add(totals, games[other], groups[other], other, actions, vectors, 1)
    for index, row in enumerate(rows):
        for place in range(sums.shape[1]):
            group = _wrapped(origins[index] + place, count)
            for column in range(sums.shape[2]):
                sums[index, place, column] = totals[games[row], group, column]
        own = _wrapped(groups[row] - origins[index], count)
        _add(sums, index, own, row, actions, vectors, -1)


@jit
def _add_nearby(crowd: _Crowd, sums: np.ndarray, positions: np.ndarray, radius: float) -> None:
    """Agents are hashed into squares one radius wide, so each looks at nine squares only."""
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
                        place = _wrapped(groups[other] - origins[index], count)
                        _add(sums, index, place, other, actions, vectors, 1)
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
            place = _wrapped(groups[other] - origins[index], count)
            _add(sums, index, place, other, actions, vectors, 1)
