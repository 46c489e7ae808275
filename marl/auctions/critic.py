"""The auction's critic, which estimates the revenue still to come from a state."""

import numpy as np

from marl.auctions.market import Market
from marl.core.batches import Batch
from marl.core.interfaces import Network

LARGEST_TABLE = 2**15  # states


class Critic:
    """Estimates an auction's remaining revenue, given which buyer is next and what is unsold.

    Its network predicts revenue per unsold item. That is multiplied by the number of unsold items,
    so a state with none is worth exactly 0. A Critic may cache its values: make a new one after the
    network has been updated.
    """

    def __init__(self, market: Market, network: Network) -> None:
        self._market, self._network = market, network
        self._table: np.ndarray | None = None
        if market.buyers << market.items <= LARGEST_TABLE:
            self._table = self(*np.indices((market.buyers + 1, 1 << market.items)))

    def __call__(self, buyer: np.ndarray, unsold: np.ndarray) -> np.ndarray:
        if self._table is not None:
            return self._table[buyer, unsold]
        values = np.zeros(unsold.shape, np.float32)
        if (is_open := (buyer < self._market.buyers) & (unsold > 0)).any():
            buyer, unsold = np.broadcast_to(buyer, unsold.shape)[is_open], unsold[is_open]
            per_item = self._market.predict(self._network, buyer, unsold)[:, 0]
            values[is_open] = per_item * np.bitwise_count(unsold)
        return values


def regression_batch(features: np.ndarray, unsold: np.ndarray, targets: np.ndarray) -> Batch:
    """Make a batch for regressing the critic network, which predicts revenue per unsold item.

    For each state, `features` is the network's input, `unsold` the bit mask of items left, and
    `targets` the revenue still to come. Each target is divided by the number of items left, and its
    squared error is weighted by that number.
    """
    left = np.bitwise_count(unsold).astype(np.float32)
    return {"now": {"observation": features}, "target": targets / left, "weight": left}
