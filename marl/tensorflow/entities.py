"""Pools sets into vectors that depend on neither order nor padding: entities, and a team's agents.

`marl.core.entities` has the equations.
"""

import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch
from marl.core.entities import ABSENT, DISTANCE_FLOOR, GAIN, METRICS, SETS
from marl.core.specs import PRESENT, NetworkSpec
from marl.tensorflow.tensors import Parameters


def with_sets(spec: NetworkSpec, weights: Parameters, inputs: Batch, observation: Tensor) -> Tensor:
    """Join the flat `observation`, [..., features], to a pooled vector for each set in `inputs`.

    `spec` names the sets. Each time step of a stack of frames is pooled apart, by the same weights.
    """
    codes = [observation]
    for name in spec.sets:
        entities = tf.reshape(inputs[name], (-1, *inputs[name].shape[-2:]))
        present = tf.reshape(inputs[name + PRESENT], (-1, entities.shape[1]))
        context = tf.reshape(
            tf.concat([observation] * spec.frames(name), -1), (-1, observation.shape[-1])
        )
        pooled = attend(weights, name, entities, present, context)
        codes.append(
            tf.reshape(pooled, (-1, *observation.shape[1:-1], spec.frames(name) * pooled.shape[1]))
        )
    return tf.concat(codes, -1)


def attend(
    weights: Parameters, name: str, entities: Tensor, present: Tensor, context: Tensor
) -> Tensor:
    """Pool `entities`, [B, N, F], by attention with the weights of the set `name`. -> [B, width].

    `present`, [B, N], is 1 for the entities that count. `context` is [B, flat features].
    """

    def weight(key: str) -> Tensor:
        return weights[f"{SETS}{name}/{key}"]

    def times(kernel: Tensor, x: Tensor) -> Tensor:
        product = tf.matmul(kernel, tf.reshape(x, (x.shape[0], -1)), transpose_a=True)
        return tf.reshape(product, (kernel.shape[1], x.shape[1], -1))

    features = entities.shape[2]
    # From here the batch is the last axis, since a CPU is slow along a short one.
    is_present, context = tf.transpose(present) > 0, tf.transpose(context)[:, None]
    x = tf.where(is_present, tf.transpose(entities), 0.0)
    x = x + times(tf.reshape(weight("shift"), (-1, features)), context)
    metrics = tf.nn.softmax(GAIN * tf.reshape(weight("metrics"), (features, METRICS)), 0)
    z = tf.concat([x, tf.math.log(times(metrics, x * x) + DISTANCE_FLOOR) / 2], 0)
    from_context = times(weight("context/kernel"), context) + weight("context/bias")[:, None, None]
    hidden = tf.nn.relu(times(weight("hidden"), z) + from_context)
    scores = times(GAIN * weight("direct"), z) + times(GAIN * weight("scores/kernel"), hidden)
    scores = (
        scores + tf.where(is_present, 0.0, ABSENT) + GAIN * weight("scores/bias")[:, None, None]
    )
    # TensorFlow's own softmax would transpose the scores, to work on their last axis.
    highest = tf.stop_gradient(tf.maximum(tf.reduce_max(scores, 1, keepdims=True), 0.0))
    odds, none = tf.exp(scores - highest), tf.exp(-highest)
    values = tf.concat([z, x * tf.exp(-z[features])], 0)
    sums = [tf.reduce_sum(odds * value, 1, keepdims=True) for value in tf.unstack(values)]
    pooled = tf.concat([*sums, none], 1) / (tf.reduce_sum(odds, 1, keepdims=True) + none)
    return tf.transpose(tf.reshape(pooled, (pooled.shape[0] * pooled.shape[1], -1)))


def pool_team(codes: Tensor, alive: Tensor) -> Tensor:
    """The mean and the maximum of the living agents' `codes`. [B, N, W], [B, N] -> [B, 2 W]."""
    codes = tf.nn.relu(codes) * alive[..., None]
    mean = tf.reduce_sum(codes, 1) / tf.maximum(tf.reduce_sum(alive, 1, keepdims=True), 1.0)
    return tf.concat([mean, tf.reduce_max(codes, 1)], -1)
