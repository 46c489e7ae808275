"""Lists up to a fixed number of neighbouring teammates per agent, for attention over neighbours."""

import numpy as np

from marl.config.schema import MeanActionConfig
from marl.envs.spec.teams import Scene
from marl.mean_fields.counting import edges_of

NOBODY = -1


def list_neighbours(
    config: MeanActionConfig, scene: Scene, rows: np.ndarray, limit: int, rng: np.random.Generator
) -> np.ndarray:
    """List up to `limit` neighbouring teammates of each chosen agent, as [len(rows), limit].

    `scene` describes all living agents, and `rows` indexes the chosen ones. Entries of the result
    are indices into `rows`, padded with -1. `config` defines the neighbourhood: a radius, a graph,
    or the whole team, from which `rng` samples.
    """
    # A squad is the agents of one team in one game. Its rows are consecutive.
    squads = scene.games[rows] * len(scene.action_counts) + scene.teams[rows]
    if config.neighbourhood == "team":
        return _sampled(squads, limit, rng)
    if config.neighbourhood == "radius":
        return _nearest(squads, scene.positions()[rows], config.radius, limit)
    places = np.full(len(scene.games), NOBODY)
    places[rows] = np.arange(len(rows))
    return _linked(squads, places[edges_of(scene)], limit)


def _sampled(squads: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Pick up to `limit` teammates at random for each agent, and return their indices.

    The result is [agents, limit], padded with -1. `squads` labels each agent with an id for its
    team and environment, and agents with the same id must be adjacent. An agent with more than
    `limit` teammates gets a consecutive run of them, from a random start.
    """
    _, starts, squad, sizes = np.unique(squads, True, True, True)
    start, size, turns = starts[squad, None], sizes[squad, None], np.arange(limit)
    others = np.maximum(size - 1, 1)
    ahead = 1 + (turns + rng.integers(others) * (others > limit)) % others
    found = start + (np.arange(len(squads))[:, None] - start + ahead) % size
    return np.where(turns < size - 1, found, NOBODY)


def _nearest(squads: np.ndarray, positions: np.ndarray, radius: float, limit: int) -> np.ndarray:
    """List each agent's nearest `limit` teammates within `radius`, as [agents, limit].

    `squads` gives each agent an id that is shared by its teammates in the same game. Entries of the
    result are agents' indices, padded with -1.
    """
    from scipy.spatial import KDTree  # it is slow to import

    points = np.column_stack([positions, squads * 2.0 * radius])  # puts squads out of range
    reach = np.nextafter(radius, np.inf)
    found = KDTree(points).query(points, limit + 1, distance_upper_bound=reach)[1]
    found[(found == len(points)) | (found == np.arange(len(points))[:, None])] = NOBODY
    return np.take_along_axis(found, np.argsort(found == NOBODY, axis=1, kind="stable"), 1)[:, :-1]


def _linked(squads: np.ndarray, pairs: np.ndarray, limit: int) -> np.ndarray:
    """List each agent's first `limit` teammates in a neighbour graph, as [agents, limit].

    `pairs` holds the graph's (agent, neighbour) indices as [2, edges]. `squads` gives each agent an
    id that is shared by its teammates in the same game. The result is padded with -1.
    """
    agent, other = pairs
    pairs = pairs[:, (pairs >= 0).all(axis=0) & (agent != other) & (squads[agent] == squads[other])]
    agent, other = pairs[:, np.argsort(pairs[0], kind="stable")]
    turns = np.arange(len(agent)) - np.searchsorted(agent, agent)
    found = np.full((len(squads), limit), NOBODY)
    found[agent[turns < limit], turns[turns < limit]] = other[turns < limit]
    return found
