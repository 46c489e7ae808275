"""The TensorFlow backend. `marl.torch` has the same files, names and order of steps."""

from marl.interfaces import Placement
from marl.specs import LossSpec, NetworkSpec, OptimizerSpec, Weights
from marl.tensorflow.distributed import Cluster
from marl.tensorflow.fpi import bundle_loss, entry_fee_loss, regression_loss
from marl.tensorflow.learner import Learner
from marl.tensorflow.mfac import actor_critic_loss
from marl.tensorflow.mfq import q_loss
from marl.tensorflow.networks import Network

LOSSES = {
    "mfq": q_loss,
    "mfac": actor_critic_loss,
    "regression": regression_loss,
    "bundle": bundle_loss,
    "entry_fee": entry_fee_loss,
}


class Backend:
    def __init__(self, placement: Placement) -> None:
        self.cluster = Cluster(placement)

    def network(self, spec: NetworkSpec, weights: Weights) -> Network:
        return Network(spec, weights, self.cluster)

    def learner(
        self, spec: NetworkSpec, weights: Weights, loss: LossSpec, optimizer: OptimizerSpec
    ) -> Learner:
        return Learner(self.network(spec, weights), LOSSES[loss.name], loss, optimizer)
