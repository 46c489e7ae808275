"""The TD loss of VDN and QMIX, and their mixers, which combine agents' Q-values into a team's."""

import tensorflow as tf
from tensorflow import Tensor

from marl.tensorflow import (
    Batch,
    Model,
    Target,
    capturable,
    dense,
    expected_value,
    greedy_value,
    in_scale,
    pick,
    regression_loss,
)


@capturable
def team_q_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    greedy: bool = True,
    huber_delta: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the TD loss and TD error of VDN or QMIX, with one value per transition of a team.

    A mixing network combines the agents' Q-values into the team's, and counts dead or absent agents
    as 0. If `greedy`, each agent's next value comes from double Q-learning. Otherwise it is the
    expected Q-value under a Boltzmann policy. The loss is the squared error, or the Huber loss if
    the threshold `huber_delta` is given.
    """
    now, after = batch["now"], batch["next"]
    next_q = target.team(after)["values"]
    if greedy:
        scores = online.detached(lambda: online.team(after, training=False))["values"]
        values = greedy_value(next_q, scores, after.get("legal"))
    else:
        values = expected_value(next_q, next_q / batch["temperature"], after.get("legal"))
    value = target.sub("mixer", after | {"values": values * after["alive"]})["values"][:, 0]
    taken = pick(online.team(now)["values"], batch["action"])
    q = online.sub("mixer", now | {"values": taken * now["alive"]})["values"][:, 0]
    error = in_scale(q - (batch["reward"] + batch["discount"] * value), batch)
    return regression_loss(error, huber_delta), error


@capturable
def sum_mixer(weights: Batch, inputs: Batch) -> Tensor:
    """VDN's mixer: a team's Q-value is the sum of its N agents' (Sunehag et al. 2018).

    The agents' Q-values are `inputs["values"]`, and `weights` is not used. [B, N] -> [B, 1].
    """
    return tf.reduce_sum(inputs["values"], -1)[:, None]


@capturable
def monotonic_mixer(weights: Batch, inputs: Batch) -> Tensor:
    """QMIX's mixer: a team's Q-value as a monotonic function of its N agents' (Rashid et al. 2018).

    The agents' Q-values, `inputs["values"]`, pass through an MLP with one hidden layer.
    Hypernetworks, whose parameters are in `weights`, compute that MLP's non-negative weights from
    `inputs["global_state"]`. [B, N] -> [B, 1].
    """
    values, state = inputs["values"], inputs["global_state"]

    def hyper(name: str) -> Tensor:
        return dense(weights, f"{name}1", tf.nn.relu(dense(weights, f"{name}0", state)))

    bias = dense(weights, "bias", state)
    first = tf.reshape(tf.abs(hyper("first")), (-1, values.shape[1], bias.shape[1]))
    hidden = tf.nn.elu(tf.reduce_sum(values[:, :, None] * first, 1) + bias)
    return tf.reduce_sum(hidden * tf.abs(hyper("second")), -1)[:, None] + hyper("value")
