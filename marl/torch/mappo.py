"""The loss of multi-agent PPO with a centralised critic (Yu et al. 2022)."""

import torch
from torch import Tensor

from marl.torch import Batch, Model, Target, capturable, clipped_gain, likelihood, mean_of_living


@capturable
def mappo_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    clip: float = 0.2,
    entropy_weight: float = 0.01,
    value_weight: float = 0.5,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """MAPPO's loss on B time steps, each of which holds a whole team.

    Every living agent's clipped PPO objective, with ratio limits 1 ± `clip`, uses the team's one
    advantage. The loss is `value_weight` × the centralised critic's squared error, minus the
    agents' mean objective, minus `entropy_weight` × their mean entropy. `target` is not used.

    Returns the loss [B], the critic's error [B], and a dict with the entropy to log.
    """
    now, space, alive = batch["now"], online.spec.action_space, batch["now"]["alive"]
    taken, entropy = likelihood(space, online.team(now), batch["action"], now.get("legal"))
    ratio = torch.exp((taken - batch["log_probability"]) * alive)
    gain = mean_of_living(clipped_gain(ratio, batch["advantage"][:, None], clip), alive)
    entropy = mean_of_living(entropy, alive)
    value = online.sub("critic", now)["values"][:, 0]
    error = (value - batch["return"]) / batch.get("return_scale", 1.0)
    return (
        value_weight * error * error - gain - entropy_weight * entropy,
        error,
        {"entropy": entropy},
    )
