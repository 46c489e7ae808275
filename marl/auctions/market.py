"""Simulates a sequential auction as an MDP, in which the seller's action is to set prices.

A state is the next buyer's place in the queue and a bit mask of the unsold items.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from marl.auctions.menus import Menu, Offers, make_menu
from marl.auctions.prices import PriceHead
from marl.auctions.valuations import Valuations, members
from marl.config.auction import AuctionConfig
from marl.core.interfaces import Backend, Network, State
from marl.core.specs import NetworkSpec, Shape

FREQUENCIES = 10_000.0 ** (-np.arange(6) / 6)
ROWS_AT_ONCE = 2048  # keeps a forward pass within the processor's cache


class Sale(NamedTuple):
    """A record of one buyer's turn in an auction: which items were unsold, and what she paid.

    Many episodes are played in parallel, and each field has one entry per episode.
    """

    unsold: np.ndarray  # bit masks, before the visit
    payments: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Market:
    """A simulator of an auction in which buyers arrive one at a time and are offered prices.

    `kind` says how items are priced: "bundle" (a price per bundle) or "entry_fee" (item prices and
    a fee). `demand` is the most items that a buyer has use for, or None for no limit. `layers` are
    the hidden widths of the seller's actor and critic networks, which measure money in multiples of
    `unit`.
    """

    buyers: int
    items: int
    kind: str
    demand: int | None
    unit: float
    layers: Shape

    @classmethod
    def of(cls, settings: AuctionConfig, demand: int | None, unit: float) -> Self:
        shape = {"buyers": settings.buyers, "items": settings.items}
        return cls(**shape, kind=settings.menu, demand=demand, unit=unit, layers=settings.layers)

    @cached_property
    def menu(self) -> Menu:
        return make_menu(self.kind, self.items, self.demand)

    @cached_property
    def head(self) -> PriceHead:
        return PriceHead(self.menu.basis)

    def network_spec(self, is_actor: bool) -> NetworkSpec:
        width = self.head.width if is_actor else 1
        return NetworkSpec(
            inputs={"observation": (self.items + 2 + 2 * len(FREQUENCIES),)},
            actions=width,
            outputs={"values": width},
            view_layers=self.layers,
            activation="tanh",
        )

    def features(self, buyer: np.ndarray, unsold: np.ndarray) -> np.ndarray:
        """Encode a batch of auction states as network inputs, [states, features].

        A state is given by `buyer`, the next buyer's place in the queue, and `unsold`, a bit mask
        of the items left. Both are [states]. The features say which items are left, how many, and
        how far along the queue the buyer is.
        """
        left = members(unsold, self.items)
        share = left.mean(axis=1, keepdims=True)
        # Scaled down, so that the noise in many items' weights does not add up.
        which = (left - share) * min(1.0, 5 / self.items)
        return np.concatenate([which, 4 * share - 2, self._queue[buyer]], axis=1)

    @cached_property
    def _queue(self) -> np.ndarray:
        place = np.arange(self.buyers + 1)[:, None]
        angles = (self.buyers - place) * FREQUENCIES
        waves = np.concatenate([np.sin(angles), np.cos(angles)], axis=1) * min(1, 5 / self.buyers)
        return np.concatenate([4 * place / self.buyers - 2, waves], axis=1, dtype=np.float32)

    def prices(self, actor: Network, buyer: np.ndarray, unsold: np.ndarray) -> np.ndarray:
        """Compute the prices that `actor` sets in a batch of auction states, one row per state.

        A state is given by `buyer`, the next buyer's place in the queue, and `unsold`, a bit mask
        of the items left. Both are [states]. Prices are in multiples of `self.unit`, the networks'
        unit of money.
        """
        return self.predict(actor, buyer, unsold, self.head.prices)

    def predict(
        self,
        network: Network,
        buyer: np.ndarray,
        unsold: np.ndarray,
        finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """Run `network` on a batch of auction states, and return one row of outputs per state.

        A state is given by `buyer`, the next buyer's place in the queue, and `unsold`, a bit mask
        of the items left. Both are [states]. The function `finish` post-processes the outputs, for
        example into prices. Repeated states are evaluated once.
        """
        states, back = np.unique(buyer << self.items | unsold, return_inverse=True)
        parts = np.split(states, range(ROWS_AT_ONCE, len(states), ROWS_AT_ONCE))
        inputs = (self.features(*np.divmod(part, 1 << self.items)) for part in parts)
        rows = [finish(network.predict({"observation": x})["values"]) for x in inputs]
        return np.concatenate(rows)[back]

    def sample_values(
        self, valuations: Valuations, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        """Sample `count` buyers, and return the most that each would pay for everything on sale.

        There is one row per buyer, and one column per bundle (or per item, if items are priced
        singly). Values are in multiples of `self.unit`, the networks' unit of money.
        """
        values = self.menu.sample_values(valuations, rng, count)
        values *= 1 / self.unit
        return values

    def sell(
        self,
        actor: Network,
        valuations: Valuations,
        rng: np.random.Generator,
        episodes: int,
        noise: float = 0.0,
    ) -> Iterator[Sale]:
        """Simulate `episodes` auctions side by side, and yield a `Sale` for each buyer in turn.

        `actor` sets the prices, and each buyer takes the bundle with the highest value minus price.
        `noise` is the standard deviation of Gaussian exploration noise on the prices.
        """
        unsold, value_rows = np.full(episodes, 2**self.items - 1), np.arange(episodes)[:, None]
        for buyer in range(self.buyers):
            prices = self.prices(actor, np.full(episodes, buyer), unsold)
            if noise:
                prices = np.maximum(
                    prices + noise * rng.standard_normal(prices.shape, np.float32), 0
                )
            values = self.sample_values(valuations, rng, episodes)
            chosen = self.menu.options(
                Offers(prices, unsold, values, value_rows), keep=1, reach=0.0
            )
            yield Sale(unsold, chosen.payments[:, 0, 0])
            unsold = unsold & ~chosen.bundles[:, 0, 0]


def load_seller(result: State, backend: Backend) -> tuple[Market, Network]:
    """Rebuild the `Market` and the price-setting actor network that an auction run saved.

    `result` is the dict from `AuctionLoop.export`: the market's fields and the actor's weights.
    """
    market = Market(**result["market"])
    return market, backend.network(market.network_spec(is_actor=True), result["weights"])
