"""A buffer of the auction states visited in one training iteration, and their TD(λ) returns."""

from collections.abc import Callable, Iterable

import numpy as np

from marl.auctions.market import Sale


class RolloutBuffer:
    """The states visited in a batch of auction episodes, and the TD(λ) return from each.

    It has one entry for each buyer's visit at which something was left to sell. The constructor's
    `value(buyer, unsold)` argument is the critic from which the returns are bootstrapped.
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
