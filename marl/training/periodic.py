"""Scores a run while it trains, and keeps its best policy."""

import math

import numpy as np

from marl.envs.registry import Factory
from marl.errors import MarlError
from marl.evaluation.contestants import LiveRun
from marl.evaluation.matches import Evaluator
from marl.evaluation.scores import duel
from marl.interfaces import State
from marl.runs.files import writing
from marl.runs.folder import RunFolder
from marl.runs.metrics import Line, read_metrics

BEST, SCORE = "best", "evaluation/score"


class PeriodicEvaluation:
    """It has games and random numbers of its own, so it changes nothing in training."""

    def __init__(self, run: LiveRun, factory: Factory | None, period: int, steps: int) -> None:
        self._run, self._factory, self._period = run, factory, period
        self._opponent = run.contestant(run.config.evaluation.against)
        lines = [n for n in read_metrics(run.folder.path) if SCORE in n and n["steps"] <= steps]
        self._last = lines[-1]["steps"] if lines else 0
        self._best = max((line[SCORE] for line in lines), default=-math.inf)

    def check(self, result: State) -> None:
        """Refuse an opponent who cannot play, before any training is at stake."""
        self._run.show(result)
        ours = self._run.own_contestant()
        with Evaluator(self._run, 0, self._factory) as evaluator:
            teams = [t for t in evaluator.teams if evaluator.is_mirrored or not ours.plays(t)]
            if not teams and self._opponent.name.lower() != "random":
                raise MarlError("every team learns, so evaluation.against would play none")
            evaluator.seat(
                dict.fromkeys((t.name for t in evaluator.teams), ours)
                | {t.name: self._opponent for t in teams},
                1,
            )

    def is_due(self, steps: int) -> bool:
        return steps // self._period > self._last // self._period or steps >= self._run.config.steps

    def evaluate(self, steps: int, result: State) -> Line:
        self._run.show(result)
        with Evaluator(self._run, 0, self._factory) as evaluator:
            figures = self._play(evaluator) | evaluator.infos.take()
        self._last = steps
        if figures["score"] > self._best:
            self._best, best = figures["score"], RunFolder(self._run.folder.path / BEST)
            with writing(best.path):
                best.path.mkdir(exist_ok=True)
            best.write_format()
            best.write_config(self._run.config)
            best.checkpoints.save(steps, {"result": result}, keep=1)
        return {f"evaluation/{name}": value for name, value in figures.items()}

    def _play(self, evaluator: Evaluator) -> Line:
        ours, games = self._run.own_contestant(), self._run.config.evaluation.games
        if evaluator.is_mirrored:
            record = duel(evaluator, ours, self._opponent, games)
            lead = record["own_survivors"] - record["enemy_survivors"]
            return {"score": lead, "win_rate": record["win_rate"]}
        cast = {team.name: ours if ours.plays(team) else self._opponent for team in evaluator.teams}
        episodes = evaluator.play(cast, games)
        returns = {
            f"return/{name}": float(np.mean([episode.returns[name] for episode in episodes]))
            for name in cast
            if cast[name] is ours
        }
        return {"score": sum(returns.values()), **returns}
