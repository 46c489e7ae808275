"""Everyone against everyone, on both sides."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from marl.errors import MarlError
from marl.evaluation.matches import Contestant, Venue
from marl.evaluation.scores import GAMES, Record, duel, open_run, wilson_interval


def tournament(
    runs: Sequence[str],
    *,
    games: int | None = None,
    seed: int = 0,
    backend: str | None = None,
    overrides: Sequence[str] = (),
) -> Record:
    """Played in the first run's environment. Matrices give the row's result against the column."""
    games = GAMES if games is None else games
    if len(runs) < 2 or games < 1 or seed < 0:
        raise MarlError("a tournament needs two runs or more, a game or more, and a seed from 0 up")
    config, engine = open_run(runs[0], backend, overrides)
    venue = Venue(config, seed)
    if not venue.has_sides:
        raise MarlError(f"a tournament needs a game with two equal sides, unlike {config.env.id}")
    contestants = [Contestant(run, engine) for run in runs]
    wins, draws = np.zeros((2, len(runs), len(runs)), int)
    for row, column in combinations(range(len(runs)), 2):
        record = duel(venue, contestants[row], contestants[column], games)
        wins[row, column], wins[column, row] = record["wins"], record["losses"]
        draws[row, column] = draws[column, row] = record["draws"]
    points = wins + draws / 2
    np.fill_diagonal(points, games / 2)
    return {
        "runs": list(runs),
        "games": games,
        "wins": wins.tolist(),
        "draws": draws.tolist(),
        "win_rates": (points / games).tolist(),
        "intervals": [[wilson_interval(score, games) for score in row] for row in points.tolist()],
        "ratings": ratings(points).round(1).tolist(),
    }


def ratings(points: np.ndarray) -> np.ndarray:
    """Bradley-Terry strengths on the Elo scale, with a mean of 0.

    Each pair is given one extra draw, which keeps an unbeaten run's rating finite.
    """
    points = (points + 0.5) * (1 - np.eye(len(points)))
    played, strength = points + points.T, np.ones(len(points))
    for _ in range(2000):
        strength = points.sum(axis=1) / (played / (strength[:, None] + strength)).sum(axis=1)
        strength /= np.exp(np.log(strength).mean())
    return 400 * np.log10(strength)
