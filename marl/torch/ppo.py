"""The clipped objective of PPO (Schulman et al. 2017), for each kind of action."""

import torch
from torch import Tensor

from marl.core.actions import LOG_ROOT_TAU, ActionSpace
from marl.core.batches import Batch
from marl.torch.graphs import capturable
from marl.torch.mfq import mask, pick
from marl.torch.networks import Forward, Network


@capturable
def ppo_loss(
    online: Network,
    target: Forward,
    batch: Batch,
    *,
    clip: float = 0.2,
    entropy_weight: float = 0.01,
    value_weight: float = 0.5,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """PPO's loss and the critic's error for each row, and metrics to log. -> [B], [B], dict."""
    now, space, advantage = online(batch["now"]), online.spec.action_space, batch["advantage"]
    log_probability, entropy = likelihood(space, now, batch["action"], batch["now"].get("legal"))
    ratio = torch.exp(log_probability - batch["log_probability"])
    gain = torch.minimum(ratio * advantage, torch.clamp(ratio, 1 - clip, 1 + clip) * advantage)
    error = (now["values"][:, 0] - batch["return"]) / batch.get("return_scale", 1.0)
    loss = value_weight * error * error - gain - entropy_weight * entropy
    return loss, error, {"entropy": entropy, "clipped": torch.abs(ratio - 1) > clip}


def likelihood(
    space: ActionSpace, outputs: Batch, actions: Tensor, legal: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The log-probability of each row's action, and the entropy of its policy. -> [B], [B]."""
    if space.kind == "Box":
        log_deviation = outputs["log_deviation"]
        z = (actions - outputs["means"]) * torch.exp(-log_deviation)
        normaliser = log_deviation + LOG_ROOT_TAU
        return -torch.sum(z * z / 2 + normaliser, -1), torch.sum(normaliser + 0.5, -1)
    logits, actions = mask(outputs["logits"], legal), torch.reshape(actions, (-1, len(space.sizes)))
    log_probabilities, entropies = [], []
    for index, choice in enumerate(space.choices):
        # The floor keeps an illegal action's 0 × log 0 from overflowing.
        log_policy = torch.clamp(torch.log_softmax(logits[:, choice], -1), -1e4, 0.0)
        log_probabilities.append(pick(log_policy, actions[:, index]))
        entropies.append(-torch.sum(torch.exp(log_policy) * log_policy, -1))
    return torch.stack(log_probabilities).sum(0), torch.stack(entropies).sum(0)
