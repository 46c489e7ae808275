"""A lower bound on exploitability: what one agent gains by a reply that it has learned."""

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

SHARE = 0.01  # of a team learn the reply. More would change the crowd that they reply to.
ROWS = 256  # that they should give a round, over all games
MOST_GAMES = 10_000
PATIENCE = 1000  # episodes in which no learner may have joined


class Trial(NamedTuple):
    """One agent's return in each game, by the run's policy and then by the reply."""

    usual: np.ndarray
    deviant: np.ndarray
    steps: int  # for which the reply learned


class DeviationGames:
    """`count` games side by side, in each of which `agents` of one team are picked to deviate."""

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

    def step(self, reply: BestResponse | None, learns: bool = False) -> None:
        """Move every game. Without a reply, those who were picked play like the others."""
        moves, own = [], None
        for team, player in enumerate(self.players):
            if not len(view := self.envs.view(self._teams == team)):
                continue
            rows = np.flatnonzero(self.is_picked.take(view.keys))
            seen = reply.look(view, rows) if reply and len(rows) else None
            moves.append((view, usual := player.act(view, self._rng)))
            if reply and seen is not None:
                own = view.take(rows)
                times = self.envs.lengths[own.scene.games[own.rows]]
                moves.append((own, reply.act(own, seen, usual[rows], times, learns)))
        self.envs.step(moves)
        if reply and own and learns:
            outcome = self.envs.outcome(own)
            stopped = outcome.truncated.keys if outcome.truncated else ()
            ended = outcome.terminated | np.isin(own.keys, stopped)
            reply.learn(own, outcome, ended)
            self.is_picked.put(own.keys[ended], False)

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
    """Learn a reply for that many steps, and try it in that many other games."""
    rng, spec = np.random.default_rng(seed), evaluator.teams[team]
    agents, make = (
        math.ceil(SHARE * len(spec.agents)),
        partial(DeviationGames, evaluator, players, team),
    )
    count = min(evaluator.at_once, math.ceil(ROWS / agents))
    practice = make(count, agents, sample_seeds(rng, 1))
    frozen, backend = cast(NetworkPolicy, practice.players[team]), run.load_backend(threads=None)
    reply = BestResponse(
        frozen, practice.envs.teams[team], run.config, backend, count, agents, steps, rng
    )
    with progress.counting(steps, "steps") as move_to:
        episodes = _practise(practice, reply, steps, move_to)
    games, returns = games or int(np.clip(episodes // 2, GAMES, MOST_GAMES)), []
    with progress.counting(games, "games") as move_to:
        for done in range(0, games, count):
            again = partial(make, min(count, games - done), 1, sample_seeds(rng, 1))
            returns.append([_play_out(again(), own) for own in (None, reply)])
            move_to(min(done + count, games), f"one of {spec.name} deviates")
    usual, deviant = np.concatenate(returns, axis=1)
    return Trial(usual, deviant, reply.steps)


def _practise(
    deviation: DeviationGames, reply: BestResponse, steps: int, move_to: Callable[[int, str], None]
) -> int:
    """Returns the number of episodes that it took."""
    episodes = 0
    while reply.steps < steps:
        deviation.step(reply, learns=True)
        is_over = deviation.is_picked.sum(axis=1) == 0  # the rest of such a game teaches nothing
        if ended := deviation.envs.settle():
            is_over[ended.games] = True
        deviation.restart(np.flatnonzero(is_over))
        episodes += int(is_over.sum())
        if episodes > PATIENCE and not reply.steps:
            raise MarlError(f"in {episodes:,} episodes, none of the team's agents came to act")
        move_to(min(reply.steps, steps), "learning a reply")
    return episodes


def _play_out(deviation: DeviationGames, reply: BestResponse | None) -> np.ndarray:
    """For each game, the return of the agent who was picked."""
    while not ((ended := deviation.envs.settle()) and len(ended.games) == deviation.envs.count):
        deviation.step(reply)
    return ended.agent_returns[deviation.is_picked]
