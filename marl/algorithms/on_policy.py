"""What the algorithms that learn from rollouts have in common."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from marl.algorithms import (
    Algorithm,
    Columns,
    Count,
    Experience,
    Exploration,
    Kind,
    Number,
    Rollouts,
    Share,
    chances,
    choose,
    masked,
)

_OF_REPLAY = "steps_per_update warmup_steps n_step rank_rewards"
_OF_Q_LEARNING = "target loss huber_delta sync_period sync_tau"


class OnPolicy(Algorithm):
    """An actor π(a | s, ā) and a critic V(s, ā) of the mean action ā, which learn from rollouts.

    It has their outputs, their settings and their way of acting. A subclass defines `loss`.
    """

    is_stochastic: ClassVar[bool] = True
    experience: ClassVar[type[Experience]] = Rollouts
    spaces: ClassVar[tuple[Kind, ...]] = ("Discrete", "MultiDiscrete", "Box")
    defaults: ClassVar[Mapping[str, Any]] = {
        "overlap": False,  # it learns in bursts, which acting must wait for anyway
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
    epochs: Count = 4
    horizon: Count = 16  # a rollout's least rounds
    rollout_steps: Count = 2048  # and its least steps
    normalise_advantages: bool = True
    normalise_returns: bool = True
    normalise_observations: bool | None = None  # by default, all but sparse ones
    actor_sees_mean: bool = True

    def outputs(self, actions: int) -> dict[str, int]:
        return {"values": 1}

    def actor_outputs(self, actions: int) -> dict[str, int]:
        return {"means" if self.space.kind == "Box" else "logits": actions}

    def actor_sees_mean_field(self) -> bool:
        return self.actor_sees_mean

    def shared_outputs(self, actions: int) -> dict[str, int]:
        return {"log_deviation": actions} if self.space.kind == "Box" else {}

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        wanted = self.normalise_observations
        inputs = ("observation", "features") * (not is_sparse if wanted is None else wanted)
        return inputs + ("values",) * self.normalise_returns

    def act(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration, rng: Generator
    ) -> np.ndarray:
        """Sample from the policy at temperature 1, or take its likeliest action at 0."""
        space, (temperature, epsilon, *_) = self.space, exploration
        if space.kind == "Box":
            noise = rng.standard_normal(outputs["means"].shape, np.float32)
            actions = outputs["means"] + temperature * np.exp(outputs["log_deviation"]) * noise
        else:
            logits = masked(outputs["logits"], legal)
            drawn = [
                choose(logits[:, c], None, rng, temperature=temperature, epsilon=0)
                for c in space.choices
            ]
            actions = drawn[0] if space.kind == "Discrete" else np.stack(drawn, axis=1)
        if epsilon:
            strays = rng.random(len(actions)) < epsilon
            actions[strays] = space.random(len(actions), legal, rng)[strays]
        return actions

    def probabilities(
        self, outputs: Columns, legal: np.ndarray | None, exploration: Exploration
    ) -> np.ndarray:
        """The probability of each action, or of each option of each choice. [rows, actions]."""
        logits, (temperature, epsilon, *_) = masked(outputs["logits"], legal), exploration
        own = partial(chances, legal=None, temperature=temperature, epsilon=epsilon)
        return np.hstack([own(logits[:, choice]) for choice in self.space.choices])

    def log_probability(
        self, outputs: Columns, legal: np.ndarray | None, actions: np.ndarray
    ) -> np.ndarray:
        """The log-probability of each row's action under the policy that gave `outputs`. [rows]."""
        if self.space.kind == "Box":
            log_deviation = outputs["log_deviation"]
            z = (actions - outputs["means"]) * np.exp(-log_deviation)
            return -(z * z / 2 + log_deviation + math.log(math.tau) / 2).sum(axis=1)
        logits, total = masked(outputs["logits"], legal), np.zeros(len(actions), np.float32)
        for choice, taken in zip(
            self.space.choices, actions.reshape(len(actions), -1).T, strict=True
        ):
            own = logits[:, choice] - logits[:, choice].max(axis=1, keepdims=True)
            total += own[np.arange(len(own)), taken] - np.log(np.exp(own).sum(axis=1))
        return total
