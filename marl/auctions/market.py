"""The auction as an MDP: a state is the next buyer's number and the bit mask of unsold items."""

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
    """One buyer's visit in each of many episodes: what was unsold and what she paid. [episodes]."""

    unsold: np.ndarray  # bit masks, before the visit
    payments: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Market:
    """An auction's size, kind of menu and network shape. With actor weights, it is a mechanism.

    The networks measure prices and values in multiples of `unit`.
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
        """Encode states as network inputs. `buyer` and `unsold`, [B] -> [B, features].

        The features say which items are left, how many, and how far along the queue the buyer is.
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
        """The actor's menu prices in each state, in multiples of `unit`. [B] -> [B, prices]."""
        return self.predict(actor, buyer, unsold, self.head.prices)

    def predict(
        self,
        network: Network,
        buyer: np.ndarray,
        unsold: np.ndarray,
        finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """Evaluate `network` in each state, and apply `finish` to its outputs. [B] -> [B, width].

        Repeated states are evaluated once.
        """
        states, back = np.unique(buyer << self.items | unsold, return_inverse=True)
        parts = np.split(states, range(ROWS_AT_ONCE, len(states), ROWS_AT_ONCE))
        inputs = (self.features(*np.divmod(part, 1 << self.items)) for part in parts)
        rows = [finish(network.predict({"observation": x})["values"]) for x in inputs]
        return np.concatenate(rows)[back]

    def sample_values(
        self, valuations: Valuations, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        """Sample `count` buyers' values, a row each, in multiples of `unit`."""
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
        """Play `episodes` episodes side by side, and yield a `Sale` for each buyer in turn.

        Each buyer takes her best option. `noise` is the standard deviation of noise on the prices.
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
    """The market and the actor that a run exported."""
    market = Market(**result["market"])
    return market, backend.network(market.network_spec(is_actor=True), result["weights"])
