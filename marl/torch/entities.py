"""Pools sets into vectors that depend on neither order nor padding: entities, and a team's agents.

`marl.core.entities` has the equations.
"""

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.core.entities import ABSENT, DISTANCE_FLOOR, GAIN, METRICS, SETS
from marl.core.specs import PRESENT, NetworkSpec
from marl.torch.tensors import Parameters


def with_sets(spec: NetworkSpec, weights: Parameters, inputs: Batch, observation: Tensor) -> Tensor:
    """Join the flat `observation`, [..., features], to a pooled vector for each set in `inputs`.

    `spec` names the sets. Each time step of a stack of frames is pooled apart, by the same weights.
    """
    codes = [observation]
    for name in spec.sets:
        entities = inputs[name].flatten(0, -3)
        present = inputs[name + PRESENT].flatten(0, -2)
        context = observation.flatten(0, -2).repeat_interleave(spec.frames(name), 0)
        pooled = attend(weights, name, entities, present, context)
        codes.append(pooled.reshape(*observation.shape[:-1], spec.frames(name) * pooled.shape[1]))
    return torch.cat(codes, -1)


def attend(
    weights: Parameters, name: str, entities: Tensor, present: Tensor, context: Tensor
) -> Tensor:
    """Pool `entities`, [B, N, F], by attention with the weights of the set `name`. -> [B, width].

    `present`, [B, N], is 1 for the entities that count. `context` is [B, flat features].
    """

    def weight(key: str) -> Tensor:
        return weights[f"{SETS}{name}/{key}"]

    def times(kernel: Tensor, x: Tensor) -> Tensor:
        return (kernel.t() @ x.flatten(1)).view(kernel.shape[1], *x.shape[1:])

    count, features = entities.shape[1:]
    # From here the batch is the last axis, since a CPU is slow along a short one.
    is_present, context = present.t().contiguous() > 0, context.t()[:, None]
    x = torch.where(is_present, entities.permute(2, 1, 0).contiguous(), 0)
    x = x + times(weight("shift").view(-1, features), context)
    metrics = torch.softmax(GAIN * weight("metrics").view(features, METRICS), 0)
    z = torch.cat([x, torch.log(times(metrics, x * x) + DISTANCE_FLOOR) / 2])
    from_context = times(weight("context/kernel"), context) + weight("context/bias")[:, None, None]
    hidden = torch.relu_(times(weight("hidden"), z) + from_context)
    scores = times(GAIN * weight("direct"), z) + times(GAIN * weight("scores/kernel"), hidden)
    scores = (
        scores + torch.where(is_present, 0, ABSENT) + GAIN * weight("scores/bias")[:, None, None]
    )
    attention, none = torch.nn.functional.pad(scores, (0, 0, 0, 1)).softmax(1).split([count, 1], 1)
    values = torch.cat([z, x * torch.exp(-z[features])])
    sums = [torch.sum(attention * value, 1, keepdim=True) for value in values]
    return torch.cat([*sums, none], 1).flatten(0, 1).t()


def pool_team(codes: Tensor, alive: Tensor) -> Tensor:
    """The mean and the maximum of the living agents' `codes`. [B, N, W], [B, N] -> [B, 2 W]."""
    codes = torch.relu(codes) * alive[..., None]
    mean = torch.sum(codes, 1) / torch.sum(alive, 1, keepdim=True).clamp(min=1.0)
    return torch.cat([mean, torch.amax(codes, 1)], -1)
