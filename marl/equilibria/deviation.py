"""Games in which a few agents deviate from their team's policy, and play a best response."""

from typing import Any

import numpy as np

from marl.envs.spec.teams import spans_of
from marl.envs.vector import VectorEnv
from marl.equilibria.best_response import BestResponse
from marl.evaluation.matches import TIME_LIMIT, Evaluator, Players


class DeviationGames:
    """Parallel games in which a few agents may play a best response instead of their team's policy.

    The constructor makes `count` games, and `players` says who controls each team. In each episode,
    some agents are picked at random to deviate: `team` is the index of their team, and `agents` is
    how many. `seed` decides the episodes, and `picking` is the generator that picks the deviators,
    so the same episodes can be played again with other deviators.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        players: Players,
        team: int,
        count: int,
        agents: int,
        seed: Any,
        picking: np.random.Generator,
    ) -> None:
        simulator, self.players = evaluator.prepare(players, count)
        self._rng, self._picking, self._agents = np.random.default_rng(seed), picking, agents
        self.envs = VectorEnv(simulator, self._rng, evaluator.time_limit or TIME_LIMIT)
        spans = spans_of(simulator.specs)
        self.span, self.is_picked = spans[team], np.zeros((count, spans[-1].stop), bool)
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
        self.is_picked[games], team = False, self.is_picked[:, self.span]
        for game in games:
            team[game, self._picking.choice(team.shape[1], self._agents, replace=False)] = True

    def play_out(self, best_response: BestResponse | None) -> np.ndarray:
        """Play every game to its end, and return all agents' returns, as [games, agents].

        The agents who were picked to deviate play `best_response`. If that is None, nobody does.
        """
        while not ((ended := self.envs.settle()) and len(ended.games) == self.envs.count):
            self.step(best_response)
        return ended.agent_returns
