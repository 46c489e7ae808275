"""Mean-field Q-learning (Yang et al. 2018), and its independent baseline."""

from functools import partial
from typing import ClassVar

from marl.algorithms import LearnerConfig, Loss, Normalising, backend_module, capturable


class MeanFieldQ(Normalising):
    """MF-Q: Q-learning of Q(s, a, ā), where ā is the neighbours' mean action, from replay."""

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        greedy = settings.target == "greedy"
        return capturable(
            partial(backend_module(backend).q_loss, greedy=greedy, huber_delta=settings.huber)
        )


class IndependentQ(MeanFieldQ):
    """Independent Q-learning: each agent learns Q(s, a), ignoring the other agents' actions.

    It is the baseline for mean-field Q-learning (MF-Q), and lacks only the mean action.
    """

    uses_mean_field: ClassVar[bool] = False
