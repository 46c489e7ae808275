"""The functions from which losses are built. Leading axes are rows, or rows and then agents."""

import math

import tensorflow as tf
from tensorflow import Tensor

from marl.core.actions import LOG_ROOT_TAU, LOG_SCALES, ActionSpace
from marl.core.batches import Batch


def td_loss(
    q: Tensor, next_value: Tensor, batch: Batch, huber_delta: float | None = None
) -> tuple[Tensor, Tensor]:
    """The squared or Huber TD loss, and the TD error. [B, A], [B] -> [B], [B].

    The error is Q(s, a) - (reward + discount × `next_value`).
    """
    error = pick(q, batch["action"]) - (batch["reward"] + batch["discount"] * next_value)
    return regression_loss(error, huber_delta), error


def regression_loss(error: Tensor, huber_delta: float | None = None) -> Tensor:
    """The square of each error, or with `huber_delta` its Huber loss."""
    if huber_delta is None:
        return error * error
    inner = tf.minimum(tf.abs(error), huber_delta)
    return inner * (tf.abs(error) - 0.5 * inner)


def expected_value(q: Tensor, logits: Tensor, legal: Tensor | None) -> Tensor:
    """The expected Q-value under the softmax of the legal actions' logits. [..., A] -> [...]."""
    return tf.reduce_sum(tf.nn.softmax(mask(logits, legal)) * q, -1)


def greedy_value(q: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """The Q-value of the legal action that has the highest score. [..., A] -> [...]."""
    return pick(q, tf.argmax(mask(scores, legal), -1))


def mask(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Give illegal actions the lowest finite score, so that an empty mask makes no NaN."""
    return scores if legal is None else tf.where(legal, scores, tf.float32.min)


def pick(q: Tensor, actions: Tensor) -> Tensor:
    """Select each row's value for the action that it took. [..., A], [...] -> [...]."""
    return tf.reduce_sum(q * tf.one_hot(actions, q.shape[-1]), -1)


def likelihood(
    space: ActionSpace, outputs: Batch, actions: Tensor, legal: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The log-probability of each row's action, and the entropy of its policy. -> [...], [...]."""
    if space.kind == "Box":
        log_std = outputs["log_deviation"]
        z = (actions - outputs["means"]) * tf.exp(-log_std)
        normaliser = log_std + LOG_ROOT_TAU
        return -tf.reduce_sum(z * z / 2 + normaliser, -1), tf.reduce_sum(normaliser + 0.5, -1)
    logits = mask(outputs["logits"], legal)
    actions = tf.reshape(actions, (-1, *logits.shape[1:-1], len(space.sizes)))
    log_probabilities, entropies = [], []
    for index, choice in enumerate(space.choices):
        # The floor keeps an illegal action's 0 × log 0 from overflowing.
        log_policy = tf.clip_by_value(tf.nn.log_softmax(logits[..., choice], -1), -1e4, 0.0)
        log_probabilities.append(pick(log_policy, actions[..., index]))
        entropies.append(-tf.reduce_sum(tf.exp(log_policy) * log_policy, -1))
    return tf.add_n(log_probabilities), tf.add_n(entropies)


def clipped_gain(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's clipped surrogate objective, to be maximised, for each element of `ratio`.

    `ratio` is an action's probability now, divided by its probability when it was taken.
    """
    return tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


def squashed_draw(outputs: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Sample a squashed Gaussian action, with its log-probability. [..., W] -> [..., W], [...].

    The action is tanh(locations + exp(log_scales) × noise), where `noise` is standard normal.
    """
    log_scales = tf.clip_by_value(outputs["log_scales"], *LOG_SCALES)
    x = outputs["locations"] + tf.exp(log_scales) * noise
    log_slope = 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))  # of tanh, without overflow
    return tf.tanh(x), -tf.reduce_sum(noise * noise / 2 + log_scales + LOG_ROOT_TAU + log_slope, -1)


def mean_of_living(values: Tensor, alive: Tensor) -> Tensor:
    """The mean of `values` over each team's living agents, or 0 if none. [B, N], [B, N] -> [B]."""
    return tf.reduce_sum(values * alive, -1) / tf.maximum(tf.reduce_sum(alive, -1), 1.0)
