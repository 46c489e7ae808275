"""The losses of fitted policy iteration for auctions: the critic's, and smoothed revenue."""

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
    running = tf.cumsum(look_up(prices, batch["ranking"]), 1)
    buyers = tf.shape(running)[2]
    indices = tf.maximum(batch["option"] - 1, 0) * buyers + tf.range(buyers)
    payments = look_up(running, indices) + prices[:, -1:, None]
    loss = -smooth_revenue(payments, batch)
    return loss, loss


def price(values: Tensor, head: "PriceHead") -> Tensor:
    """Turn network outputs into prices, as `head.prices` does but with a gradient. -> [B, P]."""
    terms = len(head.basis)
    linear = values[:, :terms] @ head.basis + head.own_scale * values[:, terms:]
    return tf.nn.softplus(linear * head.sharpness) / head.sharpness


def smooth_revenue(payments: Tensor, batch: Batch) -> Tensor:
    """The mean payment plus future value, if buyers chose among their options by softmax.

    `payments` is [B, options, buyers], and the result is [B].
    """
    payments = payments * tf.cast(batch["option"] > 0, tf.float32)  # option 0 is to walk away
    logits = mask(batch["beta"] * (batch["value"] - payments), batch["offered"])
    # tf.nn.softmax would move the options to the last axis, which is several times slower.
    odds = tf.exp(logits - tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True)))
    expected = tf.reduce_sum(odds * (payments + batch["future"]), 1) / tf.reduce_sum(odds, 1)
    return tf.reduce_mean(expected, 1)


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Select each row's entries of `table` at flat `indices`. [B, ...], [B, K, L] -> [B, K, L]."""
    starts = tf.range(tf.shape(table)[0]) * table.shape[1:].num_elements()
    return tf.gather(tf.reshape(table, [-1]), indices + starts[:, None, None])
