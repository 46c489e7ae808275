import json
import math
from itertools import chain, combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import marl
from marl.auctions.baselines import baselines
from marl.auctions.market import Sale
from marl.auctions.menus import BundleMenu, EntryFeeMenu, Offers
from marl.auctions.rollouts import RolloutBuffer
from marl.auctions.valuations import make_valuations, members
from marl.cli import main
from marl.config.auction import AuctionConfig
from marl.errors import MarlError
from tests.helpers import stopped

QUICK = (
    "auction.episodes=64",
    "auction.actor_steps=5",
    "auction.return_fit_steps=2",
    "auction.model_fit_steps=3",
    "auction.layers=[16]",
    "steps=600",
)


def quick(*overrides, **settings):
    return marl.load_config("auction", *QUICK, *overrides, **settings)


def subsets(items):
    return chain.from_iterable(combinations(items, size) for size in range(len(items) + 1))


def dollars(rng, count, items):
    return 1000 * rng.random((count, items))


def pairs_only(rng, count, items):
    return rng.random((count, 1)) * (np.bitwise_count(np.arange(2**items)) == 2)


def wrong_shape(rng, count, items):
    return np.zeros((count, items + 1))


def revenue(train, *overrides):
    short = ("auction.buyers=1", "auction.layers=[16]", "auction.model_fit_steps=10", "steps=6000")
    config = marl.load_config("auction", *short, "learner.learning_rate.start=0.01", *overrides)
    return marl.evaluate(train(config))["revenue"]


@pytest.mark.parametrize("menu", ["bundle", "entry_fee"])
def test_one_buyer_and_two_items_reach_the_proven_optimum(train, menu):
    earned = revenue(train, "auction.items=2", f"auction.menu={menu}")
    assert earned == pytest.approx(0.5492, abs=0.005)


@pytest.mark.parametrize(
    ("items", "valuations", "best"),
    [(1, f"{__name__}:dollars", 250), (2, f"{__name__}:pairs_only", 0.25)],
)
def test_a_single_good_sells_at_half_its_top_value(train, items, valuations, best):
    earned = revenue(train, f"auction.items={items}", f"auction.valuations={valuations}")
    assert earned == pytest.approx(best, rel=0.02)


@given(st.integers(0, 10**6), st.integers(1, 7), st.booleans())
def test_the_fast_choices_equal_brute_force(seed, items, with_ties):
    rng = np.random.default_rng(seed)
    values, prices = rng.random((20, items), np.float32), rng.random((20, items + 1), np.float32)
    if with_ties:
        values, prices = np.round(values * 4) / 4, np.round(prices * 4) / 4
    unsold, rows = rng.integers(2**items, size=20), np.arange(20)[:, None]
    listed = BundleMenu(items, None)
    held = members(listed.bundles, items)
    bundle_prices = (prices[:, :-1] @ held.T + prices[:, -1:]) * (listed.bundles > 0)
    gains = np.where(listed.bundles & ~unsold[:, None], -np.inf, values @ held.T - bundle_prices)
    best = (gains + 1e-6 * held.sum(axis=1)).argmax(axis=1)  # a tie goes to the larger bundle

    for chosen in (
        EntryFeeMenu(items).options(Offers(prices, unsold, values, rows), keep=1, reach=0.0),
        listed.options(Offers(bundle_prices, unsold, values @ held.T, rows), keep=1, reach=0.0),
    ):
        np.testing.assert_array_equal(chosen.bundles.ravel(), listed.bundles[best])
        np.testing.assert_allclose(
            chosen.payments.ravel(), bundle_prices[range(20), best], atol=1e-5
        )


def test_td_lambda_returns():
    sales = [
        Sale(np.array([mask]), np.array([paid])) for mask, paid in ((7, 1.0), (3, 2.0), (1, 4.0))
    ]
    visits = RolloutBuffer(sales, lambda buyer, unsold: 10.0 * unsold, td_lambda=0.5)
    assert visits.returns.tolist() == [1 + 15 + 4.5, 2 + 5 + 2, 4]


@pytest.mark.parametrize(
    ("setting", "size", "item_wise", "grand_bundle"),
    [
        ("A", 5, 3.003757, 2.577558),
        ("B", 5, 1.802254, 1.5590),
        ("D", 5, None, 2.071),
        ("E", 10, None, 2.3448),
        ("F", 10, None, 19.635),
    ],
)
def test_baselines_match_the_known_values(setting, size, item_wise, grand_bundle):
    found = baselines(make_valuations(AuctionConfig(items=size, valuations=setting)), size)
    assert found["item_wise"] == pytest.approx(item_wise, abs=1e-5)
    assert found["grand_bundle"] == pytest.approx(grand_bundle, rel=1e-3)


@pytest.mark.parametrize(
    "options", [*(f"valuations={letter}" for letter in "ABCDEF"), "menu=entry_fee"]
)
def test_menus_are_never_negative_and_offer_nothing_sold(train, options):
    mechanism = marl.auctions.load_mechanism(train(quick("auction.items=4", f"auction.{options}")))
    largest = {"valuations=C": 1, "valuations=D": 3}.get(options, 4)
    for unsold in subsets(range(4)):
        for bundle in subsets(range(4)):
            price = mechanism.price(2, unsold, bundle)
            is_offered = set(bundle) <= set(unsold) and len(bundle) <= largest
            assert price >= 0
            assert (math.isfinite(price), price == 0) == (is_offered, not bundle)


@pytest.mark.parametrize("menu", ["bundle", "entry_fee"])
def test_a_mechanism_can_be_read_and_applied(train, menu):
    mechanism = marl.auctions.load_mechanism(train(quick(f"auction.menu={menu}")), "tensorflow")
    listing, price = mechanism.menu(0, {1, 3}), mechanism.price(0, {1, 3}, {3})
    if menu == "bundle":
        assert set(listing["bundles"]) == {(1,), (3,), (1, 3)}
        assert listing["bundles"][3,] == price
    else:
        assert listing["entry_fee"] + listing["item_prices"][3] == pytest.approx(price)
    assert mechanism.choose(0, {1, 3}, [9, -9, 9, 9, 9]) == ((3,), pytest.approx(price))
    with pytest.raises(MarlError, match="buyers are numbered from 0 to 4"):
        mechanism.price(5, {1}, {1})
    with pytest.raises(MarlError, match="items are numbered from 0 to 4"):
        mechanism.price(0, {5}, set())


def test_the_largest_market_runs(train):
    size = ("auction.buyers=50", "auction.items=50", "auction.menu=entry_fee", "auction.samples=4")
    mechanism = marl.auctions.load_mechanism(train(quick(*size)))
    assert mechanism.choose(49, range(50), [0] * 49 + [9])[0] == (49,)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("auction.items=30", "auction.menu=entry_fee"),
        ("auction.menu=entry_fee auction.valuations=E", "needs additive"),
        (f"auction.menu=entry_fee auction.valuations={__name__}:pairs_only", "needs additive"),
        (f"auction.valuations={__name__}:wrong_shape", "must return finite values"),
        ("auction.valuations=aditive", "did you mean 'additive'"),
        ("learner.gamma=0.5", "'gamma' has no effect unless the algorithm plays a game"),
        ("algorithm=mfq", "'auction' has no effect"),
    ],
)
def test_refusals(train, overrides, message):
    with pytest.raises(MarlError, match=message):
        train(quick(*overrides.split()))


def test_a_stopped_auction_resumes_exactly(train, tmp_path, backend_name):
    config = quick(backend=backend_name)
    runs = marl.resume(stopped(config, tmp_path / "stopped"), progress=False), train(config)
    first, second = (marl.auctions.load_mechanism(run).menu(0, range(5)) for run in runs)
    assert first == second


def test_the_command_line(capsys, tmp_path):
    run = str(tmp_path / "run")
    assert main(["train", "auction", *QUICK, "--out", run]) == 0
    assert "item-wise pricing earns 3.004" in capsys.readouterr().out
    assert main(["evaluate", run, "--games", "1000", "--json"]) == 0
    assert 0 < json.loads(capsys.readouterr().out)["standard_error"] < 0.05
    assert main(["render", run, "--out", str(tmp_path / "a.gif")]) == 2
    with pytest.raises(MarlError, match="is an auction"):
        marl.load_policy(run)
