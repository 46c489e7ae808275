"""Lists a bounded number of each agent's neighbours among its teammates."""

import numpy as np

from marl.config.schema import MeanActionConfig
from marl.envs.spec.teams import Scene
from marl.mean_fields.counting import edges_of

NOBODY = -1


def list_neighbours(
    config: MeanActionConfig, scene: Scene, rows: np.ndarray, limit: int, rng: np.random.Generator
) -> np.ndarray:
    """[rows, limit] places in `rows`, and NOBODY where there are fewer."""
    # The agents of one team in one game are consecutive.
    squads = scene.games[rows] * len(scene.action_counts) + scene.teams[rows]
    if config.neighbourhood == "team":
        return _drawn(squads, limit, rng)
    if config.neighbourhood == "radius":
        return _nearest(squads, scene.positions()[rows], config.radius, limit)
    places = np.full(len(scene.games), NOBODY)
    places[rows] = np.arange(len(rows))
    return _linked(squads, places[edges_of(scene)], limit)


def _drawn(squads: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """All the others, or else a stretch of them that starts at random."""
    _, starts, squad, sizes = np.unique(squads, True, True, True)
    start, size, turns = starts[squad, None], sizes[squad, None], np.arange(limit)
    others = np.maximum(size - 1, 1)
    ahead = 1 + (turns + rng.integers(others) * (others > limit)) % others
    found = start + (np.arange(len(squads))[:, None] - start + ahead) % size
    return np.where(turns < size - 1, found, NOBODY)


def _nearest(squads: np.ndarray, positions: np.ndarray, radius: float, limit: int) -> np.ndarray:
    from scipy.spatial import KDTree  # type: ignore[import-untyped]  # it is slow to import

    points = np.column_stack([positions, squads * 2.0 * radius])  # out of each other's reach
    reach = np.nextafter(radius, np.inf)
    found = KDTree(points).query(points, limit + 1, distance_upper_bound=reach)[1]
    found[(found == len(points)) | (found == np.arange(len(points))[:, None])] = NOBODY
    return np.take_along_axis(found, np.argsort(found == NOBODY, axis=1, kind="stable"), 1)[:, :-1]


def _linked(squads: np.ndarray, pairs: np.ndarray, limit: int) -> np.ndarray:
    """The first that each agent lists."""
    own, other = pairs
    pairs = pairs[:, (pairs >= 0).all(axis=0) & (own != other) & (squads[own] == squads[other])]
    own, other = pairs[:, np.argsort(pairs[0], kind="stable")]
    turns = np.arange(len(own)) - np.searchsorted(own, own)
    found = np.full((len(squads), limit), NOBODY)
    found[own[turns < limit], turns[turns < limit]] = other[turns < limit]
    return found
