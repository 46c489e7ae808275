"""`marl.evaluate`: plays a trained run against opponents, and reports its wins or its returns."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from marl.envs.adapters.lookup import Factory
from marl.errors import MarlError
from marl.evaluation.advice import greedy_notes
from marl.evaluation.contestants import Contestant, Entrant, find_contestant, own_contestant
from marl.evaluation.matches import Episode, Evaluator
from marl.evaluation.revenue import AuctionScorer
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun, with_room_for_entities

GAMES = 20
Z_95 = 1.959964
Record = dict[str, Any]


@with_room_for_entities
def evaluate(
    run: PathLike,
    against: Entrant | Sequence[Entrant] = ("random",),
    *,
    games: int | None = None,
    seed: int = 0,
    backend: str | None = None,
    device: str | None = None,
    overrides: str | Sequence[str] = (),
    env: Factory | None = None,
    progress: bool = False,
    agent_returns: bool | None = None,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> Record:
    """Play a run against opponents, and return its wins or returns, as `marl evaluate --json` does.

    Each opponent in `against` is a scripted policy's name, a function that chooses actions, or
    another run's folder, and is played for `games` episodes. `overrides` change the environment or
    how the run plays, as in "env.kwargs.map_size=80". `env` is a function that makes an environment
    in place of the run's own. `agent_returns` says whether episodes include each agent's return. By
    default they do, except in a `BatchedEnv` of over 100,000 agents.

    If the run had a custom `network`, `mean_field` estimator or `algorithm`, pass it again, or it
    is imported by the name that the run saved. Since importing executes code, a saved name must
    refer to your own code, or to something that is clearly an environment or such a component.
    `trust=True` lifts that restriction.
    """
    if (games is not None and games < 1) or seed < 0:
        raise MarlError("games must be at least 1, and the seed at least 0")
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts, trust=trust)
    entrants = [against] if isinstance(against, str | os.PathLike) or callable(against) else against
    scorer = scorer_of(opened, seed, progress, env=env, agent_returns=agent_returns)
    return scorer.score(entrants, games)


class GameScorer:
    """Evaluates a trained run by playing episodes against each of a list of opponents.

    In a game between two mirror-image armies, such as MAgent's battle, it counts wins, draws and
    losses. In any other game it reports each team's mean return.
    """

    quick_games, careful_games = 10, 100
    has_agents = True
    can_render = has_model = False  # known once it has played

    def __init__(self, run: OpenRun, evaluator: Callable[[], Evaluator]) -> None:
        self._run, self._evaluator = run, evaluator

    def score(self, against: Sequence[Entrant], games: int | None) -> Record:
        run = self._run
        with self._evaluator() as evaluator:
            ours, opponents = (
                own_contestant(run),
                [find_contestant(run, entrant) for entrant in against],
            )
            compare = duel if evaluator.is_mirrored else team_returns
            results = [
                {"opponent": other.name, "opponent_steps": other.steps}
                | compare(evaluator, ours, other, games or GAMES)
                for other in opponents
            ]
        self.can_render, self.has_model = evaluator.can_render, bool(evaluator.model)
        notes = greedy_notes(run, results) if evaluator.is_as_trained(ours.saved.teams) else []
        return {**run.heading(), "results": results, "notes": notes}


def scorer_of(
    run: OpenRun,
    seed: int,
    progress: bool,
    env: Factory | None = None,
    agent_returns: bool | None = None,
) -> GameScorer | AuctionScorer:
    """Return the object whose `score` method evaluates `run`.

    A run in an environment is scored by playing episodes, and an auction by its revenue. `env` is a
    function that makes an environment in place of the run's own. `agent_returns` says whether
    results include each agent's return. If it is None, they do unless the game is very large.
    """
    evaluator = partial(Evaluator, run, seed, env, progress, agent_returns=agent_returns)
    scorers: dict[str, GameScorer | AuctionScorer] = {
        "game": GameScorer(run, evaluator),
        "auction": AuctionScorer(run, seed, progress),
    }
    return scorers[run.config.task]


def duel(evaluator: Evaluator, ours: Contestant, theirs: Contestant, games: int) -> Record:
    """Play `ours` against `theirs` for `games` games, and count wins, draws and losses.

    Each plays half the games on each side, since one side may have an advantage. Where the sides
    are mirror images, as in MAgent's battle, the one with more survivors wins. In any other game of
    two identical teams, the one with the higher return wins.
    """
    (left, right), as_left = evaluator.sides, games - games // 2
    rows, played = [], []
    for side, count in ((left, as_left), (right, games // 2)):
        players = {team.name: ours if team.name in side else theirs for team in evaluator.teams}
        for episode in evaluator.play(players, count):
            played.append(evaluator.describe(episode, side))
            rows.append(
                [
                    sum(value for name, value in by_team.items() if (name in side) == is_ours)
                    for by_team in (episode.survivors, episode.returns)
                    for is_ours in (True, False)
                ]
            )
    our_survivors, their_survivors, our_return, their_return = np.array(rows).T
    lead = our_survivors - their_survivors
    if not evaluator.is_mirrored:  # equal returns may differ in the order of their sums
        is_tie = np.isclose(our_return, their_return, rtol=1e-12, atol=1e-12)
        lead = np.where(is_tie, 0, our_return - their_return)
    wins = int((lead > 0).sum())
    return {
        "games": games,
        "wins": wins,
        "draws": int((lead == 0).sum()),
        "losses": int((lead < 0).sum()),
        "wins_as_red": int((lead > 0)[:as_left].sum()),
        "win_rate": wins / games,
        "interval": wilson_interval(wins, games),
        "own_survivors": float(our_survivors.mean()),
        "enemy_survivors": float(their_survivors.mean()),
        "episodes": played,
    }


def team_returns(evaluator: Evaluator, ours: Contestant, theirs: Contestant, games: int) -> Record:
    """Measure the mean return of each of a player's teams against an opponent, and return a dict.

    The player, `ours`, takes one of its trained teams at a time for `games` episodes, while the
    opponent, `theirs`, plays the rest. The baseline is that team's return when the opponent plays
    every team. A player that was trained for several teams also plays them all at once, which is
    what counts where they cooperate.
    """
    all_theirs = {team.name: theirs for team in evaluator.teams}
    baseline, played = evaluator.play(all_theirs, games), list[Record]()

    def fielding(names: Sequence[str]) -> Record:
        episodes = evaluator.play(all_theirs | dict.fromkeys(names, ours), games)
        played.extend(evaluator.describe(episode, names) for episode in episodes)
        return {name: _team_record(name, episodes, baseline) for name in names}

    trained = [team.name for team in evaluator.teams if ours.plays(team)]
    record = {"games": games, "teams": {name: fielding([name])[name] for name in trained}}
    record |= {"together": fielding(trained)} if len(trained) > 1 else {}
    return record | {"episodes": played}


def _team_record(name: str, episodes: Sequence[Episode], baseline: Sequence[Episode]) -> Record:
    returns = [episode.returns[name] for episode in episodes]
    return {
        "return": float(np.mean(returns)),
        "interval": mean_interval(returns),
        "survivors": float(np.mean([episode.survivors[name] for episode in episodes])),
        "opponent_return": float(np.mean([episode.returns[name] for episode in baseline])),
    }


def wilson_interval(wins: float, games: int) -> list[float]:
    """Wilson's 95% interval for the rate `wins / games`, which stays sensible at 0 and at 1."""
    centre = wins + Z_95**2 / 2
    spread = Z_95 * math.sqrt(wins * (games - wins) / games + Z_95**2 / 4)
    return [round(max(centre + sign * spread, 0) / (games + Z_95**2), 4) for sign in (-1, 1)]


def mean_interval(values: Sequence[float], among: int = 1) -> list[float] | None:
    """Student's t interval for the mean of `values`, or None for fewer than two values.

    It is widened (Bonferroni) so that `among` such intervals all hold with a probability of 95%.
    """
    # SciPy is slow to import, and scoring a battle does not need it.
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    error = np.std(values, ddof=1) / math.sqrt(len(values))
    spread = stdtrit(len(values) - 1, 1 - 0.025 / among) * error
    return [float(np.mean(values) + sign * spread) for sign in (-1, 1)]
