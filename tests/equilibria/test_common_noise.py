"""Games with common noise: the simulator, the exact judge, the solver, and asking a policy."""

from itertools import product

import numpy as np
import pytest
import yaml
from PIL import Image

import marl
from marl.algorithms import MeanFieldActorCritic, StructuralMirrorDescent
from marl.envs import ClosingBar, Commute, Epidemic, SystemicRisk, Variant
from marl.envs.games.model import Model
from marl.equilibria.baselines import NoiseBaseline
from marl.equilibria.charges import marginal_charging
from marl.equilibria.exact import judge, uniform_play
from marl.equilibria.histories import all_histories, count_nodes, sampled_histories
from marl.equilibria.passes import back_up, push_forward
from marl.runs.folder import RunFolder
from marl.sweeps.grid import plan
from tests.cli.test_commands import run_cli
from tests.games.modelled import Weather, solved
from tests.helpers import assert_same_run, small_omd, stopped
from tests.onnx.test_export import Exported

WEATHER = "tests.games.modelled:Weather"
HISTORIES = list(product(range(2), repeat=3))
SOFTLY = {"overrides": "play.temperature=1"}
BRIEF = (
    "steps=120",
    "options.updates=2",
    "learner.batch_size=64",
    "learner.learning_rate.start=0.01",
)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A barely trained policy that reads the crowd."""
    config = small_omd(WEATHER, "learner.learning_rate=0.05")
    return marl.train(config, tmp_path_factory.mktemp("weather") / "run", progress=False)


def by_brute_force(game, policy):
    """The return of `policy(history so far, crowd)`, and of the best plan by history."""
    prefixes = sorted({h[: n + 1] for h in HISTORIES for n in range(3)})
    plans = np.array(list(product(range(2), repeat=3 * 2)))
    earned, best = 0, 0
    for first in range(2):
        # The last step's choice is best made greedily, so plans cover the three earlier histories.
        early = [prefix for prefix in prefixes if prefix[0] == first and len(prefix) < 3]
        totals = np.zeros(len(plans))
        for history in (h for h in HISTORIES if h[0] == first):
            steps = (game.noise_moves(t)[history[t]][history[t + 1]] for t in range(2))
            probability = game.noise_start()[first] * np.prod(list(steps))
            shares = np.array(game.start(first))
            deviators = np.tile(shares, (len(plans), 1))
            for time, noise in enumerate(history):
                crowd = shares[:, None] * policy(history[: time + 1], shares)
                rewards = np.where(game.legal(time, noise), game.rewards(time, crowd, noise), -1e9)
                moves = game.moves(time, crowd, noise)
                earned += probability * (crowd * rewards).sum()
                at = 2 * early.index(history[: time + 1]) if time < 2 else 0
                chosen = (
                    plans[:, at : at + 2]
                    if time < 2
                    else np.tile(rewards.argmax(1), (len(plans), 1))
                )
                totals += probability * (deviators * rewards[[0, 1], chosen]).sum(axis=1)
                deviators = np.einsum("kp,kpq->kq", deviators, moves[[0, 1], chosen])
                shares = np.tensordot(crowd, moves)
        best += totals.max()
    return earned, best


def test_the_judge_equals_a_search_over_history_dependent_deviations(learned):
    def policy(history, shares):
        return marl.policy_at(learned, [0, 1], len(history) - 1, shares, history[-1])

    earned, best = by_brute_force(Weather(1), policy)
    found = marl.exploit(learned)
    assert found["method"] == "exact"
    assert best - earned > 0.05
    assert (found["return"], found["exploitability"]) == pytest.approx(
        (earned, best - earned), abs=1e-6
    )
    populations = found["populations"].values()
    assert [each["share"] for each in populations] == pytest.approx([0.62, 0.38])
    assert sum(x["share"] * x["return"] for x in populations) == pytest.approx(earned, abs=1e-6)


class OneNoise(marl.CommonNoiseGame):
    places, actions, horizon, noises = 2, 2, 50, 1

    def start(self, noise):
        return Epidemic.start(self)

    def moves(self, time, crowd, noise):
        return Epidemic.moves(self, time, crowd)

    def rewards(self, time, crowd, noise):
        return Epidemic.rewards(self, time, crowd)


def test_with_one_noise_it_is_the_judge_without_noise():
    policy = np.random.default_rng(0).dirichlet([1, 1], (50, 2))
    models = Model(OneNoise(1)), Model(Epidemic(1))
    first, second = (judge(x, lambda time, *_: policy[time], all_histories(x)) for x in models)
    assert first == second
    assert first.exploitability > 1


def test_a_simulated_crowd_of_any_size_earns_what_the_judge_says(learned):
    many = ["env.kwargs.agents=2000", "env.games=20"]
    (result,) = marl.evaluate(learned, games=300, overrides=many, agent_returns=False)["results"]
    low, high = np.array(result["teams"]["agent"]["interval"]) / 2000
    assert high - low < 0.25
    assert low - 0.03 < marl.exploit(learned)["return"] < high + 0.03


def test_sampled_histories_and_their_baseline_are_unbiased():
    dry_at_first = type("Dry", (Weather,), {"noise_start": marl.CommonNoiseGame.noise_start})
    model, rng = Model(dry_at_first(1)), np.random.default_rng(0)
    whole = all_histories(model)
    assert count_nodes(model) == len(whole) == 7
    baseline, exact = NoiseBaseline(model), judge(model, uniform_play(model), whole).policy

    def estimate(uses_baseline):
        tree = sampled_histories(model, 2, rng)
        flow, offsets = push_forward(model, uniform_play(model), tree), baseline.offsets(tree)
        stages = back_up(model, flow, offsets=offsets * uses_baseline)
        values = np.array([stage.values for stage in stages])[::-1]
        baseline.update(tree, values)
        roots = tree.levels[0]
        return tree.probabilities[roots] @ (flow.shares[roots] * values[roots]).sum(axis=1)

    plain, steadied = (np.array([estimate(x) for _ in range(300)]) for x in (False, True))
    for found in (plain, steadied):
        assert abs(found.mean() - exact) < 3 * found.std() / 300**0.5
    assert steadied.std() < 0.8 * plain.std()


def test_flows_follow_one_history(learned):
    rainy, dry = (marl.flows(learned, noise=history) for history in ([0, 1, 1], [0, 0, 1]))
    assert rainy.keys() == {"crowd", "policy", "best_response"}
    assert rainy["crowd"][0].sum(axis=1) == pytest.approx([0.9, 0.1])
    np.testing.assert_array_equal(rainy["crowd"][0], dry["crowd"][0])  # nobody sees the future
    assert rainy["policy"][1, 1].tolist() == [1, 0]
    moved = np.tensordot(rainy["crowd"][1], Weather(1).moves(1, rainy["crowd"][1], 1))
    assert rainy["crowd"][2].sum(axis=1) == pytest.approx(moved)
    # At the same step and noise, the policy differs only by the crowd that it reads.
    assert np.abs(rainy["policy"][2] - dry["policy"][2]).max() > 1e-5
    for noise, words in (
        (None, "give its history"),
        ([0, 1], "each of the game's 3"),
        ([0, 2, 0], "0 to 1"),
    ):
        with pytest.raises(marl.MarlError, match=words):
            marl.flows(learned, noise=noise)


def test_the_distribution_is_the_default_input_and_is_exported(learned, tmp_path):
    assert RunFolder(learned).read_config().mean_action.estimator == "distribution"
    crowd, seen = np.float32([[0.25, 0.75]] * 2), np.float32(Weather(1).observations(2, 1))
    odds = np.exp(Exported(learned, tmp_path)(observation=seen, mean_action=crowd)["logits"])
    asked = marl.policy_at(learned, [0, 1], time=2, crowd=[1, 3], noise=1)
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), asked, atol=1e-6)
    played = {"agent": {"observation": seen[None, [0, 1, 1, 1]]}}
    np.testing.assert_allclose(
        marl.load_policy(learned).probabilities(played)["agent"][0, :2], asked, atol=1e-6
    )
    assert marl.policy_at(learned, 1, 2, [1, 3], 1).tolist() == asked[1].tolist()


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"place": 0}, "reads the crowd, so give crowd"),
        ({"place": 2, "crowd": [1, 1]}, "place must be a whole number from 0 to 1"),
        ({"place": 0, "time": 0.5, "crowd": [1, 1]}, "time must be"),
        ({"place": 0, "crowd": [1, -1]}, "crowd must be 2 shares or counts"),
    ],
)
def test_a_question_that_lacks_something_is_refused(learned, question, words):
    with pytest.raises(marl.MarlError, match=words):
        marl.policy_at(learned, **question)


def test_an_estimator_that_is_named_stays_however_it_is_named(train, tmp_path):
    blind = train(small_omd(WEATHER, "mean_action.estimator=mean", steps=100))
    assert marl.policy_at(blind, 0, 1, mean_action=[1, 0]).sum() == pytest.approx(1)
    (file := tmp_path / "blind.yaml").write_text(
        f"env.id: {WEATHER}\nfor_algorithm: {{omd: {{mean_action.estimator: mean}}}}"
    )
    built = marl.Config(env={"id": WEATHER}, mean_action={"estimator": "mean"})
    for source in (RunFolder(blind).read_config(), file, built):
        assert plan(source, {}, 1, tmp_path)[0].config.mean_action.estimator == "mean"


def weather(games, agents) -> marl.BatchedEnv:
    return Weather(games, agents)


@pytest.mark.parametrize(
    ("game", "algorithm"),
    [(WEATHER, None), (WEATHER, "mfq"), (WEATHER, "mfppo"), (f"{__name__}:weather", "mfac")],
)
def test_every_learner_with_a_mean_field_reads_the_crowd(train, tmp_path, game, algorithm):
    named = {"algorithm": algorithm} if algorithm else {}
    config = marl.load_config(f"env.id={game}", "env.kwargs.agents=5", steps=1, **named)
    run = train(config)
    first, second = (marl.policy_at(run, 0, 1, crowd, **SOFTLY) for crowd in ([1, 0], [0, 1]))
    assert np.abs(first - second).max() > 1e-6
    assert plan(config, {}, 1, tmp_path / "sweep")[0].config == RunFolder(run).read_config()


def test_an_actor_that_is_told_not_to_read_the_crowd_does_not(train):
    config = marl.load_config(f"env.id={WEATHER}", algorithm="mfac", steps=1)
    run = train(config, algorithm=MeanFieldActorCritic(actor_sees_mean=False))
    assert marl.policy_at(run, 0).sum() == pytest.approx(1)
    with pytest.raises(marl.MarlError, match="no effect unless there is a mean field"):
        train(marl.load_config(config, "algorithm=iac", "options.actor_sees_mean=true"))


def test_the_distribution_needs_observations_that_show_the_place(train):
    stepping = type("Stepping", (Weather,), {"step": lambda self, x: Weather.step(self, x)})
    run = train(small_omd(WEATHER, steps=100), env=stepping)
    assert RunFolder(run).read_config().mean_action.estimator == "distribution"
    clock = type("Clock", (Epidemic,), {"observations": lambda _, time: np.eye(50)[[time, time]]})
    with pytest.raises(marl.MarlError, match="start with the one-hot place"):
        train(small_omd("epidemic", "mean_action.estimator=distribution"), env=clock)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_a_changed_game_is_solved_afresh_in_the_steps_that_are_left(tmp_path, monkeypatch):
    run, _ = solved(Weather, tmp_path, *BRIEF, "steps=5")
    rewards = Weather.rewards
    monkeypatch.setattr(Weather, "rewards", lambda *asked: rewards(*asked) + 7)
    marl.resume(run, steps=45, env=Weather, accept_changes=True, progress=False)
    solution = RunFolder(run).read_solution()
    assert (solution["iterations"], solution["return"] > 14) == (40, True)
    assert solution["exploitability"] < 0.2 * solution["uniform"]


def test_learning_from_samples_resumes_exactly(train, tmp_path):
    config = small_omd(WEATHER)
    assert_same_run(marl.resume(stopped(config, tmp_path / "cut"), progress=False), train(config))


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_the_solver_nears_the_equilibrium(tmp_path, backend_name):
    run, solution = solved(Weather, tmp_path, *BRIEF, f"backend={backend_name}")
    assert solution["exploitability"] < 0.02 * solution["uniform"]
    assert marl.exploit(run, env=Weather)["exploitability"] == pytest.approx(
        solution["exploitability"], abs=1e-6
    )
    assert solution["info"]["rain"] == pytest.approx((0.4 + 0.54 + 0.57) / 3)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_its_optimum_is_an_equilibrium_under_its_charges(tmp_path):
    run, solution = solved(Weather, tmp_path, *BRIEF, goal="optimum")
    assert solution["return"] > solution["equilibrium"]["return"] + 0.01
    assert (
        solution["charged_exploitability"] < 0.03 * solution["uniform"] < solution["exploitability"]
    )
    flows = marl.flows(run, Weather, noise=[1, 0, 0])
    # At the last step one more agent costs only those at its place: 2 or 1 each.
    wanted = np.array([[2], [1]]) * flows["crowd"][2].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(flows["charges"][2], np.tile(wanted, 2), atol=1e-5)
    assert marl.exploit(run, env=Weather, optimum=run)["efficiency"] == pytest.approx(1, abs=1e-4)


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_the_solver_resumes_exactly_and_takes_an_algorithm_of_your_own(tmp_path):
    class Greedy(StructuralMirrorDescent):
        step_size: float = 30.0

    config = marl.load_config(f"env.id={WEATHER}", *BRIEF, "steps=12", "log_steps=4")
    whole = marl.solve(config, tmp_path / "whole", goal="optimum", progress=False)
    cut = stopped(RunFolder(whole).read_config(), tmp_path / "cut")
    assert_same_run(marl.resume(cut, progress=False), whole)
    theirs = marl.solve(config, tmp_path / "theirs", algorithm=Greedy, progress=False)
    assert RunFolder(theirs).read_config().options["step_size"] == 30
    with pytest.raises(marl.MarlError, match="learns from samples"):
        marl.solve("crowd", tmp_path / "no", algorithm="omd")


@pytest.mark.filterwarnings("ignore:the solver has not converged")
def test_past_a_size_of_tree_the_judge_learns_and_the_solver_samples(tmp_path):
    class Long(Weather):
        horizon = 20

        def noise_moves(self, time):
            return [[0.5, 0.5]] * 2

    with pytest.warns(UserWarning, match="results are estimates"):
        run, solution = solved(
            Long, tmp_path, "steps=1", "options.histories=2", "options.tolerance=1"
        )
    assert (solution["sampled_histories"], solution["converged"]) == (256, False)
    found = marl.exploit(run, env=Long, steps=100, games=2, overrides="env.kwargs.agents=20")
    assert found["method"] == "learned"
    assert "2.1e+06 histories of all lengths" in found["notes"][0]
    assert marl.flows(run, Long, noise=[0] * 20).keys() == {"crowd", "policy"}


@pytest.mark.parametrize(
    ("change", "setting", "words"),
    [
        ({"noises": 0}, "seed=1", r"Odd\.noises must be a whole number"),
        (
            {"noise_start": lambda _: [1, 1]},
            "seed=1",
            r"Odd\.noise_start must return probabilities",
        ),
        (
            {"noise_moves": lambda *_: [[1, 0], [1, 1]]},
            "seed=1",
            "at time 0 and noise 1 they sum to 2",
        ),
        ({"start": lambda _, noise: [1, noise]}, "seed=1", "under noise 1 they sum to 2"),
        (
            {"rewards": lambda *x: np.full((2, 1), [0, np.inf][x[-1]])},
            "seed=1",
            "reward under noise 1",
        ),
        ({}, "algorithm=solver", "no table holds a common noise"),
        ({}, "network.encoder=gru", "has memory"),
    ],
)
def test_what_cannot_be_solved_is_refused(tmp_path, change, setting, words):
    with pytest.raises(marl.MarlError, match=words):
        solved(type("Odd", (Weather,), change), tmp_path, setting)


@pytest.mark.parametrize("kind", [ClosingBar, Variant, Commute])
def test_the_games_that_ship_are_judged_exactly_and_know_their_derivatives(kind):
    model = Model(kind(1))
    assert judge(model, uniform_play(model), tree := all_histories(model)).exploitability > 0.5
    assert tree.probabilities[tree.levels[-1]].sum() == pytest.approx(1)
    twin, rng = Model(type("Twin", (kind,), {"rewards": kind.rewards})(1)), np.random.default_rng(0)
    crowd = rng.random(model.shape[1:]) * kind(1).legal(0, 1)
    asked = 2, crowd / crowd.sum(), rng.normal(size=model.places)
    given, found = (marginal_charging(x)(x.given(1), *asked) * (crowd > 0) for x in (model, twin))
    np.testing.assert_allclose(given, found, atol=1e-5)


def test_a_picture_shows_two_histories_or_the_one_asked_for(learned, tmp_path, capsys):
    for name, more in (("two.png", []), ("one.png", ["--noise", 0, 1, 1]), ("two.gif", [])):
        run_cli(capsys, "render", learned, "--out", tmp_path / name, *more)
    with Image.open(tmp_path / "two.png") as two, Image.open(tmp_path / "one.png") as one:
        assert two.width > 1.5 * one.width


def test_the_systemic_risk_games_closed_form():
    game, costs = SystemicRisk(20, agents=1000, horizon=200), 0
    game.reset(np.arange(20), np.arange(20) + 1)
    gaps = game.reserves.mean(axis=1, keepdims=True) - game.reserves
    np.testing.assert_allclose(game.equilibrium_control(), 1.131806 * gaps, atol=1e-6)
    for _ in range(200):
        costs -= game.step({"bank": game.equilibrium_control()[..., None]})["bank"]["reward"].mean()
    assert costs == pytest.approx(0.0113878, rel=0.02)


def test_a_printed_config_has_the_defaults_that_its_game_gets(capsys):
    printed = run_cli(capsys, "config", "env.id=commute", "learner.learning_rate.start=0.5").out
    config = marl.load_config(**yaml.safe_load(printed))
    assert (config.algorithm, config.mean_action.estimator) == ("omd", "distribution")
    assert (config.env.games, config.learner.learning_rate.start) == (16, 0.5)


def test_printing_a_config_calls_no_factory(capsys, tmp_path):
    run_cli(capsys, "config", "env.id=os:makedirs", f"env.kwargs.name={tmp_path / 'made'}")
    assert not (tmp_path / "made").exists()
