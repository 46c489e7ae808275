"""Mean-field PPO, and its independent baseline (Schulman et al. 2017)."""

from functools import partial
from typing import ClassVar

from marl.algorithms import (
    LearnerConfig,
    Loss,
    Number,
    OnPolicy,
    Positive,
    backend_module,
    capturable,
    separable,
)


class MeanFieldPPO(OnPolicy):
    """PPO whose actor π(a | s, ā) and critic V(s, ā) see the neighbours' mean action ā."""

    clip: Positive = 0.2
    entropy_weight: Number = 0.01

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        weights = {"entropy_weight": self.entropy_weight, "value_weight": self.value_weight}
        loss = partial(backend_module(backend).ppo_loss, clip=self.clip, **weights)
        return separable(capturable(loss))


class IndependentPPO(MeanFieldPPO):
    """Independent PPO: an actor π(a | s) and a critic V(s), without the mean action."""

    uses_mean_field: ClassVar[bool] = False
