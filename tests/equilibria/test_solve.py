"""`marl.solve` for an equilibrium, and the run that it writes."""

import json
import resource
import signal

import numpy as np
import psutil
import pytest

import marl
from marl.envs import CrowdModelling, Epidemic, LeftRight
from marl.errors import Stopped
from tests.cli.test_commands import run_cli
from tests.games.modelled import Corridor, RockPaperScissors, SparseCrowd, TwoClasses, solved
from tests.helpers import assert_same_run, finish, limited, start
from tests.onnx.test_export import Exported


def exploitability_by_loops(game, policy):
    """Written apart from the package's passes, one place at a time."""
    shares, crowds = np.array(game.start(), float), []
    for time in range(game.horizon):
        crowds.append(shares[:, None] * policy[time])
        shares = np.tensordot(crowds[-1], game.moves(time, crowds[-1]))
    best, earned = np.zeros(game.places), 0
    for time in reversed(range(game.horizon)):
        moves, rewards = game.moves(time, crowds[time]), game.rewards(time, crowds[time])
        best = np.array([max(rewards[place] + moves[place] @ best) for place in range(game.places)])
        earned += (crowds[time] * rewards).sum()
    return game.start() @ best - earned


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("crowd", ()),
        ("left-right", ()),
        ("linear-quadratic", ()),
        ("epidemic", ("env.kwargs.horizon=20",)),
        ("four-rooms", ("env.kwargs.horizon=6",)),
    ],
)
def test_the_standard_games_converge(tmp_path, recwarn, preset, overrides):
    run, solution = solved(preset, tmp_path, *overrides)
    assert solution["converged"]
    assert not recwarn
    assert solution["exploitability"] <= 1.1e-6 * solution["uniform"]
    judged = marl.exploit(run)
    for key in ("exploitability", "return", "uniform"):
        assert judged[key] == pytest.approx(solution[key], abs=1e-10)


def test_a_second_judge_agrees_on_the_epidemic(tmp_path):
    run, _ = solved("epidemic", tmp_path, "env.kwargs.horizon=20")
    assert exploitability_by_loops(Epidemic(1, horizon=20), marl.flows(run)["policy"]) < 1e-6


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_rock_paper_scissors_converges_in_any_units(tmp_path, unit):
    game = type("Staked", (RockPaperScissors,), {"STAKES": unit * RockPaperScissors.STAKES})
    run, solution = solved(game, tmp_path)
    assert solution["converged"]
    assert solution["iterations"] < 15
    assert marl.flows(run, game)["policy"].ravel() == pytest.approx([1 / 2, 1 / 3, 1 / 6], abs=1e-6)


def test_masks_and_populations(tmp_path):
    # Cars even the loads out, at 1/2 each, so 3 in 8 of them join the lorries.
    run, solution = solved(TwoClasses, tmp_path)
    flows = marl.flows(run, TwoClasses)
    assert flows["crowd"][0] == pytest.approx(np.array([[0.3, 0.5], [0.2, 0]]), abs=1e-6)
    assert flows["best_response"][0, 1].tolist() == [1, 0]
    returns = {name: each["return"] for name, each in solution["populations"].items()}
    assert returns == pytest.approx({"cars": -0.5, "lorries": -1.5}, abs=1e-5)
    # Under random play the loads are 0.6 and 0.4, so a car gains 0.1, and a lorry has no choice.
    random = marl.exploit(run, env=TwoClasses, overrides="play.epsilon=1")
    gains = {name: each["exploitability"] for name, each in random["populations"].items()}
    assert gains == pytest.approx({"cars": 0.1, "lorries": 0})
    assert random["exploitability"] == pytest.approx(random["uniform"]) == pytest.approx(0.08)
    (played,) = marl.evaluate(run, env=TwoClasses, games=4)["results"]
    assert played["teams"]["agent"]["return"] / 500 == pytest.approx(-0.7, rel=0.05)


def test_sparse_moves_give_what_dense_ones_do(tmp_path):
    dense, thin = ((solved(game, tmp_path)[0], game) for game in (CrowdModelling, SparseCrowd))
    np.testing.assert_allclose(*(marl.flows(*x)["crowd"] for x in (dense, thin)), atol=1e-4)
    first, second = (marl.evaluate(dense[0], env=game, games=2) for _, game in (dense, thin))
    assert first == second


@pytest.mark.parametrize("places", [4, 60_000])
def test_a_wall_and_a_game_whose_square_would_not_fit(tmp_path, places):
    with limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2**31):
        run, solution = solved(Corridor, tmp_path, f"env.kwargs.places={places}")
        # All walk to the wall: 0.5 + 1.5 + 2, less 0.1 a step.
        assert solution["return"] == pytest.approx(3.7, abs=1e-5)
        assert marl.exploit(run, env=Corridor)["exploitability"] < 1e-5
        (played,) = marl.evaluate(run, env=Corridor, games=2)["results"]
    assert played["teams"]["agent"]["return"] == pytest.approx(500 * 3.7)


def test_a_time_limit_shortens_the_game(tmp_path):
    run, solution = solved("crowd", tmp_path, "env.time_limit=3")
    assert marl.flows(run)["crowd"].shape == (3, 10, 3)
    assert marl.exploit(run)["return"] == pytest.approx(solution["return"])


def test_the_table_is_played_and_exported(tmp_path, backend_name):
    run, _ = solved("crowd", tmp_path, f"backend={backend_name}")
    wanted, seen = marl.flows(run)["policy"][3], np.float32(CrowdModelling(1).observations(3))
    given = marl.load_policy(run).probabilities({"agent": {"observation": seen[None]}})
    np.testing.assert_allclose(given["agent"][0], wanted, atol=1e-9)
    odds = np.exp(Exported(run, tmp_path)(observation=seen)["logits"])
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), wanted, atol=1e-6)
    with pytest.raises(marl.MarlError, match="other observations or actions"):
        marl.exploit(run, overrides=["env.kwargs.places=11", "env.kwargs.horizon=9"])


class Blind(LeftRight):
    def observations(self, time):
        return np.zeros((3, 2))


def test_a_table_observes_indices_in_a_game_with_its_own_observations(tmp_path):
    run, _ = solved(Blind, tmp_path)
    game, policy = Blind(1), marl.load_policy(run)
    with pytest.raises(marl.MarlError, match="place"):
        policy.act_batch(game.reset(np.array([0]), np.array([1])))
    game.observe_indices()
    first = game.reset(np.array([0]), np.array([1]))
    assert policy.probabilities(first)["agent"][0, 0] == pytest.approx([2 / 3, 1 / 3], abs=1e-5)
    zero = np.zeros((1, 1), np.float32)
    logits = Exported(run, tmp_path)(**{"observation.place": zero, "observation.time": zero})
    assert logits["logits"][0] == pytest.approx(np.log([1, 1 / 2]), abs=1e-5)


def test_a_solver_that_has_not_converged_says_so_and_keeps_its_best(tmp_path):
    with pytest.warns(UserWarning, match="not converged after 25 iterations.*--steps 50"):
        run, solution = solved("epidemic", tmp_path, "steps=25", "log_steps=1")
    logged = marl.read_metrics(run)["evaluation/exploitability"]
    assert not solution["converged"]
    assert (np.diff(logged) <= 1e-6).all()
    assert (np.diff(logged) == 0).any()  # some iterates were worse
    assert marl.exploit(run)["exploitability"] == pytest.approx(logged[-1])


@pytest.mark.parametrize("penalty", [1e3, 1e9])
def test_a_large_penalty_hides_nothing(tmp_path, penalty):
    def rewards(self, time, crowd):
        return np.array([[-0.75, -crowd[0, 1], -penalty]])

    _, solution = solved(type("Fined", (RockPaperScissors,), {"rewards": rewards}), tmp_path)
    assert solution["converged"]
    assert solution["exploitability"] < 1e-3


def test_attributes_that_share_a_methods_name_are_left_alone(tmp_path):
    game = odd(overrides={}, crowd_info=3, legal=np.ones((3, 2)), get_listed_actions=None)
    with pytest.warns(UserWarning, match="Odd.legal masks nothing"):
        assert solved(game, tmp_path)[1]["converged"]


def test_a_changed_model_is_not_resumed(tmp_path, monkeypatch):
    run, _ = solved("left-right", tmp_path)
    monkeypatch.setattr(LeftRight, "rewards", lambda _, time, crowd: -crowd)
    with pytest.raises(marl.MarlError, match="rewards or moves have changed"):
        marl.resume(run, steps=3000, progress=False)


@pytest.mark.parametrize("setting", ["play.temperature=0", "options.starts=2"])
def test_a_setting_that_does_not_apply_is_refused(tmp_path, setting):
    with pytest.raises(marl.MarlError, match="leave it out"):
        solved("left-right", tmp_path, setting)


class Cliff(RockPaperScissors):
    def rewards(self, time, crowd):
        return np.array([[-1.0 * (crowd[0, 0] > 0.4), -0.5, -0.5]])


def test_a_game_without_an_equilibrium_ends(tmp_path):
    with pytest.warns(UserWarning, match="not converged"):
        _, solution = solved(Cliff, tmp_path, "steps=300")
    assert 0.2 <= solution["exploitability"] <= solution["uniform"]


class CtrlC(marl.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_log(self, event):
        if event.steps == self.steps:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("goal", "steps"), [("equilibrium", 5), ("optimum", 5), ("optimum", 40)])
def test_ctrl_c_and_resuming_change_nothing(tmp_path, goal, steps):
    overrides = ["env.kwargs.horizon=12", f"options.goal={goal}"]
    overrides += ["options.starts=3"] if goal == "optimum" else []
    whole, solution = solved("epidemic", tmp_path, *overrides, goal=goal)
    config, run = marl.load_config("epidemic", *overrides), tmp_path / "stopped"
    with pytest.raises(Stopped, match="marl resume"):
        marl.solve(config, run, goal=goal, callbacks=[CtrlC(steps)], progress=False)
    assert marl.exploit(run)["steps"] == steps + 1
    assert_same_run(marl.resume(run, progress=False), whole)
    assert json.loads((run / "solution.json").read_text()) == solution


def test_the_command(tmp_path, capsys):
    run = tmp_path / "run"
    cut = run_cli(capsys, "solve", "crowd", "--steps", 2, "--out", run, "--json")
    assert "has not converged" in cut.err
    found = json.loads(cut.out)
    assert found.keys() >= {"exploitability", "return", "iterations", "converged", "info", "run"}
    assert (found["iterations"], found["converged"]) == (2, False)
    assert "equilibrium, converged" in run_cli(capsys, "resume", run, "--steps", 100).out
    assert "iterations" not in run_cli(capsys, "exploit", run).out
    said = run_cli(capsys, "solve", "crowd", "learner.batch_size=9", "--out", tmp_path / "b").err
    assert "does not read learner.batch_size" in said


def test_it_loads_no_framework(tmp_path):
    code = "import marl, sys; marl.solve('left-right', sys.argv[1]); print(*sys.modules)"
    loaded = finish(start("-c", code, tmp_path / "run"))[0].split()
    assert not {"torch", "tensorflow", "matplotlib"} & set(loaded)


def test_a_learners_file_sets_no_iterations(tmp_path):
    (file := tmp_path / "game.yaml").write_text("algorithm: omd\nsteps: 3\nenv: {id: crowd}")
    assert solved(str(file), tmp_path)[1]["converged"]


def test_solved_runs_are_swept_and_compared(tmp_path):
    config = marl.load_config("left-right", algorithm="solver")
    runs = marl.sweep(config, {"options.tolerance": [0.1, 1e-6]}, tmp_path / "sweep", jobs=1)
    compared = marl.compare(runs, "evaluation/exploitability")
    rough, fine = (setting["iqm"] for setting in compared["settings"])
    assert min(rough, fine) < 1e-6 < max(rough, fine)


def odd(**changes):
    return type("Odd", (LeftRight,), changes)


@pytest.mark.parametrize(
    ("game", "words"),
    [
        ("battle", "only a marl.MeanFieldGame"),
        (odd(step=lambda self, actions: {}), "overrides neither reset nor step"),
        (
            odd(rewards=lambda *_: np.random.default_rng().random((3, 2))),
            "cannot be solved, since Odd.rewards samples",
        ),
        (odd(legal=lambda *_: [[1, 1], [0, 0], [1, 1]]), "no action at time 1 and place 1"),
        (odd(legal=lambda *_: [[0, 1], [0, 2], [0, 1]]), "True or False"),
        (odd(legal=lambda *_: [1, 1]), r"legal must return the shape \(3, 2\)"),
        (odd(populations={"late": [1]}), r"populations\['late'\] is empty"),
        (odd(populations={"far": [7]}), r"populations\['far'\] raised IndexError"),
        (odd(moves=marl.MeanFieldGame.moves), "must define moves"),
        (odd(moves=lambda *_: Corridor(1).moves(0, np.ones((4, 2)))), r"the shape \(6, 3\), not"),
        (type("Leaky", (Corridor,), {"legal": marl.MeanFieldGame.legal}), "raised ValueError"),
    ],
)
@pytest.mark.filterwarnings("ignore:Solver does not read")
def test_what_cannot_be_solved_is_refused(tmp_path, game, words):
    with pytest.raises(marl.MarlError, match=words):
        solved(game, tmp_path)
    assert not list(tmp_path.iterdir())


class Dense(Corridor):
    def moves(self, time, crowd):
        return np.ones((self.places, 2, self.places)) / self.places


@pytest.mark.parametrize(
    ("game", "places", "words"),
    [
        (Dense, 200_000, "moves between 200,000 places, unless they are a scipy.sparse array"),
        (type("Long", (Corridor,), {"horizon": 10**6}), 10**6, "GB for the solver's tables"),
        (Corridor, 10**11, "GB for 100,000,000,000 places"),
    ],
)
def test_a_model_too_large_for_memory_is_refused(tmp_path, game, places, words):
    with pytest.raises(marl.MarlError, match=words):
        solved(game, tmp_path, f"env.kwargs.places={places}")


@pytest.mark.filterwarnings("error")
def test_a_learner_starts_from_a_solved_table(tmp_path):
    run, solution = solved("crowd", tmp_path)
    config = marl.load_config("crowd", "network.encoder=table", init=str(run), steps=1)
    begun = marl.train(config, tmp_path / "begun", progress=False)
    assert marl.exploit(begun)["return"] == pytest.approx(solution["return"])
