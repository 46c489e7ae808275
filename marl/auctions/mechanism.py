"""`Mechanism`, which lists a trained seller's menus and applies them to buyers."""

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
    """Load an auction run's newest menus, or one checkpoint's. It imports nothing the run names."""
    folder = RunFolder.open(run)
    if "market" not in (result := folder.read_result()):
        raise MarlError(f"{run} is not an auction; use marl.load_policy")
    return Mechanism(result, playback_backend(folder.read_config(), backend, device))


class Mechanism:
    """A trained seller's menus, as `load_mechanism` returns them. Buyers and items count from 0."""

    def __init__(self, result: State, backend: Backend) -> None:
        self._market, self._actor = load_seller(result, backend)
        self.buyers, self.items = self._market.buyers, self._market.items

    def price(self, buyer: int, unsold: Iterable[int], bundle: Iterable[int]) -> float:
        """What `buyer` pays for `bundle`: 0 if it is empty, and inf if it is not offered."""
        shelf, wanted = self._mask(unsold), self._mask(bundle)
        prices = self._prices(buyer, shelf)
        if wanted & ~shelf:
            return math.inf
        return self._market.menu.price(prices, wanted) if wanted else 0.0

    def menu(self, buyer: int, unsold: Iterable[int]) -> dict[str, Any]:
        """The menu that `buyer` is offered while the items `unsold` remain.

        It is {"bundles": {items: price}}, or {"entry_fee": fee, "item_prices": {item: price}}.
        """
        shelf = self._mask(unsold)
        return self._market.menu.listing(self._prices(buyer, shelf), shelf)

    def choose(
        self, buyer: int, unsold: Iterable[int], item_values: Sequence[float]
    ) -> tuple[tuple[int, ...], float]:
        """The items that an additive buyer takes, and what she pays."""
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
