"""How good a run is: wins where a game has two sides, and returns where it has not."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl.backends import installed_or_none, load_backend
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.envs.registry import Factory
from marl.errors import MarlError
from marl.evaluation.matches import Contestant, Venue
from marl.evaluation.revenue import auction_revenue
from marl.interfaces import Backend, Placement
from marl.runs.folder import PathLike, RunFolder

GAMES = 20
Z_95 = 1.959964
Record = dict[str, Any]


def evaluate(
    run: PathLike,
    against: Sequence[PathLike] = ("random",),
    *,
    games: int | None = None,
    seed: int = 0,
    backend: str | None = None,
    overrides: Sequence[str] = (),
    env: Factory | None = None,
) -> Record:
    """Play a run against scripts or other runs. The result is what `marl evaluate --json` prints.

    `overrides` change the environment, as in "env.kwargs.map_size=80".
    """
    if (games is not None and games < 1) or seed < 0:
        raise MarlError("games must be at least 1, and the seed at least 0")
    config, engine = open_run(run, backend, overrides)
    if config.algorithm == "fpi":
        if list(against) != ["random"] or overrides:
            raise MarlError("an auction has no opponent or environment; leave those out")
        return {"run": str(run), **auction_revenue(run, config, engine, games, seed)}
    venue, games = Venue(config, seed, env), games or GAMES
    ours = Contestant(RunFolder(run).path, engine)
    names = [against] if isinstance(against, str | os.PathLike) else against
    score = duel if venue.has_sides else team_returns
    opponents = [Contestant(name, engine) for name in names]
    results = [{"opponent": other.name, **score(venue, ours, other, games)} for other in opponents]
    return {"run": str(run), "results": results}


def open_run(
    run: PathLike, backend: str | None, overrides: Sequence[str]
) -> tuple[Config, Backend]:
    for override in overrides:
        if not override.lower().startswith(("env.id", "env.kwargs")):
            raise MarlError(
                f"'{override}' cannot change a trained run; only env.id and env.kwargs can"
            )
    config = load_config(RunFolder.open(run).read_config(), *overrides)
    engine = load_backend(backend or installed_or_none(config.backend), Placement(threads=1))
    return config, engine


def duel(venue: Venue, ours: Contestant, theirs: Contestant, games: int) -> Record:
    """Half the games on each side, since sides are not equal. More survivors wins."""
    survivors = []
    for cast, count, on_the_right in (
        (venue.sides(ours, theirs), games - games // 2, False),
        (venue.sides(theirs, ours), games // 2, True),
    ):
        is_ours = np.array([bool(team.twin) == on_the_right for team in venue.teams])
        for episode in venue.play(cast, count):
            left = np.array(list(episode.survivors.values()))
            survivors.append((left[is_ours].sum(), left[~is_ours].sum()))
    own, other = np.array(survivors).T
    wins = int((own > other).sum())
    return {
        "games": games,
        "wins": wins,
        "draws": int((own == other).sum()),
        "losses": int((own < other).sum()),
        "wins_as_red": int((own > other)[: games - games // 2].sum()),
        "win_rate": wins / games,
        "interval": wilson_interval(wins, games),
        "own_survivors": float(own.mean()),
        "enemy_survivors": float(other.mean()),
    }


def team_returns(venue: Venue, ours: Contestant, theirs: Contestant, games: int) -> Record:
    """Each trained team's return among the opponent's teams, beside the opponent's in its place."""
    all_theirs = {team.name: theirs for team in venue.teams}
    baseline, teams = venue.play(all_theirs, games), {}
    for name in (team.name for team in venue.teams if ours.saved and ours.saved.plays(team)):
        episodes = venue.play(all_theirs | {name: ours}, games)
        returns = [episode.returns[name] for episode in episodes]
        teams[name] = {
            "return": float(np.mean(returns)),
            "interval": mean_interval(returns),
            "survivors": float(np.mean([episode.survivors[name] for episode in episodes])),
            "opponent_return": float(np.mean([episode.returns[name] for episode in baseline])),
        }
    return {"games": games, "teams": teams}


def wilson_interval(wins: float, games: int) -> list[float]:
    """A 95% interval for a rate, which stays sensible at none and at all."""
    centre = wins + Z_95**2 / 2
    spread = Z_95 * math.sqrt(wins * (games - wins) / games + Z_95**2 / 4)
    return [round(max(centre + sign * spread, 0) / (games + Z_95**2), 4) for sign in (-1, 1)]


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """A 95% interval for a mean, by the normal approximation."""
    if len(values) < 2:
        return None
    spread = Z_95 * np.std(values, ddof=1) / math.sqrt(len(values))
    return [float(np.mean(values) + sign * spread) for sign in (-1, 1)]
