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
    """MF-Q's loss and TD error for each row of a replayed batch. -> [B], [B].

    The target is the next state's Boltzmann value, or if `greedy` that of double Q-learning.
    """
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
    """The squared or Huber TD loss, and the TD error. [B, A], [B] -> [B], [B].

    The error is Q(s, a) - (reward + discount × `next_value`).
    """
    error = pick(q, batch["action"]) - (batch["reward"] + batch["discount"] * next_value)
    if huber_delta is None:
        return error * error, error
    inner = error.abs().clamp(max=huber_delta)
    return inner * (error.abs() - 0.5 * inner), error


def expected_value(q: Tensor, logits: Tensor, legal: Tensor | None) -> Tensor:
    """The expected Q-value under the softmax of the legal actions' logits. [B, A] -> [B]."""
    return (mask(logits, legal).softmax(-1) * q).sum(-1)


def greedy_value(q: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """The Q-value of the legal action that has the highest score. [B, A] -> [B]."""
    return pick(q, mask(scores, legal).argmax(-1))


def mask(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Give illegal actions the lowest finite score, so that an empty mask makes no NaN. [B, A]."""
    return scores if legal is None else torch.where(legal, scores, torch.finfo().min)


def pick(q: Tensor, actions: Tensor) -> Tensor:
    """Select each row's value for the action that it took. [B, A], [B] -> [B]."""
    return q.gather(1, actions[:, None])[:, 0]
