"""The PyTorch backend. `marl.tensorflow` has the same files, names and order of steps."""

from marl.interfaces import Placement
from marl.specs import LossSpec, NetworkSpec, OptimizerSpec, Weights
from marl.torch.distributed import Cluster
from marl.torch.fpi import bundle_loss, entry_fee_loss, regression_loss
from marl.torch.learner import Learner
from marl.torch.mfac import actor_critic_loss
from marl.torch.mfq import q_loss
from marl.torch.networks import Network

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
