"""The loss of multi-agent PPO with a centralised critic (Yu et al. 2022)."""

import tensorflow as tf
from tensorflow import Tensor

from marl.tensorflow import (
    Batch,
    Model,
    Target,
    capturable,
    clipped_gain,
    in_scale,
    likelihood,
    mean_of_living,
    separable,
)


@separable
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
    """Return the loss of multi-agent PPO, for a batch in which each example is a whole team's step.

    It is `value_weight` × the centralised critic's squared error, minus PPO's surrogate objective,
    minus `entropy_weight` × the policy's entropy. The last two are means over the living agents,
    who all share one advantage. Probability ratios are clipped to 1 ± `clip`. `target` is not used.

    Returns the loss and the critic's error, each [batch], and a dict with the entropy to log.
    """
    now, space, alive = batch["now"], online.spec.action_space, batch["now"]["alive"]
    taken, entropy = likelihood(space, online.team(now), batch["action"], now.get("legal"))
    ratio = tf.exp((taken - batch["log_probability"]) * alive)
    gain = mean_of_living(clipped_gain(ratio, batch["advantage"][:, None], clip), alive)
    entropy = mean_of_living(entropy, alive)
    value = online.sub("critic", now)["values"][:, 0]
    error = in_scale(value - batch["return"], batch)
    return (
        value_weight * error * error - gain - entropy_weight * entropy,
        error,
        {"entropy": entropy},
    )
