"""An auction's losses: the critic's fit, and the path from prices to smooth revenue."""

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
    error = online(batch["now"])["values"][:, 0] - batch["target"]
    return error * error, error


def bundle_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """An option is a bundle's place on the menu."""
    payments = look_up(price(online(batch["now"])["values"], head), batch["option"])
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def entry_fee_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """An option is how many items a buyer takes from the top of her ranking."""
    prices = price(online(batch["now"])["values"], head)
    running = look_up(prices, batch["ranking"]).cumsum(1)
    payments = running.gather(1, (batch["option"] - 1).clamp(min=0)) + prices[:, -1:, None]
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def price(values: Tensor, head: "PriceHead") -> Tensor:
    """`head.prices`, with a gradient."""
    terms = len(head.basis)
    shared = values[:, :terms] @ torch.as_tensor(head.basis, device=values.device)
    return torch.nn.functional.softplus(shared + head.own_scale * values[:, terms:], head.sharpness)


def smooth_revenue(payments: Tensor, batch: Batch) -> Tensor:
    """Payment plus future value, if buyers chose by softmax. [B, options, buyers] -> [B]."""
    payments = payments * (batch["option"] > 0)  # option 0 is to walk away
    choice = torch.softmax(mask(batch["beta"] * (batch["value"] - payments), batch["offered"]), 1)
    return (choice * (payments + batch["future"])).sum(1).mean(1)


def look_up(prices: Tensor, places: Tensor) -> Tensor:
    """[B, P], [B, ...] -> [B, ...]."""
    return prices.gather(1, places.flatten(1)).view(places.shape)
