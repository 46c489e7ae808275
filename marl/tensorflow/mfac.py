"""The mean-field actor-critic loss (Yang et al. 2018, algorithm 2)."""

import tensorflow as tf
from tensorflow import Tensor

from marl.tensorflow import (
    Batch,
    Model,
    Target,
    capturable,
    expected_value,
    greedy_value,
    in_scale,
    mask,
    td_loss,
)


@capturable
def actor_critic_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    greedy: bool = False,
    huber_delta: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the loss of mean-field actor-critic and the TD error, each with one value per example.

    The loss is the critic's plus the actor's. The critic's is the squared TD error, or the Huber
    loss if the threshold `huber_delta` is given. The actor's is minus the sum of the expected
    Q-value and an entropy bonus.

    The next state's value is the `target` network's expected Q-value under its own policy. If
    `greedy`, it is instead the Q-value of that policy's likeliest action.
    """
    now, after = online(batch["now"]), target(batch["next"])
    value_of = greedy_value if greedy else expected_value
    value = value_of(after["values"], after["logits"], batch["next"].get("legal"))
    critic, error = td_loss(now["values"], value, batch, huber_delta)
    legal = batch["now"].get("legal")
    actor = actor_loss(now["logits"], tf.stop_gradient(now["values"]), legal, batch["temperature"])
    return critic + in_scale(actor, batch), error


def actor_loss(logits: Tensor, q: Tensor, legal: Tensor | None, temperature: Tensor) -> Tensor:
    """Return the actor's loss in mean-field actor-critic, with one value per example.

    It is -(expected Q-value + `temperature` × entropy) under the policy softmax(`logits`). Its
    gradient is the policy gradient, ∇log π · Q, averaged exactly over all actions, so replayed
    transitions need no importance correction.

    `logits` and the Q-values `q` are [batch, actions]. `legal` is a mask of the actions that are
    allowed, or None if all are.
    """
    log_policy = tf.nn.log_softmax(mask(logits, legal))
    policy = tf.exp(log_policy)
    log_policy = log_policy if legal is None else log_policy * tf.cast(legal, tf.float32)
    return tf.reduce_sum(policy * (temperature * log_policy - q), -1)
