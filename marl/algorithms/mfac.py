"""The mean-field actor-critic (Yang et al. 2018), and its independent baseline."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from marl.algorithms import Columns, LearnerConfig, Loss, Normalising, backend_module, capturable


class MeanFieldActorCritic(Normalising):
    """Mean-field actor-critic (MF-AC): an actor π(a | s) and a critic Q(s, a, ā).

    ā is the neighbours' mean action. Both are trained off-policy, from a replay buffer.
    """

    is_stochastic: ClassVar[bool] = True
    noise_defaults: ClassVar[Mapping[str, Any]] = {
        **Normalising.noise_defaults,
        "options.actor_sees_mean": True,
    }

    actor_sees_mean: bool = False

    @model_validator(mode="after")
    def _all_read(self) -> Self:
        self.refuse_unread(self.uses_mean_field, "there is a mean field", "actor_sees_mean")
        return self

    def actor_outputs(self, actions: int) -> dict[str, int]:
        return {"logits": actions}

    def actor_sees_mean_field(self) -> bool:
        return self.actor_sees_mean

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        loss = backend_module(backend).actor_critic_loss
        return capturable(
            partial(loss, greedy=settings.target == "greedy", huber_delta=settings.huber)
        )

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        # Boltzmann sampling at the training temperature then follows the actor's policy.
        return outputs["logits"] * scale


class IndependentActorCritic(MeanFieldActorCritic):
    """Independent actor-critic: an actor π(a | s) and a critic Q(s, a), trained from replay.

    It is the baseline for the mean-field actor-critic (MF-AC), and lacks only the mean action.
    """

    uses_mean_field: ClassVar[bool] = False
