"""Deep online mirror descent for mean-field games (Laurière et al. 2022).

It uses the Munchausen form, in which the previous policy's log-probabilities stand in for the sum
of all earlier Q-functions, so that those need not be stored.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from marl.algorithms import (
    Batch,
    Columns,
    Count,
    Experience,
    Kind,
    LearnerConfig,
    Loss,
    OnPolicy,
    Positive,
    RangeRollouts,
    Share,
    Step,
    backend_module,
    capturable,
)


class EpisodicRollouts(RangeRollouts):
    """An on-policy rollout buffer that treats a time limit as terminal when the discount is 1.

    Bootstrapping past the time limit would make the undiscounted return a sum without end. Inputs
    are normalised by range, since with standardised one-hots mirror descent converges too soon.
    """

    _latest: Step | None = None  # held back until it is known which agents were truncated

    def add(self, step: Step) -> None:
        if self.spec.learner.gamma < 1:
            super().add(step)
        else:
            self._latest = step

    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        if step := self._latest:
            self._latest = step._replace(terminated=step.terminated | np.isin(step.agents, agents))
        else:
            super().truncate(agents, frame)

    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        if self._latest:
            super().add(self._latest)
        self._latest = None
        return super().batches(steps)


class OnlineMirrorDescent(OnPolicy):
    """Online mirror descent: the policy is the softmax of the summed Q-values of past policies.

    Each rollout is one iteration. The actor is regressed on the previous policy's log-probabilities
    plus the advantages estimated from that rollout.
    """

    experience: ClassVar[type[Experience]] = EpisodicRollouts
    spaces: ClassVar[tuple[Kind, ...]] = ("Discrete",)
    defaults: ClassVar[Mapping[str, Any]] = {
        **OnPolicy.defaults,
        "steps": 10_000_000,
        "log_steps": 200_000,
        "env.games": 4,
        "network.view_layers": [64],
        "network.mean_layers": [16],
        "network.head_layers": [64],
        "learner.gamma": 1.0,
        "learner.batch_size": 1024,
    }
    # Each game shows one history of the noise, so an iteration needs more games. Smaller steps that
    # slowly forget keep the crowd from swinging.
    noise_defaults: ClassVar[Mapping[str, Any]] = {
        **OnPolicy.noise_defaults,
        "steps": 32_000_000,
        "env.games": 16,
        "network.mean_layers": [32],
        "network.head_layers": [64, 64],
        "learner.learning_rate": {"start": 3e-3, "end": 0.0},
        "options.temperature": 2.0,
        "options.alpha": 0.985,
        "options.gae_lambda": 0.7,
    }

    temperature: Positive = 1.0
    alpha: Share = 0.997
    log_clip: Positive = 10.0
    epochs: Count = 1
    horizon: Count = 10
    rollout_steps: Count = 16_384

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        options = self.model_dump(include={"temperature", "alpha", "log_clip", "value_weight"})
        return capturable(partial(backend_module(backend).munchausen_loss, **options))
