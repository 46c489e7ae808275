"""An auction's losses: the critic's fit, and the path from prices to smooth revenue."""

import torch
from torch import Tensor

from marl.batches import Batch
from marl.specs import LossSpec
from marl.torch.mfq import mask
from marl.torch.networks import Network


def regression_loss(
    spec: LossSpec, online: Network, target: Network, batch: Batch
) -> tuple[Tensor, Tensor]:
    error = online(batch["now"])["values"][:, 0] - batch["target"]
    return error * error, error


def bundle_loss(
    spec: LossSpec, online: Network, target: Network, batch: Batch
) -> tuple[Tensor, Tensor]:
    """An option is a bundle's place on the menu."""
    payments = look_up(online(batch["now"])["prices"], batch["option"])
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def entry_fee_loss(
    spec: LossSpec, online: Network, target: Network, batch: Batch
) -> tuple[Tensor, Tensor]:
    """An option is how many items a buyer takes from the top of her ranking."""
    prices = online(batch["now"])["prices"]
    running = look_up(prices, batch["ranking"]).cumsum(1)
    payments = running.gather(1, (batch["option"] - 1).clamp(min=0).long()) + prices[:, -1:, None]
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def smooth_revenue(payments: Tensor, batch: Batch) -> Tensor:
    """Payment plus future value, if buyers chose by softmax. [B, options, buyers] -> [B]."""
    payments = payments * (batch["option"] > 0)  # option 0 is to walk away
    choice = torch.softmax(mask(batch["beta"] * (batch["value"] - payments), batch["offered"]), 1)
    return (choice * (payments + batch["future"])).sum(1).mean(1)


def look_up(prices: Tensor, places: Tensor) -> Tensor:
    """[B, P], [B, ...] -> [B, ...]."""
    return prices.gather(1, places.flatten(1).long()).view(places.shape)
