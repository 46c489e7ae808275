"""The losses of fitted policy iteration, which learns the prices of a sequential auction.

The critic predicts the revenue from the remaining buyers, and the actor sets prices to maximise
revenue. A real buyer takes the offer of highest utility, or nothing. Here buyers choose by a
softmax over those utilities, which makes the revenue differentiable in the prices.
"""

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
    """Return the squared error and the signed error of an auction's critic, each [batch].

    The critic, `online`, predicts the seller's future revenue divided by the number of unsold
    items. Its regression labels are `batch["target"]`. The target network, `target`, is not used.
    """
    error = online(batch["now"])["values"][:, 0] - batch["target"]
    return error * error, error


def bundle_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """Return the actor's loss in an auction that posts a price for every bundle (set) of items.

    The loss is minus the seller's expected revenue. The actor is `online`, and `head` turns its
    outputs into prices. Each buyer chooses among the bundles listed in `batch["option"]` by
    softmax, so that the revenue is differentiable.

    The loss, [batch], is returned twice, since the learner expects a (loss, error) pair. `target`
    is not used.
    """
    payments = look_up(price(online(batch["now"])["values"], head), batch["option"])
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def entry_fee_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """Return the actor's loss in an auction that charges a price per item plus an entry fee.

    The loss is minus the seller's expected revenue. The actor is `online`, and `head` turns its
    outputs into the prices and the fee, which is paid with any purchase. Each buyer ranks the items
    by value minus price (`batch["ranking"]`), and chooses how many of the best to buy
    (`batch["option"]`). That choice is a softmax, so that the revenue is differentiable.

    The loss, [batch], is returned twice, since the learner expects a (loss, error) pair. `target`
    is not used.
    """
    prices = price(online(batch["now"])["values"], head)
    running = look_up(prices, batch["ranking"]).cumsum(1)
    payments = running.gather(1, (batch["option"] - 1).clamp(min=0)) + prices[:, -1:, None]
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def price(values: Tensor, head: "PriceHead") -> Tensor:
    """Turn the outputs of an auction's actor network into positive prices, as [batch, prices].

    `values` are the network's raw outputs, and the result has a price for each entry of the
    seller's menu. So that related prices learn together, some outputs are added to several prices,
    such as those of all bundles that hold one item. `head` says which. Each sum then goes through a
    softplus.
    """
    terms = len(head.basis)
    shared = values[:, :terms] @ torch.as_tensor(head.basis, device=values.device)
    return torch.nn.functional.softplus(shared + head.own_scale * values[:, terms:], head.sharpness)


def smooth_revenue(payments: Tensor, batch: Batch) -> Tensor:
    """Return a differentiable estimate of the seller's revenue from each auction state, as [batch].

    `payments`, [batch, options, buyers], is the price of each set of items that a sampled buyer
    could buy. Each buyer chooses by a softmax of value minus price, at inverse temperature
    `batch["beta"]`. The revenue is the payment plus `batch["future"]`, the estimated revenue from
    later buyers (up to a constant), and is averaged over the sampled buyers.
    """
    payments = payments * (batch["option"] > 0)  # option 0 is to walk away
    choice = torch.softmax(mask(batch["beta"] * (batch["value"] - payments), batch["offered"]), 1)
    return (choice * (payments + batch["future"])).sum(1).mean(1)


def look_up(prices: Tensor, indices: Tensor) -> Tensor:
    """Return the prices at the given indices, separately for each example in a batch.

    That is, result[b] = prices[b][indices[b]], so the result has the shape of `indices`.
    """
    return prices.gather(1, indices.flatten(1)).view(indices.shape)
