"""Computes a trained policy's action probabilities in the limit of infinitely many agents."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from marl.agents.policy import Columns, NetworkPolicy, NoProbabilitiesError
from marl.envs.games.model import Model
from marl.envs.population import Population
from marl.envs.spec.teams import Numbered, TeamSpec
from marl.equilibria.exact import DeterministicModel
from marl.equilibria.histories import Tree, all_histories, count_nodes
from marl.equilibria.passes import Flow, NotExactError, choices_under, push_forward
from marl.evaluation.contestants import own_contestant
from marl.evaluation.matches import Evaluator
from marl.mean_fields import Crowd
from marl.mean_fields.running import RunningEstimator
from marl.runs.opening import OpenRun
from marl.system.memory import require_memory

NUMBERS_AT_ONCE = 2**22  # of observations, since all places' one-hots would grow as their square
BYTES_PER_CHOICE = 40  # for each time, place and action: the flow, and what is made of it
MOST_NODES, MOST_CHOICES = 50_000, 20_000_000  # in a tree of histories that is judged exactly
Rows = Callable[[], np.ndarray]


class InfiniteCrowd:
    """An infinite population of agents, in the form that a mean-field estimator takes as input.

    It offers only the population's mean action, mean observation and distribution over places. The
    constructor takes a function that gives each, with a row for each of `rows` agents. Nothing else
    about a finite population has a limit, so reading any other attribute raises `NotExactError`.
    """

    def __init__(self, rows: int, actions: int, mean: Rows, seen: Rows, shares: Rows) -> None:
        self._rows, self.widths = rows, (actions,)
        self.mean, self.mean_observation, self.distribution = mean, seen, shares

    def means_by(self, types: np.ndarray | None = None, count: int = 0) -> list[np.ndarray]:
        return [self.mean()] if types is None else self.types

    def scale(self, vectors: np.ndarray, team: int = 0) -> np.ndarray:
        return vectors

    def __len__(self) -> int:
        return self._rows

    def __getattr__(self, name: str) -> Any:
        raise NotExactError(f"the estimator reads more of the crowd than its means ({name})")


class LimitStrategy:
    """A function that gives a trained policy's action probabilities in an infinite population.

    It is a `Strategy`. It runs the network on the observation of each place at each node, with the
    mean field that the crowd's distributions there imply.
    """

    def __init__(self, policy: NetworkPolicy, team: TeamSpec, model: Model) -> None:
        spec = policy.spec
        if spec.network.gru_units or spec.frames.count > 1 or spec.inertia:
            raise NotExactError("the policy has memory: a GRU, frames or inertia")
        if spec.team_size:
            raise NotExactError("the policy tells its agents apart")
        self._policy, self._model, self._estimator, self._rounds = policy, model, None, 1
        if policy.mean_field is not None and spec.mean_action:
            self._estimator = RunningEstimator(policy.mean_field, spec.mean_action)
            self._rounds = max(spec.mean_action.rounds, 1)
        self._team, self._at_once = team, max(NUMBERS_AT_ONCE // team.observation.width, 1)
        self._population = cache(self._make_population)
        self._frames: list[Columns] | None = None

    def _make_population(self, rows: int) -> Population:
        team = replace(self._team, agents=Numbered("place", rows))
        return Population.of_games([team], 1, lambda: np.zeros(0), lambda: None)

    @contextmanager
    def recording(self) -> Iterator[list[Columns]]:
        """A context that yields a list, which collects the network's inputs, place after place."""
        self._frames = []
        yield self._frames
        self._frames = None

    def __call__(
        self, time: int, shares: np.ndarray, latest: np.ndarray, noises: np.ndarray
    ) -> np.ndarray:
        model, actions = self._model, self._model.actions
        allowed = choices_under(model, time, noises).reshape(-1, actions)
        probabilities = np.empty(allowed.shape)
        mean_seen = cache(partial(self._mean_observations, time, shares, noises))
        for turn in range(self._rounds):
            for rows, seen in self._observations(time, noises):
                frame, nodes = {"observation": seen}, rows // model.places
                if self._estimator:
                    means = (lambda n=nodes, x=latest: x[n]), (lambda n=nodes: mean_seen()[n])
                    crowd = InfiniteCrowd(
                        len(rows), actions, *means, partial(shares.take, nodes, 0)
                    )
                    frame |= self._estimator.columns(cast(Crowd, crowd), len(rows))
                frame["legal"] = allowed[rows]
                probabilities[rows] = self.probabilities(frame)
                if self._frames is not None and turn + 1 == self._rounds:
                    self._frames.append(frame)
            policy = probabilities.reshape(*shares.shape, actions)
            latest = np.einsum("np,npa->na", shares, policy)
        return policy

    def probabilities(self, frame: Columns) -> np.ndarray:
        """The policy's probabilities, [rows, actions], for one of the inputs that were recorded."""
        legal = frame["legal"]
        # Sizes that are powers of two keep the number of populations small.
        population = self._population(1 << (len(legal) - 1).bit_length())
        population.hide(slice(None))
        population.show(np.arange(len(legal)), 0, frame["observation"], legal)
        try:
            return self._policy.probabilities_at(population.view(np.ones((1, 1), bool)), frame)
        except NoProbabilitiesError as error:
            raise NotExactError(error.reason) from error

    def _mean_observations(self, time: int, shares: np.ndarray, noises: np.ndarray) -> np.ndarray:
        means = np.zeros((len(noises), self._team.observation.width))
        for rows, seen in self._observations(time, noises):
            weighted = shares.take(rows)[:, None] * self._team.observation.decode(seen)
            np.add.at(means, rows // self._model.places, weighted)
        return means

    def _observations(
        self, time: int, noises: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of rows, numbered by node and then by place, with what each observes."""
        game, places, total = self._model.game, self._model.places, len(noises) * self._model.places
        for start in range(0, total, self._at_once):
            rows = np.arange(start, min(start + self._at_once, total))
            stored, noise_of = self._team.observation.blank(len(rows)), noises[rows // places]
            for noise in np.unique(noise_of).tolist():
                seen = game.observations_at(time, (at := rows[noise_of == noise] % places), noise)
                parts = list(seen.values()) if isinstance(seen, dict) else [seen]
                stored[noise_of == noise] = self._team.encode(Numbered("place", len(at)), parts)
            yield rows, stored


def strategy_of(run: OpenRun, evaluator: Evaluator) -> tuple[Model, LimitStrategy]:
    """Return the model of `evaluator`'s game, and `run`'s policy for an infinite crowd in it.

    Raises NotExactError if the game has no model, or the run's policy has no such limit.
    """
    if not evaluator.model:
        raise NotExactError("the game offers no model, as a marl.MeanFieldGame does")
    if len(evaluator.teams) > 1:
        raise NotExactError("the crowd is split into teams")
    (team,), model = evaluator.teams, Model(evaluator.model.game, evaluator.time_limit)
    return model, LimitStrategy(cast(NetworkPolicy, own_contestant(run).policy(team)), team, model)


def exact_nodes(model: Model) -> int:
    """The most nodes that a tree of histories may have, for `model`'s game to be judged exactly."""
    return max(min(MOST_NODES, MOST_CHOICES // (model.places * model.actions)), model.horizon)


def checked_flow(model: Model, strategy: LimitStrategy, tree: Tree | None = None) -> Flow:
    """The flow of an infinite crowd that plays `strategy` along `tree`, or all histories.

    Raises NotExactError if there are too many of those, or if the model is random.
    """
    if tree is None and (nodes := count_nodes(model)) > exact_nodes(model):
        raise NotExactError(
            f"the noise has {nodes:.3g} histories of all lengths, and in this game the judge takes "
            f"{exact_nodes(model):,}"
        )
    tree = tree or all_histories(model)
    count = len(tree) * model.places * model.actions
    require_memory({f"the crowd's {count:,} choices": BYTES_PER_CHOICE * count})
    return push_forward(DeterministicModel(model.game, model.horizon), strategy, tree)


def flow_of(run: OpenRun, evaluator: Evaluator) -> tuple[Model, Flow]:
    """Return the model of `evaluator`'s game, and the flow of an infinite crowd under `run`."""
    model, strategy = strategy_of(run, evaluator)
    return model, checked_flow(model, strategy)
