"""The losses of fitted policy iteration, which learns the prices of a sequential auction.

The critic is regressed on the revenue still to come. The actor sets prices to maximise a revenue
that is made differentiable by letting buyers choose by softmax.
"""

from typing import TYPE_CHECKING

import tensorflow as tf
from tensorflow import Tensor

from marl.core.batches import Batch
from marl.core.models import Target
from marl.tensorflow.loss_functions import mask
from marl.tensorflow.models import Model

if TYPE_CHECKING:
    from marl.auctions.prices import PriceHead


def regression_loss(online: Model, target: Target, batch: Batch) -> tuple[Tensor, Tensor]:
    """The auction critic's squared error and signed error in each of B states. -> [B], [B].

    The critic, `online`, predicts the revenue still to come per unsold item, and is fitted to
    `batch["target"]`. The argument `target`, the target network, is not used.
    """
    error = online(batch["now"])["values"][:, 0] - batch["target"]
    return error * error, error


def bundle_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """Minus the expected revenue in each of B auction states, when each bundle has its own price.

    `head` turns the outputs of the actor, `online`, into prices. Buyers choose by softmax among the
    bundles whose indices are in `batch["option"]`, so the revenue is differentiable. The loss, of
    shape [B], is returned twice, since a learner expects a loss and an error. `target` is not used.
    """
    payments = look_up(price(online(batch["now"])["values"], head), batch["option"])
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def entry_fee_loss(
    online: Model, target: Target, batch: Batch, head: "PriceHead"
) -> tuple[Tensor, Tensor]:
    """Minus the expected revenue in each of B auction states, from item prices and an entry fee.

    `head` turns the outputs of the actor, `online`, into item prices and a fee that is paid with
    any purchase. `batch["ranking"]` orders each buyer's items by value minus price, and each entry
    k of `batch["option"]` is the option of buying her top k. She chooses by softmax, so the revenue
    is differentiable. The loss, of shape [B], is returned twice, since a learner expects a loss and
    an error. `target` is not used.
    """
    prices = price(online(batch["now"])["values"], head)
    running = tf.cumsum(look_up(prices, batch["ranking"]), 1)
    buyers = tf.shape(running)[2]
    indices = tf.maximum(batch["option"] - 1, 0) * buyers + tf.range(buyers)
    payments = look_up(running, indices) + prices[:, -1:, None]
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def price(values: Tensor, head: "PriceHead") -> Tensor:
    """Turn the actor's outputs, `values`, into positive prices, differentiably. -> [B, prices].

    Each price is the softplus of a linear combination of the outputs, with the coefficients in
    `head`. `head.prices` computes the same in numpy.
    """
    terms = len(head.basis)
    linear = values[:, :terms] @ head.basis + head.own_scale * values[:, terms:]
    return tf.nn.softplus(linear * head.sharpness) / head.sharpness


def smooth_revenue(payments: Tensor, batch: Batch) -> Tensor:
    """The seller's expected revenue in each of B auction states, averaged over sampled buyers.

    `payments`, [B, options, buyers], is the price of each bundle that a buyer may choose. She
    chooses by a softmax of value minus price, at inverse temperature `batch["beta"]`, which makes
    the revenue differentiable. The revenue is her payment plus `batch["future"]`, the estimated
    revenue from later buyers (up to a constant). Returns [B].
    """
    payments = payments * tf.cast(batch["option"] > 0, tf.float32)  # option 0 is to walk away
    logits = mask(batch["beta"] * (batch["value"] - payments), batch["offered"])
    # tf.nn.softmax would move the options to the last axis, which is several times slower.
    odds = tf.exp(logits - tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True)))
    expected = tf.reduce_sum(odds * (payments + batch["future"]), 1) / tf.reduce_sum(odds, 1)
    return tf.reduce_mean(expected, 1)


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Gather from `table` for each of B auction states: result[b] = flatten(table[b])[indices[b]].

    [B, ...], [B, K, L] -> [B, K, L].
    """
    starts = tf.range(tf.shape(table)[0]) * table.shape[1:].num_elements()
    return tf.gather(tf.reshape(table, [-1]), indices + starts[:, None, None])
