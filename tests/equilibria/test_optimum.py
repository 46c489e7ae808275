"""`marl.solve` for an optimum, its charges, and runs placed between it and the equilibrium."""

import numpy as np
import pytest

import marl
from experiments.mfglib_answers import GAMES
from marl.envs import Epidemic, LinearQuadratic
from marl.envs.games.model import Model
from marl.equilibria.charges import marginal_charging
from marl.equilibria.solver import price_of_anarchy
from marl.runs.folder import RunFolder
from tests.cli.test_commands import run_cli
from tests.games.modelled import Convention, Corridor, Outbreak, TwoClasses, solved
from tests.helpers import small_omd


def outbreak_returns(first, second):
    """If those shares of the susceptible go out in steps 0 and 1. All else is best left alone."""
    healthy, total = 0.7, 0
    for out in (first, second, 1):
        ill = 1 - healthy
        total = total - 0.8 * healthy * (1 - out) - 2 * ill
        healthy = healthy - 3 * (healthy * out) ** 2 * ill + 0.2 * ill
    return total


def test_the_optimum_is_what_a_brute_force_search_finds(tmp_path):
    grid = np.linspace(0, 1, 1001)
    returns = outbreak_returns(grid[:, None], grid)
    best = grid[list(np.unravel_index(returns.argmax(), returns.shape))]
    assert 0 < best.min() < best.max() < 1
    run, solution = solved(Outbreak, tmp_path, goal="optimum")
    assert solution["converged"]
    assert not solution["is_global"]
    assert solution["return"] == pytest.approx(returns.max(), abs=1e-6)
    assert marl.flows(run, Outbreak)["policy"][:2, 0, 0] == pytest.approx(best, abs=2e-3)
    selfish = solved(Outbreak, tmp_path)[1]["return"]
    assert solution["price_of_anarchy"] == pytest.approx(selfish / returns.max(), abs=1e-5)
    assert solution["price_of_anarchy"] > 1.01


@pytest.mark.parametrize("game", [Outbreak, TwoClasses])
def test_under_its_charges_the_optimum_is_an_equilibrium(tmp_path, game):
    run, solution = solved(game, tmp_path, goal="optimum")
    charges = marl.flows(run, game)["charges"]

    class Charged(game):
        def rewards(self, time, crowd):
            return super().rewards(time, crowd) - charges[time]

    assert solution["exploitability"] > 0.01
    assert marl.exploit(run, env=Charged)["exploitability"] < 1e-5
    assert "charges" not in marl.flows(solved(game, tmp_path)[0], game)


def test_charges_by_hand(tmp_path):
    # With x of all as cars on the first road, the cost is (x + 0.2)(x + 0.6) + (0.8 - x)², which
    # is least at 0.2. One more there costs 0.2 cars 1 and 0.2 lorries 3, and elsewhere 0.6 cars 1.
    flows = marl.flows(solved(TwoClasses, tmp_path, goal="optimum")[0], TwoClasses)
    assert flows["crowd"][0, 0] == pytest.approx([0.2, 0.6], abs=1e-5)
    assert flows["charges"][0] == pytest.approx(np.array([[0.8, 0.6], [0.8, 0]]), abs=1e-5)


def test_several_starts_find_the_better_of_two_optima(tmp_path):
    one, several = (
        solved(Convention, tmp_path, *overrides, goal="optimum")[1]
        for overrides in (["options.starts=2"], [])
    )
    assert (one["return"], several["return"]) == pytest.approx((1, 2), abs=1e-5)
    assert len(several["starts"]) == 8
    assert (min(several["starts"]), max(several["starts"])) == pytest.approx((1, 2), abs=1e-5)


@pytest.mark.parametrize("name", sorted(GAMES.keys() - {"left_right"}))
def test_the_standard_games_externalities_match_finite_differences(name):
    game, rng = GAMES[name](1, horizon=2), np.random.default_rng(0)
    twin = type("Twin", (GAMES[name],), {"rewards": GAMES[name].rewards})(1, horizon=2)
    crowd = rng.dirichlet(np.ones(game.places * game.actions)).reshape(game.places, -1)
    for time, values in enumerate([rng.normal(size=game.places), np.zeros(game.places)]):
        given, found = (
            marginal_charging(x)(x, time, crowd, values) for x in map(Model, (game, twin))
        )
        np.testing.assert_allclose(given, found, atol=1e-4)
        assert not np.array_equal(given, found) or not given.any()


class InSinglePrecision(Outbreak):
    def moves(self, time, crowd):
        return super().moves(time, crowd.astype(np.float32)).astype(np.float32).astype(float)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_a_model_in_float32_gets_its_optimum(tmp_path):
    rough, fine = (
        solved(game, tmp_path, "options.starts=1", "steps=150", goal="optimum")[1]["return"]
        for game in (InSinglePrecision, Outbreak)
    )
    assert rough == pytest.approx(fine, abs=1e-4)


def test_a_start_at_the_minimum_is_left(tmp_path):
    game = type("Herd", (Convention,), {"rewards": lambda _, time, crowd: crowd})
    _, solution = solved(game, tmp_path, "options.starts=2", goal="optimum")
    assert solution["return"] == pytest.approx(1)


def test_more_steps_lead_to_the_same_optimum_and_price(tmp_path):
    short = "env.kwargs.horizon=8", "options.starts=3"
    with pytest.warns(UserWarning, match="not converged"):
        run, cut = solved("epidemic", tmp_path, *short, "steps=4", goal="optimum")
    assert "price_of_anarchy" not in cut
    marl.resume(run, steps=6000, progress=False)
    assert RunFolder(run).read_solution() == solved("epidemic", tmp_path, *short, goal="optimum")[1]


class Unaware(Convention):
    has_concave_return = True

    def rewards(self, time, crowd):
        return 1000 + np.array([[-1, -crowd[0, 1]]])

    def externalities(self, time, crowd, values):
        return 0 * crowd


class UnawareOfAJam(Unaware):
    """The jam forms only in a crowd that is far from a random one."""

    actions = 8

    def rewards(self, time, crowd):
        return np.array([[-10 * max(crowd[0, 0] - 0.6, 0), *[-1] * 7]])

    externalities = Unaware.externalities


class Flipped(Epidemic):
    def externalities(self, time, crowd, values):
        return -super().externalities(time, crowd, values)


class Halved(LinearQuadratic):
    def externalities(self, time, crowd, values):
        return super().externalities(time, crowd, values) / 2


@pytest.mark.parametrize(
    ("game", "overrides", "words"),
    [
        (Unaware, [], "Unaware.externalities is not the derivative"),
        (UnawareOfAJam, [], "Jam.externalities is not the derivative"),
        (Flipped, [], "Flipped.externalities is not the derivative"),
        (Halved, [], "Halved.externalities is not the derivative"),
        (Corridor, ["env.kwargs.places=5000"], "has 30,000; for its optimum, define Corridor.ext"),
        (Outbreak, ["options.goal=best"], "goal"),
    ],
)
def test_an_optimum_that_cannot_be_trusted_is_refused(tmp_path, game, overrides, words):
    with pytest.raises(marl.MarlError, match=words):
        solved(game, tmp_path, "options.goal=optimum", *overrides)


def test_the_price_of_anarchy_is_a_ratio_of_costs_or_of_gains():
    assert [price_of_anarchy(*x) for x in ((-4, -3), (2, 3), (-1, 1), (0, 1))] == [
        4 / 3,
        3 / 2,
        None,
        None,
    ]


def test_a_learned_run_is_placed_between_the_two(tmp_path, train, capsys):
    short = "env.kwargs.horizon=8"
    best, solution = solved("epidemic", tmp_path, short, "options.starts=3", goal="optimum")
    selfish, learned = solved("epidemic", tmp_path, short)[0], train(small_omd("epidemic", short))
    ends = [marl.exploit(run, optimum=best)["efficiency"] for run in (selfish, best)]
    assert ends == pytest.approx([0, 1], abs=1e-6)
    placed, low = marl.exploit(learned, optimum=best), solution["equilibrium"]["return"]
    assert placed["efficiency"] == pytest.approx(
        (placed["return"] - low) / (solution["return"] - low)
    )
    assert "0% of the way" in run_cli(capsys, "exploit", selfish, "--optimum", best).out
    assert marl.flows(learned)["crowd"].sum(axis=(1, 2)) == pytest.approx(np.ones(8))
    with pytest.raises(marl.MarlError, match="no finished run of `marl solve --goal optimum`"):
        marl.exploit(learned, optimum=selfish)
    with pytest.raises(marl.MarlError, match="another game"):
        marl.exploit(solved("left-right", tmp_path)[0], optimum=best)
