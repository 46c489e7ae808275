"""Computes a trained policy's action probabilities in the limit of infinitely many agents."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from marl.agents.policy import NetworkPolicy, NoProbabilitiesError
from marl.envs.games.mean_field_game import Model
from marl.envs.population import Population
from marl.envs.spec.teams import Numbered, TeamSpec
from marl.equilibria.exact import NotExactError
from marl.mean_fields import Crowd
from marl.mean_fields.running import RunningEstimator


class InfiniteCrowd:
    """An infinite population of agents, in the form that a mean-field estimator takes as input.

    It offers only the population's mean action and mean observation, repeated in a row for each of
    the game's `places` (its states). Nothing else about a finite population has a limit, so reading
    any other attribute raises `NotExactError`.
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
        self._team = replace(team, agents=Numbered("place", model.places))
        self._places = Population.of_games([self._team], 1, lambda: np.zeros(0), lambda: None)

    def __call__(self, time: int, shares: np.ndarray, latest: np.ndarray) -> np.ndarray:
        model, team = self._model, self._team
        seen = team.encode(team.agents, [model.observations(time)])
        legal = np.ones((model.places, model.actions), bool)
        self._places.show(np.arange(model.places), 0, seen, legal)
        view = self._places.view(np.ones((1, 1), bool))
        frame = {"observation": seen}
        for _ in range(self._rounds):
            if self._estimator:
                crowd = InfiniteCrowd(model.places, latest, shares @ team.observation.decode(seen))
                frame |= self._estimator.columns(cast(Crowd, crowd), model.places)
            try:
                probabilities = self._policy.probabilities_at(view, frame)
            except NoProbabilitiesError as error:
                raise NotExactError(error.reason) from error
            latest = shares @ probabilities
        return probabilities
