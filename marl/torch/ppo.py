"""The clipped objective of PPO (Schulman et al. 2017), for discrete and continuous actions."""

import torch
from torch import Tensor

from marl.torch import (
    Batch,
    Model,
    Target,
    capturable,
    clipped_gain,
    in_scale,
    likelihood,
    separable,
)


@separable
@capturable
def ppo_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    clip: float = 0.2,
    entropy_weight: float = 0.01,
    value_weight: float = 0.5,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """PPO's loss for each of the B transitions in `batch`.

    It is `value_weight` × the critic's squared error, minus the surrogate objective with its ratio
    clipped to 1 ± `clip`, minus `entropy_weight` × the policy's entropy. `target` is not used.

    Returns the loss [B], the critic's error [B], and a dict to log: the entropy, and whether each
    ratio is outside the clipping range.
    """
    now, space, advantage = online(batch["now"]), online.spec.action_space, batch["advantage"]
    log_probability, entropy = likelihood(space, now, batch["action"], batch["now"].get("legal"))
    ratio = torch.exp(log_probability - batch["log_probability"])
    error = in_scale(now["values"][:, 0] - batch["return"], batch)
    loss = (
        value_weight * error * error
        - clipped_gain(ratio, advantage, clip)
        - entropy_weight * entropy
    )
    return loss, error, {"entropy": entropy, "clipped": torch.abs(ratio - 1) > clip}
