"""The base class of on-policy algorithms, such as PPO, which learn from rollouts."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.random import Generator
from pydantic import Field

from marl.algorithms import (
    Columns,
    Count,
    Experience,
    Exploration,
    Kind,
    Normalising,
    Number,
    Rollouts,
    Share,
    chances,
    choose,
    log_softmax_at,
    masked,
)

_OF_REPLAY = "steps_per_update warmup_steps n_step rank_rewards"
_OF_Q_LEARNING = "target loss huber_delta sync_period sync_tau"


class OnPolicy(Normalising):
    """The base class of on-policy actor-critics, which learn from rollouts.

    It defines the network outputs, hyperparameters and action sampling of an actor π(a | s, ā) and
    a critic V(s, ā), where ā is the neighbours' mean action. A subclass defines `loss`.
    """

    is_stochastic: ClassVar[bool] = True
    experience: ClassVar[type[Experience]] = Rollouts
    spaces: ClassVar[tuple[Kind, ...]] = ("Discrete", "MultiDiscrete", "Box")
    defaults: ClassVar[Mapping[str, Any]] = {
        "env.games": 8,
        "exploration.temperature": 1.0,
        "exploration.epsilon": 0.0,
        "learner.gamma": 0.95,
        "learner.learning_rate": {"start": 2e-3, "end": 0.0},
        "learner.batch_size": 512,
        "learner.refresh_period": 1,
        "learner.max_grad_norm": 0.5,
        "learner.adam_epsilon": 1e-5,
    }
    unread: ClassVar[tuple[str, ...]] = (
        "replay",
        "exploration",
        "inertia",
        *(f"learner.{key}" for key in f"{_OF_REPLAY} {_OF_Q_LEARNING}".split()),
    )

    value_weight: Number = 0.5
    gae_lambda: Share = 0.9
    baseline_lags: Annotated[int, Field(ge=0, le=8)] = 0  # earlier TD errors in the baseline
    epochs: Count = 4
    horizon: Count = 16  # the fewest rounds (steps of every game) in a rollout
    rollout_steps: Count = 2048  # the fewest agent-steps in a rollout
    normalise_advantages: bool = True
    normalise_returns: bool | None = True
    actor_sees_mean: bool = True

    def outputs(self, actions: int) -> dict[str, int]:
        return {"values": 1}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        return {"means" if self.space.kind == "Box" else "logits": actions}

    def actor_sees_mean_field(self) -> bool:
        return self.actor_sees_mean

    def shared_outputs(self, actions: int) -> dict[str, int]:
        return {"log_deviation": actions} if self.space.kind == "Box" else {}

    def act(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration, rng: Generator
    ) -> np.ndarray:
        """Sample each agent's action from the actor's categorical or Gaussian distribution.

        `outputs` holds that distribution's parameters, and `legal` masks the actions (None allows
        all). An `exploration.temperature` of 1 samples the distribution as it is, and 0 takes its
        mode. With probability `exploration.epsilon` the action is uniformly random instead.
        """
        space, (temperature, epsilon, *_) = self.space, exploration
        if space.kind == "Box":
            noise = rng.standard_normal(outputs["means"].shape, np.float32)
            actions = outputs["means"] + temperature * np.exp(outputs["log_deviation"]) * noise
        else:
            logits, sample = outputs["logits"], partial(choose, temperature=temperature, epsilon=0)
            sampled = [
                sample(logits[:, c], None if legal is None else legal[:, c], rng)
                for c in space.choices
            ]
            actions = sampled[0] if space.kind == "Discrete" else np.stack(sampled, axis=1)
        if epsilon:
            explorers = rng.random(len(actions)) < epsilon
            actions[explorers] = space.random(len(actions), legal, rng)[explorers]
        return actions

    def probabilities(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration
    ) -> np.ndarray:
        """The probability with which `act` chooses each action, as [agents, actions].

        `outputs` holds the actor's logits, and `legal` masks the actions (None allows all). For a
        MultiDiscrete space, the distributions of the action's components are concatenated.
        """
        logits, (temperature, epsilon, *_) = masked(outputs["logits"], legal), exploration
        distribution = partial(chances, legal=None, temperature=temperature, epsilon=epsilon)
        return np.hstack([distribution(logits[:, choice]) for choice in self.space.choices])

    def log_probability(
        self, outputs: Columns, legal: np.ndarray | None, actions: np.ndarray
    ) -> np.ndarray:
        """The log-probability of each agent's action in `actions` under the actor's distribution.

        `outputs` holds that distribution's logits, or its Gaussian means and log standard
        deviations. `legal` masks the actions (None allows all). The result is [agents].
        """
        if self.space.kind == "Box":
            log_std = outputs["log_deviation"]
            z = (actions - outputs["means"]) * np.exp(-log_std)
            return -(z * z / 2 + log_std + math.log(math.tau) / 2).sum(axis=1)
        logits, taken = masked(outputs["logits"], legal), actions.reshape(len(actions), -1)
        first, *others = (
            log_softmax_at(logits[:, choice], taken[:, index])
            for index, choice in enumerate(self.space.choices)
        )
        return sum(others, first)
