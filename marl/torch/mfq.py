"""The mean-field Q-learning loss (Yang et al. 2018, equations 9 to 12)."""

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.torch.graphs import capturable
from marl.torch.networks import Forward, Network


@capturable
def q_loss(
    online: Network,
    target: Forward,
    batch: Batch,
    *,
    greedy: bool = False,
    huber_delta: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss and the TD error of each row."""
    after = batch["next"]
    next_q = target(after)["values"]
    if greedy:
        value = greedy_value(next_q, online.constant(after)["values"], after.get("legal"))
    else:
        value = expected_value(next_q, next_q / batch["temperature"], after.get("legal"))
    return td_loss(online(batch["now"])["values"], value, batch, huber_delta)


def td_loss(
    q: Tensor, next_value: Tensor, batch: Batch, huber_delta: float | None = None
) -> tuple[Tensor, Tensor]:
    """Squared or Huber loss on Q(s, a) - y, and that error. [B, A], [B] -> [B], [B]."""
    error = pick(q, batch["action"]) - (batch["reward"] + batch["discount"] * next_value)
    if huber_delta is None:
        return error * error, error
    inner = error.abs().clamp(max=huber_delta)
    return inner * (error.abs() - 0.5 * inner), error


def expected_value(q: Tensor, logits: Tensor, legal: Tensor | None) -> Tensor:
    """The mean of Q under the softmax of the legal logits. [B, A] -> [B]."""
    return (mask(logits, legal).softmax(-1) * q).sum(-1)


def greedy_value(q: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """Q of the legal action with the best score. [B, A] -> [B]."""
    return pick(q, mask(scores, legal).argmax(-1))


def mask(scores: Tensor, legal: Tensor | None) -> Tensor:
    """The scores, with the lowest finite number for illegal actions: an empty mask gives no NaN."""
    return scores if legal is None else torch.where(legal, scores, torch.finfo().min)


def pick(q: Tensor, actions: Tensor) -> Tensor:
    """Each row's entry for its action. [B, A], [B] -> [B]."""
    return q.gather(1, actions[:, None])[:, 0]
