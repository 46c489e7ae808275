"""`Mechanism`, a trained auction seller: the prices it offers, and what a buyer would buy."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from marl.auctions.market import load_seller
from marl.auctions.menus import BundleMenu, Offers, item_numbers
from marl.auctions.valuations import members
from marl.core.interfaces import Backend, State
from marl.errors import MarlError
from marl.runs.folder import PathLike, RunFolder
from marl.runs.opening import playback_backend


def load_mechanism(
    run: PathLike, backend: str | None = None, *, device: str | None = None
) -> "Mechanism":
    """Load the trained seller of an auction run, to look up the prices that it offers.

    `run` is a run folder, whose newest weights are used, or one checkpoint in it. `backend`
    ("torch" or "tensorflow") and `device` default to the run's own, where available. No code that
    the run's config names is imported.
    """
    folder = RunFolder.open(run)
    if "market" not in (result := folder.read_result()):
        raise MarlError(f"{run} is not an auction; use marl.load_policy")
    return Mechanism(result, playback_backend(folder.read_config(), backend, device))


class Mechanism:
    """A trained auction seller, which quotes prices for the unsold items to each buyer in turn.

    Get one from `load_mechanism`. Buyers and items are numbered from 0.
    """

    def __init__(self, result: State, backend: Backend) -> None:
        self._market, self._actor = load_seller(result, backend)
        self.buyers, self.items = self._market.buyers, self._market.items

    def price(self, buyer: int, unsold: Iterable[int], bundle: Iterable[int]) -> float:
        """Return the price that the seller asks for a `bundle` of items.

        The price depends on `buyer`, the buyer's place in the queue, and on which items are still
        `unsold`. It is 0 for an empty bundle, and inf for one that is not offered.
        """
        shelf, wanted = self._mask(unsold), self._mask(bundle)
        prices = self._prices(buyer, shelf)
        if wanted & ~shelf:
            return math.inf
        return self._market.menu.price(prices, wanted) if wanted else 0.0

    def menu(self, buyer: int, unsold: Iterable[int]) -> dict[str, Any]:
        """Return all the prices that the seller offers to one buyer for the `unsold` items.

        `buyer` is her place in the queue, from 0. A seller that prices whole bundles gives
        {"bundles": {items: price}}. One that charges a fee on top of item prices gives
        {"entry_fee": fee, "item_prices": {item: price}}.
        """
        shelf = self._mask(unsold)
        return self._market.menu.listing(self._prices(buyer, shelf), shelf)

    def choose(
        self, buyer: int, unsold: Iterable[int], item_values: Sequence[float]
    ) -> tuple[tuple[int, ...], float]:
        """Return the items that a buyer would buy at the seller's prices, and what she would pay.

        `buyer` is her place in the queue, and `unsold` lists the items still for sale.
        `item_values` gives her value for every item, sold or not. She values a bundle at the sum of
        its items' values, and maximises value minus price.
        """
        menu, shelf = self._market.menu, self._mask(unsold)
        values = np.array([item_values], np.float32)
        if values.shape != (1, self.items) or not np.isfinite(values).all():
            raise MarlError(f"item_values must be {self.items} finite numbers")
        if isinstance(menu, BundleMenu):
            values = values @ members(menu.bundles, self.items).T
        prices, only = self._prices(buyer, shelf)[None], np.zeros((1, 1), np.int64)
        chosen = menu.options(Offers(prices, np.array([shelf]), values, only), keep=1, reach=0.0)
        return item_numbers(chosen.bundles.item()), chosen.payments.item()

    def _prices(self, buyer: int, shelf: int) -> np.ndarray:
        if buyer not in range(self.buyers):
            raise MarlError(f"buyers are numbered from 0 to {self.buyers - 1}, got {buyer}")
        state = np.array([int(buyer)]), np.array([shelf])
        return self._market.prices(self._actor, *state)[0] * self._market.unit

    def _mask(self, items: Iterable[int]) -> int:
        chosen = set(items)
        if strangers := chosen.difference(range(self.items)):
            raise MarlError(f"items are numbered from 0 to {self.items - 1}, got {strangers.pop()}")
        return sum(1 << int(item) for item in chosen)
