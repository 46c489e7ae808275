"""The learned layers of the mean-field estimators `Types`, `Predicted` and `Attention`."""

import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.tensorflow.layers import Parameters, dense
from marl.tensorflow.loss_functions import mask


@capturable
def types_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Pass each type's mean action through its dense layers, and concatenate. -> [B, width]."""
    branches: dict[str, Tensor] = {}
    for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
        branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
        branches[kind] = tf.nn.relu(dense(weights, layer, branches[kind]))
    return tf.concat(list(branches.values()), -1)


@capturable
def predicted_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Predict this step's mean action from `clues`, with no gradient. [B, D] -> [B, A]."""
    return tf.stop_gradient(_predict(weights, inputs["clues"]))


@capturable
def prediction_loss(weights: Parameters, inputs: Batch) -> Tensor:
    """The squared error in predicting the last step's mean action, where it is known. -> [B]."""
    error = _predict(weights, inputs["last_clues"]) - inputs["last_mean"]
    return tf.reduce_sum(error * error, -1) * inputs["known"]


def _predict(weights: Parameters, clues: Tensor) -> Tensor:
    return dense(weights, "mean", tf.nn.relu(dense(weights, "hidden", clues)))


@capturable
def attention_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """The attention-weighted mean of K neighbours' actions, or zeros with no neighbour. -> [B, A].

    `inputs` has the agent's observation `own` [B, D], the neighbours' observations `others`
    [B, K, D], their `actions` [B, K, A], and the mask `counted` [B, K].
    """
    query = dense(weights, "query", inputs["own"])
    keys = tf.nn.relu(dense(weights, "key", inputs["others"]))
    scores = tf.reduce_sum(query[:, None] * keys, -1)
    attention = tf.nn.softmax(mask(scores, inputs["counted"] > 0)) * inputs["counted"]
    return tf.reduce_sum(attention[..., None] * inputs["actions"], 1)
