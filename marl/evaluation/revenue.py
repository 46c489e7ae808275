"""What an auction earns when fresh buyers make hard choices."""

import math
from typing import Any

import numpy as np

from marl.auctions.baselines import baselines
from marl.auctions.market import load_seller
from marl.auctions.valuations import make_valuations
from marl.evaluation.contestants import OpenRun
from marl.system.imports import importing_for
from marl.system.progress import Progress

EPISODES, EPISODES_AT_ONCE = 200_000, 4096


def auction_revenue(
    run: OpenRun, episodes: int | None, seed: int, progress: bool
) -> dict[str, Any]:
    market, actor = load_seller(run.folder.read_result(), run.backend)
    with importing_for(run.name):
        valuations, episodes = make_valuations(run.config.auction), episodes or EPISODES
    rng, totals = np.random.default_rng([seed, 0, 1]), []  # apart from every training stream
    with Progress(progress).counting(episodes, "episodes") as move_to:
        for start in range(0, episodes, EPISODES_AT_ONCE):
            move_to(start, "")
            sales = market.sell(actor, valuations, rng, min(EPISODES_AT_ONCE, episodes - start))
            totals.append(np.sum([sale.payments for sale in sales], axis=0, dtype=float))
    revenues = np.concatenate(totals) * market.unit
    return {
        **run.heading(),
        "episodes": episodes,
        "revenue": float(revenues.mean()),
        "standard_error": float(revenues.std()) / math.sqrt(max(episodes - 1, 1)),
        "baselines": baselines(valuations, market.buyers),
    }
