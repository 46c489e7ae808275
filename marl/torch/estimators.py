"""The layers of the estimators that have weights."""

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.core.capture import capturable
from marl.torch.layers import Parameters, dense
from marl.torch.loss_functions import mask


@capturable
def types_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """Each type's mean through its own layers, side by side."""
    branches: dict[str, Tensor] = {}
    for layer in (name.removesuffix("/bias") for name in weights if name.endswith("bias")):
        branches.setdefault(kind := layer.partition("/")[0], inputs[kind])
        branches[kind] = torch.relu(dense(weights, layer, branches[kind]))
    return torch.cat(list(branches.values()), -1)


@capturable
def predicted_layer(weights: Parameters, inputs: Batch) -> Tensor:
    return _predict(weights, inputs["clues"]).detach()


@capturable
def prediction_loss(weights: Parameters, inputs: Batch) -> Tensor:
    error = _predict(weights, inputs["last_clues"]) - inputs["last_mean"]
    return (error * error).sum(-1) * inputs["known"]


def _predict(weights: Parameters, clues: Tensor) -> Tensor:
    return dense(weights, "mean", torch.relu(dense(weights, "hidden", clues)))


@capturable
def attention_layer(weights: Parameters, inputs: Batch) -> Tensor:
    """[B, D], [B, K, D], [B, K, A] -> [B, A]. With no neighbour, zeros."""
    query = dense(weights, "query", inputs["own"])
    keys = torch.relu(dense(weights, "key", inputs["others"]))
    scores = (query[:, None] * keys).sum(-1)
    shares = mask(scores, inputs["counted"] > 0).softmax(-1) * inputs["counted"]
    return (shares[..., None] * inputs["actions"]).sum(1)
