"""The mean-field Q-learning loss (Yang et al. 2018, equations 9 to 12)."""

from torch import Tensor

from marl.torch import Batch, Model, Target, capturable, expected_value, greedy_value, td_loss


@capturable
def q_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    greedy: bool = False,
    huber_delta: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Mean-field Q-learning's loss and TD error for each transition in `batch`. -> [B], [B].

    The TD target uses the `target` network's next Q-values: their expectation under a Boltzmann
    policy, or if `greedy` the value of `online`'s best action (double Q-learning). The loss is the
    squared error, or the Huber loss if the threshold `huber_delta` is given.
    """
    after = batch["next"]
    next_q = target(after)["values"]
    if greedy:
        value = greedy_value(next_q, online.constant(after)["values"], after.get("legal"))
    else:
        value = expected_value(next_q, next_q / batch["temperature"], after.get("legal"))
    return td_loss(online(batch["now"])["values"], value, batch, huber_delta)
