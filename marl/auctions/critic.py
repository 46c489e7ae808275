"""The revenue still to come from a state."""

import numpy as np

from marl.auctions.market import Market
from marl.core.batches import Batch
from marl.core.interfaces import Network

LARGEST_TABLE = 2**15  # states


class Critic:
    """Its network gives the value per unsold item, so an empty shelf is worth exactly 0.

    It is a snapshot: make a new one after the network has been updated.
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
    left = np.bitwise_count(unsold).astype(np.float32)
    return {"now": {"observation": features}, "target": targets / left, "weight": left}
