"""The loss of deep online mirror descent (Laurière et al. 2022)."""

import torch
from torch import Tensor

from marl.torch import Batch, Model, Target, capturable, in_scale, likelihood


@capturable
def munchausen_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    temperature: float = 1.0,
    alpha: float = 1.0,
    log_clip: float = 10.0,
    value_weight: float = 0.5,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Return the loss of deep online mirror descent, in its Munchausen form.

    The policy's log π(a|s) is regressed on `alpha` × log π_old(a|s) + advantage / `temperature`.
    Here π_old is the policy that collected the data, and its log is floored at -`log_clip`. The
    critic's squared error is added with weight `value_weight`. `target` is not used.

    Returns the loss and the critic's error, each [batch], and a dict with the entropy to log.
    """
    outputs, legal = online(batch["now"]), batch["now"].get("legal")
    taken, entropy = likelihood(online.spec.action_space, outputs, batch["action"], legal)
    before = torch.clamp(batch["log_probability"], min=-log_clip)
    gap = taken - (alpha * before + batch["advantage"] / temperature)
    error = in_scale(outputs["values"][:, 0] - batch["return"], batch)
    loss = temperature * gap * gap / 2 + value_weight * error * error
    return loss, error, {"entropy": entropy}
