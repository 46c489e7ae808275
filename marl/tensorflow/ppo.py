"""The clipped objective of PPO (Schulman et al. 2017), for each kind of action."""

import tensorflow as tf
from tensorflow import Tensor

from marl.core.actions import LOG_ROOT_TAU, ActionSpace
from marl.core.batches import Batch
from marl.tensorflow.mfq import mask, pick
from marl.tensorflow.networks import Forward, Network


def ppo_loss(
    online: Network,
    target: Forward,
    batch: Batch,
    *,
    clip: float = 0.2,
    entropy_weight: float = 0.01,
    value_weight: float = 0.5,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """PPO's loss and the critic's error for each row, and metrics to log. -> [B], [B], dict."""
    now, space, advantage = online(batch["now"]), online.spec.action_space, batch["advantage"]
    log_probability, entropy = likelihood(space, now, batch["action"], batch["now"].get("legal"))
    ratio = tf.exp(log_probability - batch["log_probability"])
    gain = tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)
    error = (now["values"][:, 0] - batch["return"]) / batch.get("return_scale", 1.0)
    loss = value_weight * error * error - gain - entropy_weight * entropy
    return loss, error, {"entropy": entropy, "clipped": tf.abs(ratio - 1) > clip}


def likelihood(
    space: ActionSpace, outputs: Batch, actions: Tensor, legal: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The log-probability of each row's action, and the entropy of its policy. -> [B], [B]."""
    if space.kind == "Box":
        log_deviation = outputs["log_deviation"]
        z = (actions - outputs["means"]) * tf.exp(-log_deviation)
        normaliser = log_deviation + LOG_ROOT_TAU
        return -tf.reduce_sum(z * z / 2 + normaliser, -1), tf.reduce_sum(normaliser + 0.5, -1)
    logits, actions = mask(outputs["logits"], legal), tf.reshape(actions, (-1, len(space.sizes)))
    log_probabilities, entropies = [], []
    for index, choice in enumerate(space.choices):
        # The floor keeps an illegal action's 0 × log 0 from overflowing.
        log_policy = tf.clip_by_value(tf.nn.log_softmax(logits[:, choice], -1), -1e4, 0.0)
        log_probabilities.append(pick(log_policy, actions[:, index]))
        entropies.append(-tf.reduce_sum(tf.exp(log_policy) * log_policy, -1))
    return tf.add_n(log_probabilities), tf.add_n(entropies)
