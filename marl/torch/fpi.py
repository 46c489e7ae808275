"""The losses of fitted policy iteration for auctions: the critic's, and smoothed revenue."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from marl.core.batches import Batch
from marl.core.models import Target
from marl.torch.loss_functions import mask
from marl.torch.models import Model

if TYPE_CHECKING:
    from marl.auctions.prices import PriceHead


def regression_loss(online: Model, target: Target, batch: Batch) -> tuple[Tensor, Tensor]:
    """The auction critic's squared error against `batch["target"]`, and its error. -> [B], [B]."""
    error = online(batch["now"])["values"][:, 0] - batch["target"]
    return error * error, error


def bundle_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """Minus the smoothed revenue of a menu of bundle prices, as loss and as error. -> [B], [B].

    `batch["option"]` holds the index on the menu of each bundle that a buyer considers.
    """
    payments = look_up(price(online(batch["now"])["values"], head), batch["option"])
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def entry_fee_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """Minus the smoothed revenue of an entry fee and item prices, as loss and error. -> [B], [B].

    `batch["option"]` holds how many items a buyer takes from the top of her `ranking`.
    """
    prices = price(online(batch["now"])["values"], head)
    running = look_up(prices, batch["ranking"]).cumsum(1)
    payments = running.gather(1, (batch["option"] - 1).clamp(min=0)) + prices[:, -1:, None]
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def price(values: Tensor, head: "PriceHead") -> Tensor:
    """Turn network outputs into prices, as `head.prices` does but with a gradient. -> [B, P]."""
    terms = len(head.basis)
    shared = values[:, :terms] @ torch.as_tensor(head.basis, device=values.device)
    return torch.nn.functional.softplus(shared + head.own_scale * values[:, terms:], head.sharpness)


def smooth_revenue(payments: Tensor, batch: Batch) -> Tensor:
    """The mean payment plus future value, if buyers chose among their options by softmax.

    `payments` is [B, options, buyers], and the result is [B].
    """
    payments = payments * (batch["option"] > 0)  # option 0 is to walk away
    choice = torch.softmax(mask(batch["beta"] * (batch["value"] - payments), batch["offered"]), 1)
    return (choice * (payments + batch["future"])).sum(1).mean(1)


def look_up(prices: Tensor, indices: Tensor) -> Tensor:
    """Select each row's `prices` at `indices`. [B, P], [B, ...] -> [B, ...]."""
    return prices.gather(1, indices.flatten(1)).view(indices.shape)
