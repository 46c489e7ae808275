"""Counts the latest actions of an agent's living neighbours, itself left out."""

import numpy as np

from marl.config.schema import MeanActionConfig
from marl.envs.teams import NO_ACTION, Scene
from marl.errors import MarlError
from marl.jit import jit


def widths(config: MeanActionConfig, action_counts: tuple[int, ...], team: int) -> tuple[int, ...]:
    """The size of each team's mean: one's own first, then the others in cyclic order."""
    order = action_counts[team:] + action_counts[:team]
    return order if config.all_teams else order[:1]


def count_actions(config: MeanActionConfig, scene: Scene, rows: np.ndarray) -> np.ndarray:
    """[rows, sum of widths]. Time is linear in the agents and their neighbours."""
    sizes = widths(config, scene.action_counts, int(scene.teams[rows[0]]))
    # starts[k] is the first column of the team k places on; one that is not wanted has -1.
    starts = np.full(len(scene.action_counts), -1)
    starts[: len(sizes)] = np.cumsum([0, *sizes[:-1]])
    counts = np.zeros((len(rows), sum(sizes)), np.float32)
    crowd = (scene.games, scene.teams, scene.actions, rows, starts, counts)
    if config.neighbourhood == "team":
        _count_everyone(*crowd, np.array(sizes))
    elif config.neighbourhood == "radius":
        positions = scene.positions()
        _count_nearby(*crowd, positions, config.radius)
    else:
        edges = scene.edges()
        if edges is None:
            raise MarlError(
                "mean_action.neighbourhood=graph needs each agent's infos['neighbours'], "
                "a list of agents that may be empty"
            )
        _count_linked(*crowd, edges)
    return counts


@jit
def _count_everyone(
    games: np.ndarray,
    teams: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    sizes: np.ndarray,
) -> None:
    totals = np.zeros((games.max() + 1, len(starts), max(sizes.max(), actions.max() + 1)), np.int32)
    for other in range(len(actions)):
        if actions[other] != NO_ACTION:
            totals[games[other], teams[other], actions[other]] += 1
    for index, row in enumerate(rows):
        for place, size in enumerate(sizes):
            total = totals[games[row], (teams[row] + place) % len(starts)]
            for action in range(size):
                counts[index, starts[place] + action] = total[action]
        if actions[row] != NO_ACTION:
            counts[index, actions[row]] -= 1


@jit
def _count_nearby(
    games: np.ndarray,
    teams: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    radius: float,
) -> None:
    """Agents are hashed into squares one radius wide, so each looks at nine squares only."""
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
                    start = starts[teams[other] - teams[row]]
                    is_here = (squares[other, 0], squares[other, 1]) == (x, y)
                    is_near = games[other] == games[row] and dx * dx + dy * dy <= radius * radius
                    if is_here and is_near and other != row and start >= 0:
                        counts[index, start + actions[other]] += 1
                    other = links[other]


@jit
def _hash(game: int, x: int, y: int) -> int:
    return game * 83_492_791 + x * 73_856_093 + y * 19_349_663


@jit
def _count_linked(
    games: np.ndarray,
    teams: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    edges: np.ndarray,
) -> None:
    indices = np.full(len(games), -1)
    indices[rows] = np.arange(len(rows))
    for edge in range(edges.shape[1]):
        row, other = edges[0, edge], edges[1, edge]
        start = starts[teams[other] - teams[row]]
        if indices[row] >= 0 and other != row and start >= 0 and actions[other] != NO_ACTION:
            counts[indices[row], start + actions[other]] += 1


@jit
def normalise(counts: np.ndarray, sizes: np.ndarray) -> None:
    """Turn each team's counts into shares, in place. A team with no count keeps its zeros."""
    for row in counts:
        start = 0
        for size in sizes:
            mean = row[start : start + size]
            mean /= max(mean.sum(), np.float32(1))
            start += size
