"""The mean-field actor-critic (Yang et al. 2018), and its independent baseline."""

from functools import partial
from typing import ClassVar

import numpy as np

from marl.algorithms.base import Algorithm
from marl.algorithms.experience import Columns
from marl.algorithms.mfq import td_options
from marl.config.schema import LearnerConfig
from marl.core.backends import backend_function
from marl.core.interfaces import Loss


class MeanFieldActorCritic(Algorithm):
    """MF-AC: an actor π(a | s) and a critic Q(s, a, ā) of the mean action ā, from replay."""

    def actor_outputs(self, actions: int) -> dict[str, int]:
        return {"logits": actions}

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        return partial(backend_function(backend, "mfac:actor_critic_loss"), **td_options(settings))

    def scores(self, outputs: Columns, scale: float) -> np.ndarray:
        # A Boltzmann draw at training's temperature is then from the actor's own policy.
        return outputs["logits"] * scale


class IndependentActorCritic(MeanFieldActorCritic):
    """MF-AC without the mean action: an actor and a critic Q(s, a), trained from replay."""

    uses_mean_field: ClassVar[bool] = False
