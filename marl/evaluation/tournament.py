"""A round-robin tournament between trained runs and scripted players, with Elo ratings."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from marl.envs.adapters.lookup import Factory
from marl.errors import MarlError
from marl.evaluation.contestants import Entrant, find_contestant
from marl.evaluation.matches import Evaluator
from marl.evaluation.scores import GAMES, Record, duel, wilson_interval
from marl.runs.opening import OpenRun, with_room_for_entities


@with_room_for_entities
def tournament(
    runs: Sequence[Entrant],
    *,
    games: int | None = None,
    seed: int = 0,
    env: Factory | None = None,
    progress: bool = False,
    **opening: Any,
) -> Record:
    """Play every pair of `runs` for `games` games, and return their win rates and Elo ratings.

    The games are played in the first run's environment, or in one that the function `env` makes. In
    each matrix of the result, entry [i][j] is for `runs[i]` against `runs[j]`.

    The other keyword arguments say how to load the runs: `backend` ("torch" or "tensorflow"),
    `device`, config `overrides` such as "env.kwargs.map_size=80", and `trust`, which allows
    importing any code that a run names.
    """
    games = GAMES if games is None else games
    if len(runs) < 2 or games < 1 or seed < 0:
        raise MarlError("a tournament needs two runs or more, a game or more, and a seed from 0 up")
    if callable(runs[0]):
        raise MarlError(
            "a tournament is played in its first entrant's environment: put a run first"
        )
    host = OpenRun(runs[0], **opening)
    wins, draws = np.zeros((2, len(runs), len(runs)), int)
    with Evaluator(host, seed, env, progress) as evaluator:
        require_sides(evaluator)
        contestants = [find_contestant(host, run, overridden=True) for run in runs]
        for row, column in combinations(range(len(runs)), 2):
            record = duel(evaluator, contestants[row], contestants[column], games)
            wins[row, column], wins[column, row] = record["wins"], record["losses"]
            draws[row, column] = draws[column, row] = record["draws"]
    points = wins + draws / 2
    np.fill_diagonal(points, games / 2)
    return {
        "runs": [contestant.name for contestant in contestants],
        "steps": [contestant.steps for contestant in contestants],
        "games": games,
        "decided_by": "survivors" if evaluator.is_mirrored else "return",
        "wins": wins.tolist(),
        "draws": draws.tolist(),
        "win_rates": (points / games).tolist(),
        "intervals": [[wilson_interval(score, games) for score in row] for row in points.tolist()],
        "ratings": ratings(points).round(1).tolist(),
    }


def require_sides(evaluator: Evaluator) -> None:
    """Raise a `MarlError` unless the game has two sides that players can swap, as in a battle."""
    if not evaluator.sides:
        teams = ", ".join(f"{team.name} ({len(team.agents)})" for team in evaluator.teams)
        raise MarlError(
            f"a tournament needs a game with two equal sides, and this one's teams are "
            f"{teams}. Training with `teams` can split like agents in two"
        )


def ratings(points: np.ndarray) -> np.ndarray:
    """Fit Bradley-Terry ratings to a tournament's results, on the Elo scale with a mean of 0.

    `points[i, j]` is player i's wins against player j, with a draw as half a win. Each pair is
    given one extra draw, which keeps an unbeaten player's rating finite.
    """
    points = (points + 0.5) * (1 - np.eye(len(points)))
    played, strength = points + points.T, np.ones(len(points))
    for _ in range(2000):
        strength = points.sum(axis=1) / (played / (strength[:, None] + strength)).sum(axis=1)
        strength /= np.exp(np.log(strength).mean())
    return 400 * np.log10(strength)
