"""The functions from which losses are built. Leading axes are rows, or rows and then agents."""

import math

import torch
from torch import Tensor

from marl.core.actions import LOG_ROOT_TAU, LOG_SCALES, ActionSpace
from marl.core.batches import Batch


def td_loss(
    q: Tensor, next_value: Tensor, batch: Batch, huber_delta: float | None = None
) -> tuple[Tensor, Tensor]:
    """The squared or Huber TD loss, and the TD error. [B, A], [B] -> [B], [B].

    The error is Q(s, a) - (reward + discount × `next_value`).
    """
    error = pick(q, batch["action"]) - (batch["reward"] + batch["discount"] * next_value)
    return regression_loss(error, huber_delta), error


def regression_loss(error: Tensor, huber_delta: float | None = None) -> Tensor:
    """The square of each error, or with `huber_delta` its Huber loss."""
    if huber_delta is None:
        return error * error
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), "none", huber_delta)


def expected_value(q: Tensor, logits: Tensor, legal: Tensor | None) -> Tensor:
    """The expected Q-value under the softmax of the legal actions' logits. [..., A] -> [...]."""
    return (mask(logits, legal).softmax(-1) * q).sum(-1)


def greedy_value(q: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """The Q-value of the legal action that has the highest score. [..., A] -> [...]."""
    return pick(q, mask(scores, legal).argmax(-1))


def mask(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Give illegal actions the lowest finite score, so that an empty mask makes no NaN."""
    return scores if legal is None else torch.where(legal, scores, torch.finfo().min)


def pick(q: Tensor, actions: Tensor) -> Tensor:
    """Select each row's value for the action that it took. [..., A], [...] -> [...]."""
    return q.gather(-1, actions[..., None]).squeeze(-1)


def likelihood(
    space: ActionSpace, outputs: Batch, actions: Tensor, legal: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The log-probability of each row's action, and the entropy of its policy. -> [...], [...]."""
    if space.kind == "Box":
        log_std = outputs["log_deviation"]
        z = (actions - outputs["means"]) * torch.exp(-log_std)
        normaliser = log_std + LOG_ROOT_TAU
        return -torch.sum(z * z / 2 + normaliser, -1), torch.sum(normaliser + 0.5, -1)
    logits = mask(outputs["logits"], legal)
    actions = torch.reshape(actions, (-1, *logits.shape[1:-1], len(space.sizes)))
    log_probabilities, entropies = [], []
    for index, choice in enumerate(space.choices):
        # The floor keeps an illegal action's 0 × log 0 from overflowing.
        log_policy = torch.clamp(torch.log_softmax(logits[..., choice], -1), -1e4, 0.0)
        log_probabilities.append(pick(log_policy, actions[..., index]))
        entropies.append(-torch.sum(torch.exp(log_policy) * log_policy, -1))
    return torch.stack(log_probabilities).sum(0), torch.stack(entropies).sum(0)


def clipped_gain(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's clipped surrogate objective, to be maximised, for each element of `ratio`.

    `ratio` is an action's probability now, divided by its probability when it was taken.
    """
    return torch.minimum(ratio * advantage, torch.clamp(ratio, 1 - clip, 1 + clip) * advantage)


def squashed_draw(outputs: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Sample a squashed Gaussian action, with its log-probability. [..., W] -> [..., W], [...].

    The action is tanh(locations + exp(log_scales) × noise), where `noise` is standard normal.
    """
    log_scales = torch.clamp(outputs["log_scales"], *LOG_SCALES)
    x = outputs["locations"] + torch.exp(log_scales) * noise
    # The log of tanh's slope, in a form that cannot overflow.
    log_slope = 2 * (math.log(2) - x - torch.nn.functional.softplus(-2 * x))
    return torch.tanh(x), -torch.sum(noise * noise / 2 + log_scales + LOG_ROOT_TAU + log_slope, -1)


def mean_of_living(values: Tensor, alive: Tensor) -> Tensor:
    """The mean of `values` over each team's living agents, or 0 if none. [B, N], [B, N] -> [B]."""
    return torch.sum(values * alive, -1) / torch.sum(alive, -1).clamp(min=1.0)
