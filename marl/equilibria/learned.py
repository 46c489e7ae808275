"""A lower bound on exploitability: what one agent gains by a learned best response."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.envs.vector import sample_seeds
from marl.equilibria.best_response import BestResponse
from marl.equilibria.deviation import DeviationGames
from marl.equilibria.plateau import has_levelled_off
from marl.errors import MarlError
from marl.evaluation.matches import Evaluator, Players
from marl.evaluation.scores import GAMES
from marl.runs.opening import OpenRun
from marl.system.progress import Progress

ROWS = 256  # transitions that the learning agents should give at each step, over all games
PATIENCE = 1000  # episodes to wait for a learning agent's first action
CHECK_STEPS = 30_000  # between checks of whether learning has levelled off
MOST_GAMES = 10_000
MOST_REPLAYS = 8  # of one episode, each with another deviator


class Budget(NamedTuple):
    """What learning and scoring may cost, where the caller sets no number."""

    steps: int  # of learning, at most
    share: float  # of a team learns. More simulate less, but change the crowd and add noise.
    scoring: float  # games played for the score, for each game of all those steps


# A batched simulator's steps are cheap, and long noisy episodes need many.
BUDGET, BATCHED_BUDGET = Budget(300_000, 0.04, 1.1), Budget(600_000, 0.02, 2)


class Trial(NamedTuple):
    """One agent's returns when it follows the trained policy, and when it plays a best response.

    `usual` and `deviant` are [episodes, deviators]: each episode is replayed from its seed with one
    deviator at a time. Their mean difference estimates a lower bound on exploitability.
    """

    usual: np.ndarray  # by the run's policy
    deviant: np.ndarray  # by the best response
    steps: int  # for which the best response learned

    @property
    def gains(self) -> np.ndarray:
        """Each episode's mean gain. Unlike those of its deviators, these are independent."""
        return (self.deviant - self.usual).mean(axis=1)


def learned_returns(
    run: OpenRun,
    evaluator: Evaluator,
    players: Players,
    team: int,
    steps: int | None,
    games: int | None,
    seed: int,
    progress: Progress,
) -> Trial:
    """Train a best response, and measure one agent's returns with and without it.

    `team` is the index of the agent's team, and `players` says who normally controls each team.
    Training lasts `steps` steps, or if that is None, until the best response stops improving. Then
    `games` test games are each played from the same seed with the agent deviating and without. If
    `games` is None, their number follows from a budget. It never follows from their gains, since
    stopping at a narrow interval would favour samples that lack a rare loss.
    """
    rng, spec = np.random.default_rng(seed), evaluator.teams[team]
    budget = BATCHED_BUDGET if evaluator.is_batched else BUDGET
    agents, most_steps = math.ceil(budget.share * len(spec.agents)), steps or budget.steps
    make = partial(DeviationGames, evaluator, players, team, picking=rng)
    count = min(evaluator.at_once, math.ceil(ROWS / agents))
    usual, length = _survey(make(count, agents, sample_seeds(rng, 1)))
    practice = make(count, agents, sample_seeds(rng, 1))
    frozen, backend = cast(NetworkPolicy, practice.players[team]), run.load_backend(threads=None)
    best_response = BestResponse(
        frozen,
        practice.envs.teams[team],
        run.config,
        backend,
        count,
        agents,
        most_steps,
        length,
        rng,
    )
    with progress.counting(most_steps, "steps") as move_to:
        episodes = _practise(practice, best_response, None if steps else usual, move_to)

    affordable = min(budget.scoring * episodes * most_steps / best_response.steps, 2 * MOST_GAMES)
    replays = 1 if games else int(np.clip(affordable / GAMES - 1, 1, min(agents, MOST_REPLAYS)))
    total = games or max(GAMES, int(affordable / (1 + replays)))
    trial = Trial(np.empty((0, replays)), np.empty((0, replays)), best_response.steps)
    with progress.counting(total * replays, "games") as move_to:
        for done in range(0, total, count):
            again = partial(make, min(count, total - done), 1, sample_seeds(rng, 1))
            trial = _extended(trial, again, best_response)
            move_to(trial.usual.size, f"one of {spec.name} gains {trial.gains.mean():.3g}")
    return trial


def _survey(deviation: DeviationGames) -> tuple[float, int]:
    """Play `deviation`'s games with no deviator, for the mean return and the longest game."""
    returns = deviation.play_out(None)[:, deviation.span]
    return float(returns.mean()), int(deviation.envs.lengths.max())


def _practise(
    deviation: DeviationGames,
    best_response: BestResponse,
    usual: float | None,
    move_to: Callable[[int, str], None],
) -> int:
    """Train a best response, and return the number of games that it finished.

    `deviation` is the set of parallel games that it trains in. Given `usual`, the return of the
    policy to beat, its learning is brought to an early end once its returns level off. `move_to`
    updates a progress bar, given the steps so far and a caption.
    """
    episodes = 0
    while (before := best_response.steps) < best_response.end:
        deviation.step(best_response, learns=True)
        is_over = deviation.is_picked.sum(axis=1) == 0  # the rest of such a game teaches nothing
        if ended := deviation.envs.settle():
            is_over[ended.games] = True
        deviation.restart(np.flatnonzero(is_over))
        episodes += int(is_over.sum())
        if episodes > PATIENCE and not best_response.steps:
            raise MarlError(f"in {episodes:,} episodes, none of the team's agents came to act")
        returns = best_response.returns
        is_due = before // CHECK_STEPS < best_response.steps // CHECK_STEPS
        if is_due and usual is not None and has_levelled_off(np.array(returns), usual):
            best_response.finish_within(CHECK_STEPS)
        earned = f", which earns {np.mean(returns[-ROWS:]):.4g}" if returns else ""
        move_to(min(best_response.steps, best_response.end), f"learning a best response{earned}")
    return episodes


def _extended(
    trial: Trial, again: Callable[[], DeviationGames], best_response: BestResponse
) -> Trial:
    """Return `trial` with more episodes, which `again` sets up afresh each time that it is called.

    They are played once with no deviator, and then once for each of the trial's columns.
    """
    baseline, usual, deviant = again().play_out(None), [], []
    for _ in range(trial.usual.shape[1]):
        deviation = again()
        deviant.append(deviation.play_out(best_response)[deviation.is_picked])
        usual.append(baseline[deviation.is_picked])
    return trial._replace(
        usual=np.vstack([trial.usual, np.column_stack(usual)]),
        deviant=np.vstack([trial.deviant, np.column_stack(deviant)]),
    )
