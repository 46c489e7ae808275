"""The paper's games, and the tools that compare runs."""

import json

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test
from PIL import Image

import marl
from marl.algorithms.exploration import herd_noise, sticky
from marl.algorithms.replay import ranks
from marl.cli import main
from marl.envs import BeachBar, Congestion, GaussianSqueeze, Ising
from marl.evaluation.tournament import ratings
from tests.helpers import group_by_settings, small_battle


def play(env, actions):
    env.reset()
    return env.step(dict(zip(env.agents, actions, strict=True)))


@pytest.mark.parametrize("env", [Ising(4), GaussianSqueeze(5)], ids=["ising", "squeeze"])
def test_pettingzoo_accepts_the_games(env):
    parallel_api_test(env, num_cycles=300)
    assert not env.agents


def test_ising_rewards_wrap_round_the_torus():
    _, rewards, _, _, infos = play(Ising(4), [1] + [0] * 15)
    assert [rewards[f"agent_{site}"] for site in (0, 1, 3, 12, 5)] == [-2, 1, 1, 1, 2]
    assert set(infos["agent_0"]["neighbours"]) == {"agent_1", "agent_3", "agent_4", "agent_12"}


def test_the_squeeze_peaks_at_445():
    earned = [play(GaussianSqueeze(89), [last] + [5] * 88)[1]["agent_7"] for last in range(10)]
    assert (np.argmax(earned), max(earned)) == (5, pytest.approx(423.03, abs=0.01))


def test_mfq_learns_the_true_ising_values(train):
    hot = ("exploration.temperature=3", "play.temperature=3", "env.kwargs.size=10", "overlap=false")
    run = train(marl.load_config("ising", *hot, "steps=30000", "learner.steps_per_update=50"))
    env, policy = Ising(10), marl.load_policy(run)
    observations, infos = env.reset()
    policy.reset(seed=0)
    actions = policy.act(observations, infos)
    for agent, q in policy.q_values(observations, infos).items():
        ups = sum(actions[other] for other in infos[agent]["neighbours"])
        assert q == pytest.approx([2 - ups, ups - 2], abs=0.1)


def test_inertia_keeps_only_legal_earlier_actions():
    latest, legal = np.array([-1, 1, 2]), np.array([[True, True, False]] * 3)
    assert sticky(np.zeros(3, int), latest, legal, 1.0, np.random.default_rng(0)).tolist() == [
        0,
        1,
        0,
    ]


def test_a_herd_is_one_game():
    first, second, third = herd_noise(np.array([0, 0, 1]), 4, np.random.default_rng(0)).tolist()
    assert first == second != third


def test_ratings_are_on_the_elo_scale():
    # With the extra draw the odds are 10 to 1, which is 400 points.
    assert ratings(np.array([[0, 9.5], [0.5, 0]])) == pytest.approx([200, -200])


def test_tournament_and_plot(capsys, train, battle_run, tmp_path):
    runs = [
        str(r)
        for r in (battle_run, train(small_battle(seed=2)), train(small_battle(algorithm="iac")))
    ]
    heat_map, curves = str(tmp_path / "map.png"), str(tmp_path / "curves.png")
    arguments = ["tournament", *runs, "rush", "--games", "4", "env.kwargs.max_cycles=99"]
    assert main([*arguments, "--json", "--out", heat_map]) == 0
    result = json.loads(capsys.readouterr().out)
    wins = np.array(result["wins"])
    np.testing.assert_array_equal(wins + wins.T + result["draws"], 4 * (1 - np.eye(4)))
    assert np.argmax(result["ratings"]) == 3
    assert main(arguments) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["1", "rush"]

    groups = {label: len(paths) for label, paths in group_by_settings(runs).items()}
    assert groups == {"algorithm=mfq": 2, "algorithm=iac": 1}
    assert main(["plot", *runs, "--out", curves]) == 0
    assert all(len(Image.open(path).getcolors(10**6)) > 20 for path in (heat_map, curves))
    assert main(["plot", *runs, "--metric", "los/red", "--out", curves]) == 2
    assert "did you mean 'loss/red'" in capsys.readouterr().err


@pytest.mark.parametrize("game", [Congestion, BeachBar])
def test_the_drifting_games_equilibria_cannot_be_exploited(game):
    def exploitability(choose):
        env, gains = game(agents=3000, max_cycles=9), []
        env.reset(seed=1)
        last = env.spot
        while env.agents:
            places = choose(env, last).cumsum().searchsorted((np.arange(3000) + 0.5) / 3000)
            last, actions = env.spot, dict(zip(env.agents, np.resize(places, 3002), strict=True))
            *_, infos = env.step(actions)
            gains.append(infos.get("exploitability", 0))
        return max(gains)

    assert exploitability(lambda env, last: env.equilibrium(last)[0]) < 0.02
    assert exploitability(lambda env, last: np.ones(env.places) / env.places) > 0.15


def test_the_equilibria_by_hand():
    shares, value = Congestion().equilibrium(0)
    assert [*shares, value] == pytest.approx([0, 0.5, 0.5, -(0.07 + 0.15)])
    shares, value = BeachBar(places=3, drift=0).equilibrium(1)
    assert [shares[1], value] == pytest.approx([1 / (1 + 2 / np.e), np.log(1 + 2 / np.e)])


def test_ranks_tell_apart_rewards_that_float32_would_lose():
    assert ranks(np.array([1e-179, 1e-200, 5, 5])).tolist() == [-0.25, -0.75, 0.5, 0.5]
