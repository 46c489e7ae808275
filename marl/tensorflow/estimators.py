"""The layers of the estimators that have weights."""

import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.tensorflow.layers import Parameters, dense
from marl.tensorflow.loss_functions import mask


@capturable
def types_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Each type's mean through its own layers, side by side."""
    branches: dict[str, Tensor] = {}
    for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
        branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
        branches[kind] = tf.nn.relu(dense(weights, layer, branches[kind]))
    return tf.concat(list(branches.values()), -1)


@capturable
def predicted_layer(weights: Parameters, inputs: Batch) -> Tensor:
    return tf.stop_gradient(_predict(weights, inputs["clues"]))


@capturable
def prediction_loss(weights: Parameters, inputs: Batch) -> Tensor:
    error = _predict(weights, inputs["last_clues"]) - inputs["last_mean"]
    return tf.reduce_sum(error * error, -1) * inputs["known"]


def _predict(weights: Parameters, clues: Tensor) -> Tensor:
    return dense(weights, "mean", tf.nn.relu(dense(weights, "hidden", clues)))


@capturable
def attention_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """[B, D], [B, K, D], [B, K, A] -> [B, A]. With no neighbour, zeros."""
    query = dense(weights, "query", inputs["own"])
    keys = tf.nn.relu(dense(weights, "key", inputs["others"]))
    scores = tf.reduce_sum(query[:, None] * keys, -1)
    shares = tf.nn.softmax(mask(scores, inputs["counted"] > 0)) * inputs["counted"]
    return tf.reduce_sum(shares[..., None] * inputs["actions"], 1)
