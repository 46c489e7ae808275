"""The auction's losses on both backends, against the closed-form gradient."""

from functools import partial

import numpy as np
import pytest

from marl.auctions.critic import regression_batch
from marl.auctions.fpi import revenue_batch
from marl.auctions.market import Market
from marl.auctions.menus import Offers
from marl.auctions.valuations import members
from marl.core.backends import backend_function
from marl.core.models import ModelSpec
from marl.core.specs import OptimizerSpec
from tests.helpers import assert_same_weights
from tests.parity.cases import first_gradient

ITEMS, STATES, BUYERS, BETA = 4, 6, 16, 20.0


def setup(backend, kind, loss):
    market = Market(buyers=3, items=ITEMS, kind=kind, demand=None, unit=1.0, layers=(8,))
    spec = market.network_spec(is_actor=loss != "regression")
    weights = spec.initial_weights(np.random.default_rng(0))
    weights["values/bias"] += 0.15
    function = backend_function(backend.name, f"fpi:{loss}_loss")
    function = function if loss == "regression" else partial(function, head=market.head)
    return market, backend.learner(ModelSpec(spec), weights, function, OptimizerSpec())


def draw(market, network, rng):
    """A batch in which every option is kept, and what it was made from."""
    buyer, unsold = rng.integers(3, size=STATES), rng.integers(1, 2**ITEMS, size=STATES)
    prices = market.prices(network, buyer, unsold)
    values = rng.random((STATES * BUYERS, ITEMS), np.float32)
    if market.kind == "bundle":
        values = values @ members(market.menu.bundles, ITEMS).T
    rows = np.arange(len(values)).reshape(STATES, BUYERS)
    options = market.menu.options(Offers(prices, unsold, values, rows), keep=2**ITEMS, reach=100.0)
    futures = np.float32(-0.2 * np.sqrt(np.bitwise_count(options.bundles)))
    batch = revenue_batch(market.features(buyer, unsold), options, futures, BETA)
    return batch, options, futures, prices


@pytest.mark.parametrize("kind", ["bundle", "entry_fee"])
def test_smooth_revenue_and_its_gradient(backend, kind):
    market, learner = setup(backend, kind, kind)
    batch, options, futures, prices = draw(market, learner.network, np.random.default_rng(1))
    odds = np.exp(BETA * options.utilities.astype(float))
    choice, q = odds / odds.sum(-1, keepdims=True), options.payments + futures - futures[..., :1]
    revenue = (choice * q).sum(-1, keepdims=True)
    slopes = choice * (1 - BETA * (q - revenue))  # dJ / d(payment), for each option

    is_bought = options.bundles[..., None] > 0
    if kind == "bundle":
        paid = (options.bundles[..., None] == market.menu.bundles) & is_bought
    else:
        paid = np.concatenate([members(options.bundles, ITEMS), is_bought], axis=-1)
    by_price = (slopes[..., None] * paid).sum(2).mean(1)
    by_logit = -(by_price * (1 - np.exp(-market.head.sharpness * prices))).mean(0)
    expected = np.concatenate([market.menu.basis @ by_logit, market.head.own_scale * by_logit])

    assert learner.update(batch, 1e-3).loss == pytest.approx(-revenue.mean(), abs=1e-5)
    np.testing.assert_allclose(first_gradient(learner)["values/bias"], expected, atol=1e-5)


@pytest.mark.parametrize("loss", ["bundle", "entry_fee", "regression"])
def test_backends_agree_over_a_hundred_updates(backends, loss):
    kind = "bundle" if loss == "regression" else loss
    (market, first), (_, second) = (setup(backend, kind, loss) for backend in backends)
    rng = np.random.default_rng(2)
    for index in range(100):
        if loss == "regression":
            unsold = rng.integers(1, 2**ITEMS, size=STATES)
            batch = regression_batch(
                market.features(unsold % 3, unsold), unsold, rng.random(STATES)
            )
        else:
            batch = draw(market, first.network, rng)[0]
        ours, theirs = first.update(batch, 1e-3), second.update(batch, 1e-3)
        if index == 0:
            np.testing.assert_allclose(ours.errors, theirs.errors, rtol=0, atol=1e-5)
            assert_same_weights(first_gradient(first), first_gradient(second), 1e-5)
    assert_same_weights(first.network.get_weights(), second.network.get_weights(), 1e-4)


def test_the_critic_is_fitted_per_item_and_weighted_by_items(backend):
    market, learner = setup(backend, "bundle", "regression")
    learner.network.set_weights({n: 0 * x for n, x in learner.network.get_weights().items()})
    unsold = np.array([0b1, 0b111])
    batch = regression_batch(
        market.features(np.zeros(2, int), unsold), unsold, np.array([1.0, 6.0])
    )
    assert learner.update(batch, 0.0).loss == pytest.approx((1 * 1**2 + 3 * 2**2) / 4)
