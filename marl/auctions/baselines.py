"""Baseline revenues from posted prices: for each item separately, or for all as one bundle."""

import numpy as np

from marl.auctions.valuations import Valuations

SAMPLES, SAMPLES_AT_ONCE, QUANTILES = 2**20, 2**13, 2**13


def baselines(valuations: Valuations, buyers: int) -> dict[str, float | None]:
    """Compute the expected revenue of two simple ways to sell, each at its best posted prices.

    In the returned dict, "item_wise" sells each item separately, and "grand_bundle" sells all items
    as one bundle. "item_wise" is None unless a buyer's value for a bundle is the sum of her values
    for its items, since only then is its optimum simple to find.
    """
    rng, everything = np.random.default_rng(0), np.array([2**valuations.items - 1])
    chunks = range(SAMPLES // SAMPLES_AT_ONCE)
    wholes = np.concatenate(
        [valuations.of_bundles(rng, SAMPLES_AT_ONCE, everything) for _ in chunks]
    )
    item_wise = None
    if valuations.uniform_tops is not None:
        grid = np.arange(QUANTILES) / QUANTILES
        item_wise = float(valuations.uniform_tops.sum()) * posted_price_revenue(grid, buyers)
    elif valuations.is_additive:
        columns = valuations.of_items(rng, SAMPLES // 4).T
        item_wise = sum(posted_price_revenue(column, buyers) for column in columns)
    return {"item_wise": item_wise, "grand_bundle": posted_price_revenue(wholes[:, 0], buyers)}


def posted_price_revenue(values: np.ndarray, buyers: int) -> float:
    """The expected revenue from offering one good to `buyers` buyers in turn, at the best prices.

    It is found by backward induction. `values`, [N], are samples of a buyer's value for the good.
    """
    prices = np.sort(values)[:: max(1, len(values) // QUANTILES)].astype(float)
    accepting, revenue = 1 - np.arange(len(prices)) / len(prices), 0.0
    for _ in range(buyers):
        revenue += max(0.0, float(((prices - revenue) * accepting).max()))
    return revenue
