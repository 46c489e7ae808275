"""Menus, which are the price lists that a seller shows buyers, and how buyers choose from them.

A menu has either a price for every bundle of items, or a price per item plus an entry fee.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from marl.auctions.valuations import Valuations, members
from marl.core.batches import Batch
from marl.errors import MarlError
from marl.system.jit import jit, jit_inline

INITIAL_ITEM_PRICE = 0.15  # low, since an option that nobody takes gives no gradient


class Offers(NamedTuple):
    """A batch of auction states, with the seller's prices and some sampled buyers for each.

    `prices` has one row of prices per state, and `unsold` one bit mask of the items left. `values`
    is a pool of buyers' valuations, with one buyer per row. `buyers`, [states, buyers per state],
    holds the row numbers of the buyers who shop in each state.
    """

    prices: np.ndarray
    unsold: np.ndarray
    values: np.ndarray
    buyers: np.ndarray  # [B, L] rows of `values`


@dataclass(frozen=True)
class Options:
    """Each buyer's few favourite bundles of items, best first by utility (value minus price).

    The arrays are [auction states, sampled buyers per state, bundles kept per buyer].
    """

    bundles: np.ndarray
    utilities: np.ndarray  # -inf where she has fewer than K options within `reach` of her best
    payments: np.ndarray
    lookup: Batch  # what a backend needs to find the payments among the prices


class Menu(Protocol):
    """The interface of a menu, which is a seller's scheme for pricing bundles of items.

    One scheme has a price for every bundle, and another has item prices plus an entry fee. Given
    the prices, a menu computes what a bundle costs and which bundles buyers like best.
    """

    basis: np.ndarray  # [shared terms, prices]: see PriceHead
    initial_terms: np.ndarray

    def sample_values(
        self, valuations: Valuations, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        """Sample `count` buyers, and return the most that each would pay for everything on sale.

        There is one row per buyer, and one column per bundle (or per item, if items are priced
        singly).
        """

    def options(self, offers: Offers, keep: int, reach: float) -> Options:
        """Find each buyer's `keep` best bundles by utility, which is value minus price.

        A bundle whose utility is more than `reach` below her best is left out, and unfilled places
        have utility -inf. A tie goes to the larger bundle.
        """

    def price(self, prices: np.ndarray, bundle: int) -> float:
        """Return what a buyer pays for `bundle`, a non-empty set of items given as a bit mask.

        `prices` is the vector of prices that the seller has set for this buyer.
        """

    def listing(self, prices: np.ndarray, unsold: int) -> dict[str, Any]: ...


def make_menu(kind: str, items: int, demand: int | None) -> Menu:
    return BundleMenu(items, demand) if kind == "bundle" else EntryFeeMenu(items)


def item_numbers(bundle: int) -> tuple[int, ...]:
    return tuple(item for item in range(bundle.bit_length()) if bundle >> item & 1)


class BundleMenu:
    """A seller's price list with a separate price for each bundle of items.

    The empty bundle is listed first. The constructor's `demand` argument is the size of the largest
    bundle, or None for no limit.
    """

    def __init__(self, items: int, demand: int | None) -> None:
        listed = (bundle for bundle in range(2**items) if bundle.bit_count() <= (demand or items))
        self.bundles = np.array(sorted(listed, key=int.bit_count))
        held = members(self.bundles, items)
        sizes = held.sum(axis=1) == np.arange(1, items + 1)[:, None]
        self.basis = np.concatenate([held.T, sizes], dtype=np.float32)
        self.initial_terms = np.repeat([INITIAL_ITEM_PRICE, 0.0], items)

    def sample_values(
        self, valuations: Valuations, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        return valuations.of_bundles(rng, count, self.bundles)

    def options(self, offers: Offers, keep: int, reach: float) -> Options:
        places, utilities = _best_bundles(self.bundles, offers, keep, reach)
        payments = offers.prices[np.arange(len(places))[:, None, None], places] * (places > 0)
        return Options(self.bundles[places], utilities, payments, {"option": places})

    def price(self, prices: np.ndarray, bundle: int) -> float:
        return float(prices[self.bundles == bundle].min(initial=np.inf))

    def listing(self, prices: np.ndarray, unsold: int) -> dict[str, Any]:
        pairs = zip(self.bundles[1:].tolist(), prices[1:].tolist(), strict=True)
        return {"bundles": {item_numbers(b): price for b, price in pairs if not b & ~unsold}}


class EntryFeeMenu:
    """A seller's price list with a price per item, plus an entry fee paid once with any purchase.

    Its price vector holds the item prices, followed by the fee.
    """

    def __init__(self, items: int) -> None:
        is_item = np.arange(items + 1) < items
        self.basis = np.array([is_item, ~is_item], np.float32)
        self.initial_terms = np.array([INITIAL_ITEM_PRICE, 0.0])

    def sample_values(
        self, valuations: Valuations, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        if not valuations.is_additive:
            raise MarlError("an entry-fee menu needs additive valuations: one value for each item")
        return valuations.of_items(rng, count)

    def options(self, offers: Offers, keep: int, reach: float) -> Options:
        ranking, lengths, utilities, bundles, payments = _best_prefixes(offers, keep, reach)
        return Options(bundles, utilities, payments, {"option": lengths, "ranking": ranking})

    def price(self, prices: np.ndarray, bundle: int) -> float:
        return float(prices[-1] + prices[list(item_numbers(bundle))].sum())

    def listing(self, prices: np.ndarray, unsold: int) -> dict[str, Any]:
        items = {item: float(prices[item]) for item in item_numbers(unsold)}
        return {"entry_fee": float(prices[-1]), "item_prices": items}


@jit_inline
def _insert(scores: np.ndarray, labels: np.ndarray, last: int, score: float, label: int) -> None:
    """Insert `score` and `label` into parallel arrays that are sorted by descending score.

    The new entry goes after any equal scores, and the entry at index `last` is lost.
    """
    while last > 0 and scores[last - 1] < score:
        scores[last], labels[last] = scores[last - 1], labels[last - 1]
        last -= 1
    scores[last], labels[last] = score, label


@jit
def _best_bundles(
    bundles: np.ndarray, offers: Offers, keep: int, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find each buyer's `keep` best bundles by utility, which is value minus price.

    Returns their indices in `bundles` (the menu's bit masks) and their utilities, each
    [states, buyers, keep]. A bundle more than `reach` below her best is left out, and unfilled
    places have utility -inf.
    """
    prices, unsold, values, buyers = offers
    places = np.zeros((*buyers.shape, keep), np.int32)
    utilities = np.full(places.shape, -np.inf, np.float32)
    offered, asked = np.empty(len(bundles), np.uint32), np.empty(len(bundles), np.float32)
    gains = np.empty_like(asked)
    for state in range(len(buyers)):
        count = 0
        for place in range(len(bundles) - 1, -1, -1):
            offered[count], asked[count] = place, prices[state, place] * (place > 0)
            count += bundles[place] & ~unsold[state] == 0
        for sample in range(buyers.shape[1]):
            row, best = values[buyers[state, sample]], np.float32(0)
            for index in range(count):
                gains[index] = row[offered[index]] - asked[index]
                best = max(best, gains[index])
            kept, labels = utilities[state, sample], places[state, sample]
            for index in range(count):
                if gains[index] >= best - reach and gains[index] > kept[-1]:
                    _insert(kept, labels, keep - 1, gains[index], offered[index])
    return places, utilities


@jit
def _best_prefixes(
    offers: Offers, keep: int, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Find each buyer's `keep` best bundles, when a bundle costs its items' prices plus a fee.

    Items are ranked by value minus price, so that the best bundle of n items is the top n. A bundle
    whose utility is more than `reach` below her best is left out. Returns the ranking,
    [states, buyers, items], and then the bundles' sizes, utilities, bit masks and payments, each
    [states, buyers, keep].
    """
    prices, unsold, values, buyers = offers
    items, shape = values.shape[1], (*buyers.shape, keep)
    ranking, lengths = np.zeros((*buyers.shape, items), np.int32), np.zeros(shape, np.int32)
    utilities = np.full(shape, -np.inf, np.float32)
    bundles, payments = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    gains, totals = np.empty(items, np.float32), np.zeros(items + 1, np.float32)
    for state in range(len(buyers)):
        price = prices[state]
        for sample in range(buyers.shape[1]):
            row, order, count = values[buyers[state, sample]], ranking[state, sample], 0
            for item in range(items):
                if (row[item] - price[item] >= -reach) & (unsold[state] >> item & 1):
                    _insert(gains, order, count, row[item] - price[item], item)
                    count += 1
            for rank in range(count):
                totals[rank + 1] = (totals[rank] if rank else -price[-1]) + gains[rank]
            floor, kept = totals[: count + 1].max() - reach, utilities[state, sample]
            for length in range(count, -1, -1):
                if totals[length] >= floor and totals[length] > kept[-1]:
                    _insert(kept, lengths[state, sample], keep - 1, totals[length], length)
            for option in range(keep):
                for rank in range(lengths[state, sample, option]):
                    bundles[state, sample, option] |= 1 << order[rank]
                    payments[state, sample, option] += price[order[rank]] + price[-1] * (rank == 0)
    return ranking, lengths, utilities, bundles, payments
