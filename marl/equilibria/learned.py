"""A lower bound on exploitability: what one agent gains by a learned best response."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.envs.spec.teams import spans_of
from marl.envs.vector import VectorEnv, sample_seeds
from marl.equilibria.best_response import BestResponse
from marl.errors import MarlError
from marl.evaluation.matches import TIME_LIMIT, Evaluator, Players
from marl.evaluation.scores import GAMES
from marl.runs.opening import OpenRun
from marl.system.progress import Progress

SHARE = 0.01  # of a team learns the best response. More would change the crowd that it responds to.
ROWS = 256  # transitions that the learning agents should give at each step, over all games
MOST_GAMES = 10_000
PATIENCE = 1000  # episodes to wait for a learning agent's first action


class Trial(NamedTuple):
    """One agent's returns when it follows the trained policy, and when it plays a best response.

    `usual` and `deviant` hold them, with one entry for each test game. Their mean difference
    estimates a lower bound on exploitability.
    """

    usual: np.ndarray  # by the run's policy
    deviant: np.ndarray  # by the best response
    steps: int  # for which the best response learned


class DeviationGames:
    """Parallel games in which a few agents may play a best response instead of their team's policy.

    The constructor makes `count` games, and `players` says who controls each team. In each episode,
    some agents are picked at random to deviate: `team` is the index of their team, and `agents` is
    how many.
    """

    def __init__(
        self, evaluator: Evaluator, players: Players, team: int, count: int, agents: int, seed: Any
    ) -> None:
        simulator, self.players = evaluator.prepare(players, count)
        self._rng, self._agents = np.random.default_rng(seed), agents
        self.envs = VectorEnv(simulator, self._rng, evaluator.time_limit or TIME_LIMIT)
        spans = spans_of(simulator.specs)
        self._span, self.is_picked = spans[team], np.zeros((count, spans[-1].stop), bool)
        self._teams = np.tile(np.arange(len(spans)), (count, 1))
        self._pick(np.arange(count))

    def restart(self, games: np.ndarray) -> None:
        self.envs.restart(games)
        self._pick(games)

    def step(self, best_response: BestResponse | None, learns: bool = False) -> None:
        """Step every game, with the agents who were picked to deviate playing `best_response`.

        If that is None, they follow their team's policy like the rest. If `learns` is true, the
        best response explores, and trains on this step.
        """
        moves, deviators = [], None
        for team, player in enumerate(self.players):
            if not len(view := self.envs.view(self._teams == team)):
                continue
            rows = np.flatnonzero(self.is_picked.take(view.keys))
            seen = best_response.look(view, rows) if best_response and len(rows) else None
            moves.append((view, usual := player.act(view, self._rng)))
            if best_response and seen is not None:
                deviators = view.take(rows)
                times = self.envs.lengths[deviators.scene.games[deviators.rows]]
                actions = best_response.act(deviators, seen, usual[rows], times, learns)
                moves.append((deviators, actions))
        self.envs.step(moves)
        if best_response and deviators and learns:
            outcome = self.envs.outcome(deviators)
            stopped = outcome.truncated.keys if outcome.truncated else ()
            ended = outcome.terminated | np.isin(deviators.keys, stopped)
            best_response.learn(deviators, outcome, ended)
            self.is_picked.put(deviators.keys[ended], False)

    def _pick(self, games: np.ndarray) -> None:
        self.is_picked[games], team = False, self.is_picked[:, self._span]
        for game in games:
            team[game, self._rng.choice(team.shape[1], self._agents, replace=False)] = True


def learned_returns(
    run: OpenRun,
    evaluator: Evaluator,
    players: Players,
    team: int,
    steps: int,
    games: int | None,
    seed: int,
    progress: Progress,
) -> Trial:
    """Train a best response, and measure one agent's returns with and without it.

    `team` is the index of the agent's team, and `players` says who normally controls each team.
    Training lasts `steps` steps. Then `games` test games are each played twice from the same seed:
    once with the agent playing the best response, and once without. If `games` is None, it is half
    the number of training episodes, kept between 20 and 10,000.
    """
    rng, spec = np.random.default_rng(seed), evaluator.teams[team]
    agents, make = (
        math.ceil(SHARE * len(spec.agents)),
        partial(DeviationGames, evaluator, players, team),
    )
    count = min(evaluator.at_once, math.ceil(ROWS / agents))
    practice = make(count, agents, sample_seeds(rng, 1))
    frozen, backend = cast(NetworkPolicy, practice.players[team]), run.load_backend(threads=None)
    best_response = BestResponse(
        frozen, practice.envs.teams[team], run.config, backend, count, agents, steps, rng
    )
    with progress.counting(steps, "steps") as move_to:
        episodes = _practise(practice, best_response, steps, move_to)
    games, returns = games or int(np.clip(episodes // 2, GAMES, MOST_GAMES)), []
    with progress.counting(games, "games") as move_to:
        for done in range(0, games, count):
            again = partial(make, min(count, games - done), 1, sample_seeds(rng, 1))
            returns.append([_play_out(again(), policy) for policy in (None, best_response)])
            move_to(min(done + count, games), f"one of {spec.name} deviates")
    usual, deviant = np.concatenate(returns, axis=1)
    return Trial(usual, deviant, best_response.steps)


def _practise(
    deviation: DeviationGames,
    best_response: BestResponse,
    steps: int,
    move_to: Callable[[int, str], None],
) -> int:
    """Train a best response for `steps` steps, and return the number of episodes that it finished.

    `deviation` is the set of parallel games that it trains in. `move_to` updates a progress bar,
    given the steps so far and a caption.
    """
    episodes = 0
    while best_response.steps < steps:
        deviation.step(best_response, learns=True)
        is_over = deviation.is_picked.sum(axis=1) == 0  # the rest of such a game teaches nothing
        if ended := deviation.envs.settle():
            is_over[ended.games] = True
        deviation.restart(np.flatnonzero(is_over))
        episodes += int(is_over.sum())
        if episodes > PATIENCE and not best_response.steps:
            raise MarlError(f"in {episodes:,} episodes, none of the team's agents came to act")
        move_to(min(best_response.steps, steps), "learning a best response")
    return episodes


def _play_out(deviation: DeviationGames, best_response: BestResponse | None) -> np.ndarray:
    """Play a batch of games to the end, and return the tested agent's return in each.

    In each of the games in `deviation`, one agent has been picked to play `best_response`. If that
    is None, the agent follows its team's usual policy, which gives the baseline.
    """
    while not ((ended := deviation.envs.settle()) and len(ended.games) == deviation.envs.count):
        deviation.step(best_response)
    return ended.agent_returns[deviation.is_picked]
