"""Distributions of what buyers would pay for bundles. A bundle is a bit mask over the items."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marl.config.auction import AuctionConfig
from marl.errors import MarlError, blaming
from marl.system.trust import import_part

Sampler = Callable[[np.random.Generator, int, int], np.ndarray]


def members(bundles: np.ndarray, items: int) -> np.ndarray:
    """Expand bit masks of items into vectors with 1 for each item in the bundle, and 0 elsewhere.

    `items` is the number of items in the auction, and the length of the result's new last axis.
    """
    return ((bundles[..., None] >> np.arange(items)) & 1).astype(np.float32)


@dataclass(frozen=True)
class Valuations:
    """A distribution of buyers' values for bundles of items.

    To a buyer, a bundle is worth the sum of her values for its `demand` best items, or for all of
    them if `demand` is None. `item_values` samples those values. `bundle_terms`, if given, samples
    an extra amount for each whole bundle, such as a synergy between its items.
    """

    items: int
    item_values: Callable[[np.random.Generator, int], np.ndarray] | None = None
    bundle_terms: Callable[[np.random.Generator, int, np.ndarray], np.ndarray] | None = None
    demand: int | None = None
    uniform_tops: np.ndarray | None = None  # if item values are U[0, top]

    @property
    def is_additive(self) -> bool:
        return self.bundle_terms is None and self.demand is None

    def of_items(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Sample `count` buyers, and return each one's value for each item, [count, items]."""
        if self.item_values is None:
            return np.zeros((count, self.items), np.float32)
        return self.item_values(rng, count)

    def of_bundles(self, rng: np.random.Generator, count: int, bundles: np.ndarray) -> np.ndarray:
        """Sample `count` buyers, and return each one's value for each bundle, [count, bundles].

        Each entry of `bundles` is a set of items, given as a bit mask.
        """
        held, items = members(bundles, self.items), self.of_items(rng, count)
        values = items @ held.T
        if self.demand:
            for column in np.flatnonzero(held.sum(axis=1) > self.demand):
                values[:, column] = np.sort(items * held[column])[:, -self.demand :].sum(axis=1)
        if self.bundle_terms:
            values += self.bundle_terms(rng, count, bundles)
        return values


def make_valuations(config: AuctionConfig) -> Valuations:
    """Make the distribution of buyers' values that `config.valuations` names.

    The name is a built-in one, such as "additive", or the user's sampler as `module:function`.
    """
    name, items = config.valuations, config.items
    if ":" in name:
        return _from_sampler(name, items)

    def uniform(rng: np.random.Generator, count: int, width: int = items) -> np.ndarray:
        return rng.random((count, width), np.float32)

    def root_size(rng: np.random.Generator, count: int, bundles: np.ndarray) -> np.ndarray:
        return uniform(rng, count, len(bundles)) * np.sqrt(members(bundles, items).sum(axis=1))

    def synergy(rng: np.random.Generator, count: int, bundles: np.ndarray) -> np.ndarray:
        return (2 * uniform(rng, count, len(bundles)) - 1) * members(bundles, items).sum(axis=1)

    rising = np.arange(1, items + 1, dtype=np.float32) / items
    return {
        "additive": Valuations(items, uniform, uniform_tops=np.ones(items)),
        "asymmetric": Valuations(
            items, lambda rng, n: uniform(rng, n) * rising, uniform_tops=rising
        ),
        "unit_demand": Valuations(items, uniform, demand=1),
        "three_demand": Valuations(items, uniform, demand=3),
        "subset": Valuations(items, bundle_terms=root_size),
        "complements": Valuations(items, lambda rng, n: 1 + uniform(rng, n), synergy),
    }[name]


def _from_sampler(name: str, items: int) -> Valuations:
    """Make a distribution of buyers' values from a sampling function that the user wrote.

    `name` is the function's `module:function`, and it is called as `sampler(rng, count, items)`. It
    must return `count` buyers' values for each item, [count, items], or for every possible bundle
    of items, [count, 2**items].
    """
    sampler: Sampler = import_part(name, "auction.valuations")

    def sample(rng: np.random.Generator, count: int) -> np.ndarray:
        with blaming(name):
            values = np.array(sampler(rng, count, items), np.float32)
        if values.shape not in ((count, items), (count, 2**items)) or not np.isfinite(values).all():
            raise MarlError(
                f"{name} must return finite values, [count, items] or [count, 2**items]"
            )
        return values

    if sample(np.random.default_rng(0), 2).shape[1] == items:
        return Valuations(items, sample)
    return Valuations(
        items,
        bundle_terms=lambda rng, count, bundles: sample(rng, count)[:, bundles] * (bundles > 0),
    )
