"""Scores a trained auction mechanism by its mean revenue from newly sampled buyers.

The seller offers each buyer a choice of bundles of items, each at a price. Here she buys the one
that maximises her utility, whereas training smooths that choice with a softmax.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl.auctions.baselines import baselines
from marl.auctions.market import load_seller
from marl.auctions.valuations import make_valuations
from marl.errors import MarlError
from marl.evaluation.contestants import Entrant
from marl.runs.opening import OpenRun
from marl.system.progress import Progress

EPISODES, EPISODES_AT_ONCE = 200_000, 4096


class AuctionScorer:
    """Scores a trained auction by its mean revenue from newly sampled buyers.

    Two baselines are reported with it: selling each item separately, and selling all as one bundle,
    each at the best posted prices.
    """

    quick_games, careful_games = 20_000, EPISODES
    can_render = has_agents = has_model = False

    def __init__(self, run: OpenRun, seed: int, progress: bool) -> None:
        self._run, self._seed, self._progress = run, seed, progress

    def score(self, against: Sequence[Entrant], games: int | None) -> dict[str, Any]:
        if list(against) != ["random"] or self._run.changed - {"device"}:
            raise MarlError("an auction has no opponent or environment; leave those out")
        return _revenue(self._run, games, self._seed, self._progress)


def _revenue(run: OpenRun, episodes: int | None, seed: int, progress: bool) -> dict[str, Any]:
    market, actor = load_seller(run.folder.read_result(), run.load_backend())
    with run.importing():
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
