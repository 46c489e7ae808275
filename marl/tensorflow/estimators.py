"""Trainable layers that summarise other agents' actions as the mean-action input of a network.

There are three kinds. One encodes a separate mean action for each type of agent, one predicts the
current step's mean action, and one averages the neighbours' actions by attention.
"""

import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.tensorflow.layers import dense
from marl.tensorflow.loss_functions import mask
from marl.tensorflow.tensors import Parameters


@capturable
def types_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Encode the mean action of each type of agent, and return the encodings concatenated.

    A type is a team, or a cluster of agents that act alike. `inputs` has one mean action for each
    type, and `weights` has a separate ReLU MLP for each. The result is [batch, features].
    """
    branches: dict[str, Tensor] = {}
    for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
        branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
        branches[kind] = tf.nn.relu(dense(weights, layer, branches[kind]))
    return tf.concat(list(branches.values()), -1)


@capturable
def predicted_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Predict the current step's mean action with a two-layer MLP, as [batch, actions].

    The MLP reads `inputs["clues"]`: the agent's observation joined to the previous mean action. No
    gradient flows through the result, since the MLP is trained by a supervised loss of its own.
    """
    return tf.stop_gradient(_predict(weights, inputs["clues"]))


@capturable
def prediction_loss(weights: Parameters, inputs: Batch) -> Tensor:
    """Return the squared error, per example, of the MLP that predicts the current mean action.

    It is measured on the previous step, whose true mean action is now known: `inputs["last_clues"]`
    is the MLP's input then, and `inputs["last_mean"]` is the label. The loss is 0 where
    `inputs["known"]` is 0, as at an episode's first step.
    """
    error = _predict(weights, inputs["last_clues"]) - inputs["last_mean"]
    return tf.reduce_sum(error * error, -1) * inputs["known"]


def _predict(weights: Parameters, clues: Tensor) -> Tensor:
    return dense(weights, "mean", tf.nn.relu(dense(weights, "hidden", clues)))


@capturable
def attention_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Return the attention-weighted mean of each agent's neighbours' actions, as [batch, actions].

    The query comes from the agent's observation, `inputs["own"]`, and the keys from its neighbours'
    observations, `inputs["others"]`. The values are `inputs["actions"]`. The mask
    `inputs["counted"]` is 0 for padding and for neighbours that have not acted yet. An agent with
    no neighbour gets zeros.
    """
    query = dense(weights, "query", inputs["own"])
    keys = tf.nn.relu(dense(weights, "key", inputs["others"]))
    scores = tf.reduce_sum(query[:, None] * keys, -1)
    attention = tf.nn.softmax(mask(scores, inputs["counted"] > 0)) * inputs["counted"]
    return tf.reduce_sum(attention[..., None] * inputs["actions"], 1)
