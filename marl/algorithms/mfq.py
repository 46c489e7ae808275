"""Mean-field Q-learning (Yang et al. 2018), and its independent baseline."""

from functools import partial
from typing import Any, ClassVar

from marl.algorithms.base import Algorithm
from marl.config.schema import LearnerConfig
from marl.core.backends import backend_function
from marl.core.interfaces import Loss


class MeanFieldQ(Algorithm):
    """MF-Q: Q-learning of Q(s, a, ā), where ā is the neighbours' mean action, from replay."""

    def loss(self, backend: str, settings: LearnerConfig) -> Loss:
        return partial(backend_function(backend, "mfq:q_loss"), **td_options(settings))


class IndependentQ(MeanFieldQ):
    """Independent Q-learning: MF-Q without the mean action."""

    uses_mean_field: ClassVar[bool] = False


def td_options(settings: LearnerConfig) -> dict[str, Any]:
    delta = settings.huber_delta if settings.loss == "huber" else None
    return {"greedy": settings.target == "greedy", "huber_delta": delta}
