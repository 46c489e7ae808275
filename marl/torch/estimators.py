"""The trainable layers of the mean-field estimators, which compute a network's mean-action input.

`Types` encodes a mean action for each type of agent, `Predicted` predicts this step's mean action,
and `Attention` weights the neighbours' actions.
"""

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.torch.layers import Parameters, dense
from marl.torch.loss_functions import mask


@capturable
def types_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Encode the mean action of each type of agent, and concatenate the encodings. -> [B, width].

    A type is a team, or a cluster of agents that act alike. `inputs` has one mean action for each
    type, and `weights` has a separate stack of dense ReLU layers for each.
    """
    branches: dict[str, Tensor] = {}
    for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
        branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
        branches[kind] = torch.relu(dense(weights, layer, branches[kind]))
    return torch.cat(list(branches.values()), -1)


@capturable
def predicted_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Predict this step's mean action with a two-layer MLP. [B, D] -> [B, actions].

    `inputs["clues"]` is each agent's observation joined to the previous mean action. No gradient
    flows through the prediction, since only `prediction_loss` trains the MLP.
    """
    return _predict(weights, inputs["clues"]).detach()


@capturable
def prediction_loss(weights: Parameters, inputs: Batch) -> Tensor:
    """The squared error of the MLP that predicts mean actions, on the previous step. -> [B].

    `inputs["last_clues"]` is what the MLP read at that step (an observation and a mean action), and
    `inputs["last_mean"]` is the mean action that it should have predicted. The loss is 0 where
    `inputs["known"]` is 0, as at an episode's first step.
    """
    error = _predict(weights, inputs["last_clues"]) - inputs["last_mean"]
    return (error * error).sum(-1) * inputs["known"]


def _predict(weights: Parameters, clues: Tensor) -> Tensor:
    return dense(weights, "mean", torch.relu(dense(weights, "hidden", clues)))


@capturable
def attention_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """The attention-weighted mean of K neighbours' actions, or zeros with no neighbour. -> [B, A].

    `inputs` has the agent's observation `own` [B, D], which gives the query, the neighbours'
    observations `others` [B, K, D], which give the keys, and their `actions` [B, K, A]. Its mask
    `counted` [B, K] is 0 for padding and for a neighbour that has not acted yet.
    """
    query = dense(weights, "query", inputs["own"])
    keys = torch.relu(dense(weights, "key", inputs["others"]))
    scores = (query[:, None] * keys).sum(-1)
    attention = mask(scores, inputs["counted"] > 0).softmax(-1) * inputs["counted"]
    return (attention[..., None] * inputs["actions"]).sum(1)
