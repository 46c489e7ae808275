"""A lower bound on exploitability: what one agent gains by a reply that it has learned."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from marl.agents.policy import NetworkPolicy
from marl.envs.teams import spans_of
from marl.envs.vector import VectorEnv, draw_seeds
from marl.equilibria.reply import Reply
from marl.errors import MarlError
from marl.evaluation.contestants import OpenRun
from marl.evaluation.matches import TIME_LIMIT, Cast, Evaluator
from marl.evaluation.scores import GAMES, mean_interval
from marl.system.progress import Progress

SHARE = 0.01  # of a team learn the reply. More would change the crowd that they reply to.
ROWS = 256  # that they should give a round, over all games
MOST_GAMES = 10_000
PATIENCE = 1000  # episodes in which no learner may have joined


class Deviation:
    """`count` games side by side, in each of which `agents` of one team are picked to deviate."""

    def __init__(
        self, evaluator: Evaluator, players: Cast, team: int, count: int, agents: int, seed: int
    ) -> None:
        simulator, self.players = evaluator.seat(players, count)
        self._rng, self._team, self._agents = np.random.default_rng(seed), team, agents
        self.envs = VectorEnv(simulator, self._rng, evaluator.time_limit or TIME_LIMIT)
        spans = spans_of(simulator.specs)
        self.span, self.is_picked = spans[team], np.zeros((count, spans[-1].stop), bool)
        self._times, self._teams = np.zeros(count), np.tile(np.arange(len(spans)), (count, 1))
        self._pick(np.arange(count))

    def restart(self, games: np.ndarray) -> None:
        self.envs.restart(games)
        self._pick(games)

    def step(self, reply: Reply | None, learns: bool = False) -> None:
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
                times = self._times[own.scene.games[own.rows]]
                moves.append((own, reply.act(own, seen, usual[rows], times, learns)))
        self.envs.step(moves)
        self._times += 1
        if reply and own and learns:
            outcome = self.envs.outcome(own)
            ended = outcome.terminated | np.isin(own.keys, outcome.truncated.keys)
            reply.learn(own, outcome.rewards, ended)
            self.is_picked.put(own.keys[ended], False)

    def _pick(self, games: np.ndarray) -> None:
        self.is_picked[games], self._times[games] = False, 0
        size = self.span.stop - self.span.start
        for game in games:
            self.is_picked[game, self.span.start + self._rng.choice(size, self._agents, False)] = (
                True
            )


def learned_gain(
    run: OpenRun,
    evaluator: Evaluator,
    players: Cast,
    team: int,
    steps: int,
    games: int | None,
    seed: int,
    progress: Progress,
) -> dict[str, Any]:
    """Learn a reply for that many steps, and score it in that many other games."""
    rng, spec = np.random.default_rng(seed), evaluator.teams[team]
    agents = math.ceil(SHARE * len(spec.agents))
    count = min(evaluator.at_once, math.ceil(ROWS / agents))
    practice = Deviation(evaluator, players, team, count, agents, int(draw_seeds(rng, 1)[0]))
    frozen, backend = cast(NetworkPolicy, practice.players[team]), run.load_backend(threads=None)
    reply = Reply(frozen, practice.envs.teams[team], run.config, backend, count, agents, steps, rng)
    with progress.counting(steps, "steps") as move_to:
        episodes = _practise(practice, reply, steps, move_to)
    games = games or int(np.clip(episodes // 2, GAMES, MOST_GAMES))
    with progress.counting(games, "games") as move_to:
        rows = []
        for done in range(0, games, count):
            twins = (
                evaluator,
                players,
                team,
                min(count, games - done),
                1,
                int(draw_seeds(rng, 1)[0]),
            )
            usual, mean = _play_out(Deviation(*twins), None)
            rows.append([_play_out(Deviation(*twins), reply)[0], usual, mean])
            move_to(min(done + count, games), f"one of {spec.name} deviates")
    deviant, usual, mean = np.concatenate(rows, axis=1)
    gains = _paired(deviant, usual, mean)
    return {
        "exploitability": max(float(gains.mean()), 0.0),
        "interval": [max(end, 0.0) for end in mean_interval(gains.tolist()) or ()],
        "gain": float(gains.mean()),
        "return": float(mean.mean()),
        "games": games,
        "reply_steps": reply.steps,
    }


def _practise(
    deviation: Deviation, reply: Reply, steps: int, move_to: Callable[[int, str], None]
) -> int:
    """Returns the number of episodes that it took."""
    episodes = 0
    while reply.steps < steps:
        deviation.step(reply, learns=True)
        is_over = ~deviation.is_picked.any(axis=1)  # the rest of such a game teaches nothing
        if ended := deviation.envs.settle():
            is_over[ended.games] = True
        deviation.restart(np.flatnonzero(is_over))
        episodes += int(is_over.sum())
        if episodes > PATIENCE and not reply.steps:
            raise MarlError(f"in {episodes:,} episodes, none of the team's agents came to act")
        move_to(min(reply.steps, steps), "learning a reply")
    return episodes


def _play_out(deviation: Deviation, reply: Reply | None) -> tuple[np.ndarray, np.ndarray]:
    """For each game, the return of the agent who was picked, and the mean of its team's."""
    while not ((ended := deviation.envs.settle()) and len(ended.games) == deviation.envs.count):
        deviation.step(reply)
    returns = ended.agent_returns
    return returns[deviation.is_picked], returns[:, deviation.span].mean(axis=1)


def _paired(deviant: np.ndarray, usual: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Each game's gain, over the same game without a deviator.

    The agent was picked at random, so its own return there and its team's mean have the same
    expectation. The mixture of them that leaves the least noise is used.
    """
    gains, luck = deviant - mean, usual - mean
    slope = np.cov(gains, luck)[0, 1] / np.var(luck, ddof=1) if np.ptp(luck) else 1.0
    return gains - np.clip(slope, 0, 1) * luck
