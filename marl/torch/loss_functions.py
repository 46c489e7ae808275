"""Building blocks for RL losses: TD errors, action masks, log-probabilities and so on.

In shapes, B is the batch size, N the agents in a team and A the number of actions. A leading "..."
is [B], or [B, N] if each example holds a whole team.
"""

import math
from functools import reduce

import torch
from torch import Tensor

from marl.core.actions import LOG_ROOT_TAU, LOG_SCALES, ActionSpace
from marl.core.batches import Batch


def td_loss(
    q: Tensor, next_value: Tensor, batch: Batch, huber_delta: float | None = None
) -> tuple[Tensor, Tensor]:
    """The TD loss and the TD error of each transition in `batch`. [B, A], [B] -> [B], [B].

    The error is Q(s, a) - (reward + discount × `next_value`), where `q` has every action's Q-value,
    and `batch` has the action, reward and discount. It is divided by the batch's "return_scale", if
    values are normalised. The loss is its square, or its Huber loss if the threshold `huber_delta`
    is given.
    """
    error = pick(q, batch["action"]) - (batch["reward"] + batch["discount"] * next_value)
    error = in_scale(error, batch)
    return regression_loss(error, huber_delta), error


def in_scale(values: Tensor, batch: Batch) -> Tensor:
    """Divide `values`, which are in units of reward, by `batch`'s "return_scale" if it has one.

    A loss of the result does not depend on the units of the rewards.
    """
    return values / batch["return_scale"] if "return_scale" in batch else values


def regression_loss(error: Tensor, huber_delta: float | None = None) -> Tensor:
    """The square of each error, or its Huber loss if the threshold `huber_delta` is given."""
    if huber_delta is None:
        return error * error
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), "none", huber_delta)


def expected_value(q: Tensor, logits: Tensor, legal: Tensor | None) -> Tensor:
    """The expectation of the Q-values `q` under the policy softmax(`logits`). [..., A] -> [...].

    `legal` is a mask of the actions that are allowed, or None if all are.
    """
    return (mask(logits, legal).softmax(-1) * q).sum(-1)


def greedy_value(q: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """The Q-value, in `q`, of the action that is highest in `scores`. [..., A] -> [...].

    In double Q-learning, `q` is from the target network and `scores` from the online one. `legal`
    is a mask of the actions that may be chosen, or None if all may.
    """
    return pick(q, mask(scores, legal).argmax(-1))


def mask(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Set `scores` to the lowest float wherever `legal` is false, so softmax and argmax avoid them.

    Unlike -inf, that gives no NaN when no action is legal. If `legal` is None, nothing is masked.
    """
    return scores if legal is None else torch.where(legal, scores, torch.finfo().min)


def pick(q: Tensor, actions: Tensor) -> Tensor:
    """Select Q(s, a): the entry of `q` for each action in `actions`. [..., A], [...] -> [...]."""
    return q.gather(-1, actions[..., None]).squeeze(-1)


def likelihood(
    space: ActionSpace, outputs: Batch, actions: Tensor, legal: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The log-probability of each of `actions` under the policy, and the policy's entropy.

    `outputs` are the policy network's: a Gaussian's "means" and "log_deviation" if `space` is a
    Box, and otherwise "logits". `legal` masks the discrete actions that are allowed, or is None if
    all are. Both results are summed over an action's dimensions.
    """
    if space.kind == "Box":
        log_std = outputs["log_deviation"]
        z = (actions - outputs["means"]) * torch.exp(-log_std)
        normaliser = log_std + LOG_ROOT_TAU
        return -torch.sum(z * z / 2 + normaliser, -1), torch.sum(normaliser + 0.5, -1)
    logits = mask(outputs["logits"], legal)
    actions = torch.reshape(actions, (-1, *logits.shape[1:-1], len(space.sizes)))
    logits = logits.movedim(-1, 0).contiguous()  # a CPU is slow along a short last axis
    log_probabilities, entropies = [], []
    for index, choice in enumerate(logits.split_with_sizes(space.sizes)):
        # The floor keeps an illegal action's 0 × log 0 from overflowing.
        log_policy = torch.clamp(torch.log_softmax(choice, 0), min=-1e4)
        log_probabilities.append(log_policy.gather(0, actions[None, ..., index]).squeeze(0))
        entropies.append(-torch.sum(torch.exp(log_policy) * log_policy, 0))
    return reduce(torch.add, log_probabilities), reduce(torch.add, entropies)


def clipped_gain(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's clipped surrogate objective, to be maximised, for each element of `ratio`.

    `ratio` is an action's probability now, divided by its probability when it was taken. The result
    is the lesser of `ratio` × `advantage` and the same with `ratio` clipped to 1 ± `clip`.
    """
    return torch.minimum(ratio * advantage, torch.clamp(ratio, 1 - clip, 1 + clip) * advantage)


def squashed_draw(outputs: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Sample a tanh-squashed Gaussian action, as SAC does, and return it with its log-probability.

    The action is tanh(locations + exp(log_scales) × noise), where "locations" and "log_scales" are
    in the actor's `outputs`, and `noise` is standard normal. [..., dims] -> [..., dims], [...].
    """
    log_scales = torch.clamp(outputs["log_scales"], *LOG_SCALES)
    x = outputs["locations"] + torch.exp(log_scales) * noise
    # The log of tanh's slope, in a form that cannot overflow.
    log_slope = 2 * (math.log(2) - x - torch.nn.functional.softplus(-2 * x))
    return torch.tanh(x), -torch.sum(noise * noise / 2 + log_scales + LOG_ROOT_TAU + log_slope, -1)


def mean_of_living(values: Tensor, alive: Tensor) -> Tensor:
    """The mean of `values` over each team's living agents, or 0 if none. [B, N], [B, N] -> [B]."""
    return torch.sum(values * alive, -1) / torch.sum(alive, -1).clamp(min=1.0)
