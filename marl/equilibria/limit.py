"""Computes a trained policy's action probabilities in the limit of infinitely many agents."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from marl.agents.policy import NetworkPolicy, NoProbabilitiesError
from marl.envs.adapters.modelled import has_indices
from marl.envs.games.model import Model, defines
from marl.envs.population import Population
from marl.envs.spec.teams import Numbered, TeamSpec
from marl.equilibria.exact import DeterministicModel
from marl.equilibria.passes import Flow, NotExactError, choices, push_forward
from marl.evaluation.contestants import own_contestant
from marl.evaluation.matches import Evaluator
from marl.mean_fields import Crowd
from marl.mean_fields.running import RunningEstimator
from marl.runs.opening import OpenRun
from marl.system.memory import require_memory

NUMBERS_AT_ONCE = 2**22  # of observations, since all places' one-hots would grow as their square
BYTES_PER_CHOICE = 40  # for each time, place and action: the flow, and what is made of it


class InfiniteCrowd:
    """An infinite population of agents, in the form that a mean-field estimator takes as input.

    It offers only the population's mean action and mean observation, repeated in a row for each of
    some `places` (states). Nothing else about a finite population has a limit, so reading any
    other attribute raises `NotExactError`.
    """

    def __init__(self, places: int, action: np.ndarray, observation: np.ndarray) -> None:
        self._action, self._seen = (np.tile(mean, (places, 1)) for mean in (action, observation))
        self.widths = action.shape

    def mean(self) -> np.ndarray:
        return self._action

    def mean_observation(self) -> np.ndarray:
        return self._seen

    def means_by(self, types: np.ndarray | None = None, count: int = 0) -> list[np.ndarray]:
        return [self._action] if types is None else self.types

    def scale(self, vectors: np.ndarray, team: int = 0) -> np.ndarray:
        return vectors

    def __len__(self) -> int:
        return len(self.rows)

    def __getattr__(self, name: str) -> Any:
        raise NotExactError(f"the estimator reads more of the crowd than its means ({name})")


class LimitStrategy:
    """A function that gives a trained policy's action probabilities in an infinite population.

    It is called with the time step, the population's distribution over states, and its distribution
    over actions at the step before. It runs the network on each state's observation, with the mean
    field that those distributions imply, and returns a [states, actions] array.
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
        self._at_once = min(max(NUMBERS_AT_ONCE // team.observation.width, 1), model.places)
        self._team = replace(team, agents=Numbered("place", self._at_once))
        self._places = Population.of_games([self._team], 1, lambda: np.zeros(0), lambda: None)

    def __call__(self, time: int, shares: np.ndarray, latest: np.ndarray) -> np.ndarray:
        model, decode = self._model, self._team.observation.decode
        allowed, probabilities = choices(model, time), np.empty(model.shape[1:])
        allowed = np.ones(model.shape[1:], bool) if allowed is None else allowed
        mean_seen = np.zeros(self._team.observation.width)
        for places, is_new, seen in self._observations(time) if self._estimator else ():
            mean_seen += (shares[places] * is_new) @ decode(seen)
        for _ in range(self._rounds):
            for places, _, seen in self._observations(time):
                self._places.show(np.arange(len(places)), 0, seen, allowed[places])
                view, frame = self._places.view(np.ones((1, 1), bool)), {"observation": seen}
                if self._estimator:
                    crowd = InfiniteCrowd(len(places), latest, mean_seen)
                    frame |= self._estimator.columns(cast(Crowd, crowd), len(places))
                try:
                    probabilities[places] = self._policy.probabilities_at(view, frame)
                except NoProbabilitiesError as error:
                    raise NotExactError(error.reason) from error
            latest = shares @ probabilities
        return probabilities

    def _observations(self, time: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield equal batches of places, which of them are new, and what they observe."""
        model, team = self._model, self._team
        has_table = defines(model.game, "observations") and not has_indices(team.observation)
        table = model.observations(time) if has_table else None
        for start in range(0, model.places, self._at_once):
            places = min(start, model.places - self._at_once) + np.arange(self._at_once)
            seen = model.game.observations_at(time, places) if table is None else table[places]
            parts = list(seen.values()) if isinstance(seen, dict) else [seen]
            yield places, places >= start, team.encode(team.agents, parts)


def flow_of(run: OpenRun, evaluator: Evaluator) -> tuple[Model, Flow]:
    """Return the model of `evaluator`'s game, and the flow of an infinite crowd under `run`.

    Raises NotExactError if the game has no model, or the run's policy has no such limit.
    """
    if not evaluator.model:
        raise NotExactError("the game offers no model, as a marl.MeanFieldGame does")
    if len(evaluator.teams) > 1:
        raise NotExactError("the crowd is split into teams")
    (team,), game, limit = evaluator.teams, evaluator.model.game, evaluator.time_limit
    checked = DeterministicModel(game, limit)
    count = math.prod(checked.shape)
    require_memory({f"the crowd's {count:,} choices": BYTES_PER_CHOICE * count})
    policy = cast(NetworkPolicy, own_contestant(run).policy(team))
    return Model(game, limit), push_forward(checked, LimitStrategy(policy, team, checked))
