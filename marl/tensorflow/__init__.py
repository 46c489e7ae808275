"""The TensorFlow backend. `marl.torch` has the same files, names and order of steps."""

import numpy as np

from marl.interfaces import Loss, Placement
from marl.specs import NetworkCode, NetworkSpec, OptimizerSpec, Weights
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.graphs import capturable
from marl.tensorflow.learner import Learner
from marl.tensorflow.mfac import actor_critic_loss, actor_loss
from marl.tensorflow.mfq import expected_value, greedy_value, mask, pick, q_loss, td_loss
from marl.tensorflow.networks import Network
from marl.tensorflow.ppo import likelihood, ppo_loss

__all__ = [
    "actor_critic_loss",
    "actor_loss",
    "capturable",
    "expected_value",
    "greedy_value",
    "likelihood",
    "mask",
    "pick",
    "ppo_loss",
    "q_loss",
    "td_loss",
]
_NO_CODE = NetworkCode()


class Backend:
    name = "tensorflow"

    def __init__(self, placement: Placement) -> None:
        self.cluster = Cluster(placement)

    def network(
        self,
        spec: NetworkSpec,
        weights: Weights | np.random.Generator,
        code: NetworkCode = _NO_CODE,
    ) -> Network:
        return Network(spec, weights, code, self.cluster)

    def learner(
        self,
        spec: NetworkSpec,
        weights: Weights,
        loss: Loss,
        optimizer: OptimizerSpec,
        code: NetworkCode = _NO_CODE,
        seed: int = 0,
    ) -> Learner:
        online, target = (
            Network(spec, weights, code, self.cluster, is_replicated=True) for _ in range(2)
        )
        return Learner(online, target, loss, optimizer, seed)
