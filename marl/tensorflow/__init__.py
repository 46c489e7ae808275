"""The TensorFlow backend. `marl.torch` has the same files, names and order of steps."""

from marl.tensorflow.graphs import capturable
from marl.tensorflow.mfac import actor_critic_loss, actor_loss
from marl.tensorflow.mfq import expected_value, greedy_value, mask, pick, q_loss, td_loss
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
