"""The loss of structural mirror descent."""

import torch
from torch import Tensor

from marl.torch import Batch, Model, Target, capturable, mask


@capturable
def imitation_loss(online: Model, target: Target, batch: Batch) -> tuple[Tensor, Tensor]:
    """The cross-entropy from `batch`'s "policy", [B, A], to the network's, for each of B rows.

    `target` is not used. Returns it twice, as the loss and as the error, each [B].
    """
    logits = mask(online(batch["now"])["logits"], batch["now"].get("legal"))
    # The floor keeps an illegal action's 0 × log 0 from overflowing.
    log_policy = torch.clamp(torch.log_softmax(logits, -1), min=-1e4)
    loss = -torch.sum(batch["policy"] * log_policy, -1)
    return loss, loss
