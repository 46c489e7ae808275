"""The states of one iteration's episodes, and their TD(λ) returns."""

from collections.abc import Callable, Iterable

import numpy as np

from marl.auctions.market import Sale


class RolloutBuffer:
    """The states of auction episodes and their TD(λ) returns, bootstrapped from `value`.

    It has a row for each buyer's visit at which something was left to sell.
    """

    def __init__(
        self,
        sales: Iterable[Sale],
        value: Callable[[np.ndarray, np.ndarray], np.ndarray],
        td_lambda: float,
    ) -> None:
        unsold, payments = map(np.array, zip(*sales, strict=True))  # [buyers, episodes]
        buyer = np.indices(unsold.shape)[0]
        values, returns = value(buyer, unsold), payments.copy()
        for turn in range(len(returns) - 2, -1, -1):
            returns[turn] += (1 - td_lambda) * values[turn + 1] + td_lambda * returns[turn + 1]
        self.revenue = float(payments.sum(axis=0).mean())
        self.buyer, self.unsold, self.returns = (c[unsold > 0] for c in (buyer, unsold, returns))

    def __len__(self) -> int:
        return len(self.unsold)
