"""The loss of value decomposition, and the mixers of VDN and QMIX."""

import torch
from torch import Tensor

from marl.torch import (
    Batch,
    Model,
    Target,
    capturable,
    dense,
    expected_value,
    greedy_value,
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
    """The TD loss and error of each team's Q-value, from the sub-network `mixer`. -> [B], [B].

    The mixer gets each agent's Q-value as `values`, with 0 for the absent.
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
    error = q - (batch["reward"] + batch["discount"] * value)
    return regression_loss(error, huber_delta), error


@capturable
def sum_mixer(weights: Batch, inputs: Batch) -> Tensor:
    """VDN's mixer, the sum of the agents' `values` (Sunehag et al. 2018). [B, N] -> [B, 1]."""
    return torch.sum(inputs["values"], -1)[:, None]


@capturable
def monotonic_mixer(weights: Batch, inputs: Batch) -> Tensor:
    """QMIX's mixer of the agents' `values` (Rashid et al. 2018). [B, N] -> [B, 1].

    It has one hidden layer, whose weights are made from the `global_state` and are never negative.
    """
    values, state = inputs["values"], inputs["global_state"]

    def hyper(name: str) -> Tensor:
        return dense(weights, f"{name}1", torch.relu(dense(weights, f"{name}0", state)))

    bias = dense(weights, "bias", state)
    first = torch.reshape(torch.abs(hyper("first")), (-1, values.shape[1], bias.shape[1]))
    hidden = torch.nn.functional.elu(torch.sum(values[:, :, None] * first, 1) + bias)
    return torch.sum(hidden * torch.abs(hyper("second")), -1)[:, None] + hyper("value")
