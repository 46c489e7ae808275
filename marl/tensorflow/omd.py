"""The loss of deep online mirror descent (Laurière et al. 2022)."""

import tensorflow as tf
from tensorflow import Tensor

from marl.tensorflow import Batch, Model, Target, capturable, likelihood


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
    """The loss of deep online mirror descent, in its Munchausen form, for each of B transitions.

    The log-probability of the action taken is regressed on `alpha` × its log-probability when it
    was taken (floored at -`log_clip`) + its advantage / `temperature`. The critic's squared error
    is added with weight `value_weight`. `target` is not used.

    Returns the loss [B], the critic's error [B], and a dict with the entropy to log.
    """
    outputs, legal = online(batch["now"]), batch["now"].get("legal")
    taken, entropy = likelihood(online.spec.action_space, outputs, batch["action"], legal)
    before = tf.maximum(batch["log_probability"], -log_clip)
    gap = taken - (alpha * before + batch["advantage"] / temperature)
    error = (outputs["values"][:, 0] - batch["return"]) / batch.get("return_scale", 1.0)
    loss = temperature * gap * gap / 2 + value_weight * error * error
    return loss, error, {"entropy": entropy}
