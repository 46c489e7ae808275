"""The PyTorch backend: networks, built-in losses, and helpers for writing a loss of your own.

`marl.tensorflow` mirrors it, with the same files, the same names and the same order of computation.
"""

from marl.core.batches import Batch
from marl.core.capture import capturable, separable
from marl.core.models import Target
from marl.torch.layers import dense
from marl.torch.loss_functions import (
    clipped_gain,
    expected_value,
    greedy_value,
    in_scale,
    likelihood,
    mask,
    mean_of_living,
    pick,
    regression_loss,
    squashed_draw,
    td_loss,
)
from marl.torch.models import Model

# isort: split
# The built-in losses import the names above from here, as a user's do.
from marl.torch.mappo import mappo_loss
from marl.torch.mfac import actor_critic_loss, actor_loss
from marl.torch.mfq import q_loss
from marl.torch.omd import munchausen_loss
from marl.torch.ppo import ppo_loss
from marl.torch.qmix import monotonic_mixer, sum_mixer, team_q_loss
from marl.torch.sac import learned_number, sac_loss
from marl.torch.smd import imitation_loss

__all__ = [
    "Batch",
    "Model",
    "Target",
    "actor_critic_loss",
    "actor_loss",
    "capturable",
    "clipped_gain",
    "dense",
    "expected_value",
    "greedy_value",
    "imitation_loss",
    "in_scale",
    "learned_number",
    "likelihood",
    "mappo_loss",
    "mask",
    "mean_of_living",
    "monotonic_mixer",
    "munchausen_loss",
    "pick",
    "ppo_loss",
    "q_loss",
    "regression_loss",
    "sac_loss",
    "separable",
    "squashed_draw",
    "sum_mixer",
    "td_loss",
    "team_q_loss",
]
