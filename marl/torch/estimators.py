"""The learned layers of the mean-field estimators `Types`, `Predicted` and `Attention`."""

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.torch.layers import Parameters, dense
from marl.torch.loss_functions import mask


@capturable
def types_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Pass each type's mean action through its dense layers, and concatenate. -> [B, width]."""
    branches: dict[str, Tensor] = {}
    for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
        branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
        branches[kind] = torch.relu(dense(weights, layer, branches[kind]))
    return torch.cat(list(branches.values()), -1)


@capturable
def predicted_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Predict this step's mean action from `clues`, with no gradient. [B, D] -> [B, A]."""
    return _predict(weights, inputs["clues"]).detach()


@capturable
def prediction_loss(weights: Parameters, inputs: Batch) -> Tensor:
    """The squared error in predicting the last step's mean action, where it is known. -> [B]."""
    error = _predict(weights, inputs["last_clues"]) - inputs["last_mean"]
    return (error * error).sum(-1) * inputs["known"]


def _predict(weights: Parameters, clues: Tensor) -> Tensor:
    return dense(weights, "mean", torch.relu(dense(weights, "hidden", clues)))


@capturable
def attention_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """The attention-weighted mean of K neighbours' actions, or zeros with no neighbour. -> [B, A].

    `inputs` has the agent's observation `own` [B, D], the neighbours' observations `others`
    [B, K, D], their `actions` [B, K, A], and the mask `counted` [B, K].
    """
    query = dense(weights, "query", inputs["own"])
    keys = torch.relu(dense(weights, "key", inputs["others"]))
    scores = (query[:, None] * keys).sum(-1)
    attention = mask(scores, inputs["counted"] > 0).softmax(-1) * inputs["counted"]
    return (attention[..., None] * inputs["actions"]).sum(1)
