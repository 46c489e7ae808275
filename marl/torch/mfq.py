"""The mean-field Q-learning loss (Yang et al. 2018, equations 9 to 12)."""

import torch
from torch import Tensor

from marl.batches import Batch
from marl.specs import LossSpec
from marl.torch.networks import Network


def q_loss(spec: LossSpec, online: Network, target: Network, batch: Batch) -> tuple[Tensor, Tensor]:
    """The loss and the TD error of each row."""
    after = batch["next"]
    next_q = target.constant(after)["values"]
    if spec.target == "boltzmann":
        value = expected_value(next_q, next_q / batch["temperature"], after.get("legal"))
    else:
        value = greedy_value(next_q, online.constant(after)["values"], after.get("legal"))
    return td_loss(spec, online(batch["now"])["values"], value, batch)


def td_loss(spec: LossSpec, q: Tensor, next_value: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Squared or Huber loss on Q(s, a) - y, and that error. [B, A], [B] -> [B], [B]."""
    error = pick(q, batch["action"]) - (batch["reward"] + batch["discount"] * next_value)
    if spec.huber_delta is None:
        return error * error, error
    inner = error.abs().clamp(max=spec.huber_delta)
    return inner * (error.abs() - 0.5 * inner), error


def expected_value(q: Tensor, logits: Tensor, legal: Tensor | None) -> Tensor:
    """The mean of Q under the softmax of the legal logits. [B, A] -> [B]."""
    return (mask(logits, legal).softmax(-1) * q).sum(-1)


def greedy_value(q: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """Q of the legal action with the best score. [B, A] -> [B]."""
    return pick(q, mask(scores, legal).argmax(-1))


def mask(scores: Tensor, legal: Tensor | None) -> Tensor:
    # Finite, so that a row with no legal action gives no NaN.
    return scores if legal is None else scores.masked_fill(legal == 0, torch.finfo().min)


def pick(q: Tensor, actions: Tensor) -> Tensor:
    return q.gather(1, actions.long()[:, None])[:, 0]
