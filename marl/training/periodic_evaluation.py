"""Scores a run while it trains, and keeps its best policy."""

import warnings
from functools import partial

import numpy as np

from marl.agents.scripted import is_script
from marl.config.loading import without_secrets
from marl.config.schema import Config
from marl.core.interfaces import State
from marl.core.metrics import EXPLOITABILITY, SCORE, SIGNS, direction_of
from marl.envs.adapters.lookup import Factory
from marl.envs.spec.simulator import Simulator
from marl.equilibria.api import measure
from marl.equilibria.passes import NotExactError
from marl.errors import MarlError
from marl.evaluation.contestants import (
    Contestant,
    LiveRun,
    TrainedContestant,
    find_contestant,
    own_contestant,
)
from marl.evaluation.matches import Evaluator, Players
from marl.evaluation.scores import duel
from marl.runs.folder import RunFolder, is_champion
from marl.runs.metrics import Line, read_metrics

BEST = "best"


def has_lost_opponent(config: Config, state: State | None) -> bool:
    """Whether a resumed run can no longer load the opponent that it is evaluated against.

    That is so if the opponent's folder is gone, and the checkpoint `state` has no copy of its
    policy, as in checkpoints from before run format 3. `state` is None for a new run, which gives
    False.
    """
    against = config.evaluation.against
    is_at_hand = is_script(against) or is_champion(against) or RunFolder(against).path.exists()
    return bool(state and not is_at_hand and "opponent" not in state)


class PeriodicEvaluation:
    """Evaluates the policy every `evaluation.steps` steps, and saves the best so far in best/.

    It has its own environments and random numbers, so it changes nothing in training. The
    constructor's `state` argument is the checkpoint that the run resumes from, and `worker` a
    process to run the environment in. Either may be None.
    """

    def __init__(
        self, run: LiveRun, factory: Factory | None, worker: Simulator | None, state: State | None
    ) -> None:
        self._run, self._period = run, run.config.evaluation.steps or run.config.steps
        self._evaluator = partial(Evaluator, run, 0, factory, worker=worker)
        steps = state["steps"] if state else 0
        lines = [n for n in read_metrics(run.folder.path) if SCORE in n and n["steps"] <= steps]
        self._last = lines[-1]["steps"] if lines else 0
        self._earlier = lines
        algorithm = run.parts.algorithm(run.config.algorithm, run.config.options)
        self._seeks_equilibrium = not algorithm.experience.is_joint
        against, kept = run.config.evaluation.against, (state or {}).get("opponent")
        if kept and kept["name"] == against:
            self._opponent: Contestant = TrainedContestant.from_state(kept, run)
        else:
            self._opponent = find_contestant(run, against)
        self._check()

    def _check(self) -> None:
        """Raise if the evaluation opponent does not fit the game, or would have no team to control.

        This runs before training starts, so that a mistake wastes no training time.
        """
        with self._evaluator() as evaluator:
            cast = self._cast(evaluator, is_duel=evaluator.is_mirrored)
            if self._opponent not in cast.values() and self._opponent.name.lower() != "random":
                raise MarlError("every team learns, so evaluation.against would play none")
            evaluator.prepare(cast, 1)

    def _cast(self, evaluator: Evaluator, is_duel: bool = False) -> Players:
        """Choose who controls each team in an evaluation, and return the players by team name.

        The run being trained controls the teams that it has a policy for, and its opponent controls
        the rest. `evaluator` supplies the list of teams. If `is_duel` is true, the opponent is
        given every team, because in a head-to-head match it must be able to play either side.
        """
        ours = own_contestant(self._run)
        return {
            t.name: ours if ours.plays(t) and not is_duel else self._opponent
            for t in evaluator.teams
        }

    def get_state(self) -> State:
        """The evaluation opponent's policy, for a checkpoint, or {} if the opponent is scripted.

        With this copy, the run can resume even if the opponent's own folder is gone.
        """
        opponent = self._opponent
        return {"opponent": opponent.to_state()} if isinstance(opponent, TrainedContestant) else {}

    def is_due(self, steps: int) -> bool:
        return steps // self._period > self._last // self._period or steps >= self._run.config.steps

    def evaluate(self, steps: int, result: State) -> Line:
        """Evaluate the current policies, save them if they are the best yet, and return metrics.

        `result` holds the policies as plain data, and `steps` is the training step. The best
        policies are kept in the run's best/ folder.

        "Best" means least exploitable, if exploitability can be computed exactly and the algorithm
        seeks an equilibrium. Otherwise it means the highest score. In a battle between two
        identical armies, the score is how many more agents survive on the policy's side than on the
        opponent's. In other games it is the mean return.
        """
        self._run.show(result)
        with self._evaluator() as evaluator:
            metrics = self._play(evaluator) | evaluator.infos.take()
            metrics |= self._exploitability(evaluator)
        self._last = steps
        line = {f"evaluation/{name}": value for name, value in metrics.items()}
        metric = EXPLOITABILITY if EXPLOITABILITY in line and self._seeks_equilibrium else SCORE
        sign = SIGNS[direction_of(metric)]
        if all(sign * line[metric] > sign * old[metric] for old in self._earlier if metric in old):
            best = RunFolder(self._run.folder.path / BEST)
            best.write_format()
            best.write_config(without_secrets(self._run.config))
            best.checkpoints.save(steps, {"result": result}, keep=1)
        self._earlier.append(line)
        return line

    def _exploitability(self, evaluator: Evaluator) -> Line:
        """The policy's exploitability (what a best response would gain), as a dict of one metric.

        It is exact where the game allows. Otherwise it is a lower bound from a best response
        trained for `evaluation.reply_steps` steps, or the dict is empty if that setting is None.
        """
        steps = self._run.config.evaluation.reply_steps
        try:
            found = measure(self._run, evaluator, None, "auto" if steps else "exact", steps)
        except NotExactError as error:
            if evaluator.model:
                warnings.warn(f"{error}; evaluation.reply_steps would learn it", stacklevel=1)
            return {}
        name = "exploitability" if found["method"] == "exact" else "exploitability_lower_bound"
        return {name: found["exploitability"]}

    def _play(self, evaluator: Evaluator) -> Line:
        ours, games = own_contestant(self._run), self._run.config.evaluation.games
        if evaluator.is_mirrored:
            record = duel(evaluator, ours, self._opponent, games)
            lead = record["own_survivors"] - record["enemy_survivors"]
            return {"score": lead, "win_rate": record["win_rate"]}
        cast = self._cast(evaluator)
        episodes = evaluator.play(cast, games)
        returns = {
            f"return/{name}": float(np.mean([episode.returns[name] for episode in episodes]))
            for name in cast
            if cast[name] is ours
        }
        return {"score": sum(returns.values()), **returns}
