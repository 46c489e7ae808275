"""The base classes of algorithms that train a network through a game's model."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from marl.algorithms.experience import Columns, Experience, Step
from marl.algorithms.solver import OF_SAMPLING, Solving, Tolerance
from marl.config.section import Count, Number
from marl.errors import MarlError

_OF_REPLAY = "steps_per_update warmup_steps n_step target loss huber_delta sync_period sync_tau"
_OF_REWARDS = "gamma reward_scale reward_sharing rank_rewards refresh_period"


class Expectations(NamedTuple):
    """What each action is worth, exactly, along some histories, while all play the lookahead.

    The lookahead is the policy that training is heading for: see `ThroughModel`. Each array has a
    row for each place at each step of each history.
    """

    frame: Columns
    """What an agent there sees, by name: `observation`, `mean_action`, `legal`. [rows, ...]."""
    policy: np.ndarray
    """Each action's probability under the weights that are being trained. [rows, actions]."""
    q: np.ndarray
    """Each action's expected return, less any charges for an optimum. [rows, actions]."""
    share: np.ndarray
    """The share of the crowd that is at the place, in that history and at that step. [rows]."""
    probability: np.ndarray
    """The probability of the history up to that step. [rows]."""


class ModelExperience(Experience):
    """The base class of buffers that are given exact expectations, in place of sampled steps.

    Each iteration calls `add_expectations`, and then `batches`, whose `steps` are iterations.
    """

    is_on_policy = True

    @abstractmethod
    def add_expectations(self, expectations: Expectations) -> None:
        """Take in the values of the present policy's actions."""

    def add(self, step: Step) -> None:
        raise MarlError("this algorithm learns from a game's model, and not from sampled steps")

    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        """Do nothing, since no episode is sampled."""


class ThroughModel(Solving):
    """The base class of algorithms with which `marl.solve` trains a network through a model.

    A subclass defines `loss`, and sets `experience` to a `ModelExperience` that makes its batches.
    Each iteration takes exact expectations over an agent's own moves, and samples `histories`
    histories of the common noise. Its crowd plays the weights that the last iteration's change
    would reach `lookahead` iterations on, which damps cycles.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        **Solving.defaults,
        "steps": 1400,
        "log_steps": 50,
        "mean_action.estimator": "distribution",
        "network.view_layers": [64],
        "network.mean_layers": [32],
        "network.head_layers": [64, 64],
        "learner.learning_rate": {"start": 1e-3, "end": 0.0},
        "learner.batch_size": 512,
        "learner.refresh_period": 1,
        "learner.max_grad_norm": 1.0,
    }
    unread: ClassVar[tuple[str, ...]] = (
        *OF_SAMPLING,
        *(f"learner.{key}" for key in f"{_OF_REPLAY} {_OF_REWARDS}".split()),
    )

    tolerance: Tolerance = 0.01
    histories: Count = 64
    lookahead: Number = 2.0

    def actor_sees_mean_field(self) -> bool:
        return True
